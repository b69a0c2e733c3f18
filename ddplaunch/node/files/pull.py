"""Finds the files that `pull` asks for, and streams them."""

from __future__ import annotations

import glob
import hashlib
import os
import stat
import time
from contextlib import suppress
from typing import Literal, NamedTuple, TypedDict

from ..rpc.session import Refusal, Session
from .signatures import BLOCK, content, stamp
from .writers import Writers

MOST_FILES = 100_000


class File(NamedTuple):
    path: str  # On the node.
    name: str  # What to call it on the launcher.
    size: int
    mode: int
    modified: int  # In nanoseconds.
    stamp: int
    link: str | None
    device: int
    inode: int
    pattern: str  # The first that matched it.
    is_open: bool = False  # For writing.
    is_being_written: bool = False  # It is open, or has just been seen to change.


class Unreadable(TypedDict):
    kind: Literal["unreadable"]
    why: str


class Listed(TypedDict):
    kind: Literal["file"]
    file: File


class End(TypedDict):
    kind: Literal["end"]
    stamp: int  # The file's, once all of it had been read.


def find(session: Session, patterns: list[str], quiet: float) -> list[str]:
    """Sends `Listed` or `Unreadable` for each file. Returns the patterns that matched.

    A writer may close its file between two pieces, or be on another machine. So a file that changed
    in the last `quiet` seconds is watched until that long has passed.
    """
    earlier = listing = _Listing(session.workdir, patterns)
    newest = max((file.modified for file in listing.files.values()), default=0) / 1e9
    if (wait := min(quiet, newest + quiet - time.time())) > 0:
        time.sleep(wait)
        listing = _Listing(session.workdir, patterns)
    writers = Writers()
    for why in listing.unreadable:
        session.send(Unreadable(kind="unreadable", why=why))
    for name, file in listing.files.items():
        if not file.link:
            is_open = writers.has_open(file.path, file.device, file.inode)
            before = earlier.files.get(name)
            # Another inode is a finished file that was renamed into place.
            has_changed = not before or (before != file and before.inode == file.inode)
            file = file._replace(is_open=is_open, is_being_written=is_open or has_changed)
        session.send(Listed(kind="file", file=file))
    return listing.matched


def stream(session: Session, wanted: list[tuple[File, int]]) -> None:
    """Sends each file from its offset, in frames with an empty head, then `End` or `Unreadable`."""
    for fields, offset in wanted:
        file = File(*fields)
        try:
            with open(file.path, "rb", buffering=0) as source:
                source.seek(offset)
                while block := source.read(min(BLOCK, file.size - source.tell())):
                    session.send({}, block)
                session.send(End(kind="end", stamp=stamp(os.fstat(source.fileno()))))
        except OSError as error:
            session.send(Unreadable(kind="unreadable", why=f"{file.path}: {error.strerror}"))


def digests(session: Session, files: list[tuple[str, int]]) -> list[str]:
    """Empty for a file that has gone."""

    def attempt(path: str, size: int) -> str:
        with suppress(FileNotFoundError):
            return digest(path, size)
        return ""

    return [attempt(path, size) for path, size in files]


def digest(path: str, size: int) -> str:
    """Of a file's first `size` bytes."""
    state = hashlib.sha256()
    for block in content(path, stat.S_IFREG, size):
        state.update(block)
    return state.hexdigest()


class _Listing:
    def __init__(self, workdir: str, patterns: list[str]) -> None:
        self.files: dict[str, File] = {}  # By name.
        self.matched: list[str] = []
        self.unreadable: list[str] = []
        self._workdir = workdir
        for pattern in patterns:
            expanded = os.path.expanduser(pattern)
            literal = os.path.normpath(os.path.join(workdir, expanded))
            if os.path.exists(literal):
                paths = [literal]
            else:
                wild = os.path.join(glob.escape(workdir), expanded)
                paths = sorted({os.path.normpath(path) for path in glob.glob(wild, recursive=True)})
            for path in paths:
                self._add(path, pattern, follow=path == literal)
            if paths:
                self.matched.append(pattern)

    def _add(self, path: str, pattern: str, follow: bool = False) -> None:
        try:
            status = os.stat(path, follow_symlinks=follow)
            if stat.S_ISDIR(status.st_mode):
                for name in sorted(set(os.listdir(path)) - {".ddplaunch"}):
                    self._add(os.path.join(path, name), pattern)
            elif stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode):
                inside = path.startswith(self._workdir + "/")
                name = path[len(self._workdir) if inside else 0 :].lstrip("/")
                file = File(
                    path=path,
                    name=name,
                    size=status.st_size,
                    mode=status.st_mode,
                    modified=status.st_mtime_ns,
                    stamp=stamp(status),
                    link=os.readlink(path) if stat.S_ISLNK(status.st_mode) else None,
                    device=status.st_dev,
                    inode=status.st_ino,
                    pattern=pattern,
                )
                self.files.setdefault(name, file)
        except FileNotFoundError:  # A running job rotates its checkpoints.
            pass
        except OSError as error:
            self.unreadable.append(f"{path}: {error.strerror}")
        if len(self.files) > MOST_FILES:
            what = f"`pull` takes up to {MOST_FILES:,} files from a node."
            raise Refusal(what, "Pull fewer at a time, or pack them with tar first.")
