"""Finds the files that `pull` asks for, and streams them."""

from __future__ import annotations

import glob
import hashlib
import os
import stat
from typing import Iterator, NamedTuple

from ..rpc.session import Refusal, Session
from .signatures import BLOCK, content, stamp

MOST_FILES = 100_000


class File(NamedTuple):
    path: str  # On the node.
    name: str  # What to call it on the launcher.
    size: int
    mode: int
    modified: int  # In nanoseconds.
    stamp: int
    link: str | None


def find(session: Session, patterns: list[str]) -> list[str]:
    """Sends {"file": File} and {"unreadable": why}. Returns the patterns that matched."""
    matched = []
    names: set[str] = set()
    for pattern in patterns:
        expanded = os.path.expanduser(pattern)
        literal = os.path.normpath(os.path.join(session.workdir, expanded))
        if os.path.exists(literal):
            paths = [literal]
        else:
            wild = os.path.join(glob.escape(session.workdir), expanded)
            paths = sorted({os.path.normpath(path) for path in glob.glob(wild, recursive=True)})
        for path in paths:
            for file in _files(session, path, follow=path == literal):
                if file.name not in names:
                    names.add(file.name)
                    session.send({"file": file})
                if len(names) > MOST_FILES:
                    what = f"`pull` takes up to {MOST_FILES:,} files from a node."
                    raise Refusal(what, "Pull fewer at a time, or pack them with tar first.")
        if paths:
            matched.append(pattern)
    return matched


def stream(session: Session, wanted: list[tuple[File, int]]) -> None:
    """Each file from its offset, then {"end": its stamp by then} or {"unreadable": why}."""
    for fields, offset in wanted:
        file = File(*fields)
        try:
            with open(file.path, "rb", buffering=0) as source:
                source.seek(offset)
                while block := source.read(min(BLOCK, file.size - source.tell())):
                    session.send({}, block)
                session.send({"end": stamp(os.fstat(source.fileno()))})
        except OSError as error:
            session.send({"unreadable": f"{file.path}: {error.strerror}"})


def digests(session: Session, files: list[tuple[str, int]]) -> list[str]:
    return [digest(path, size) for path, size in files]


def digest(path: str, size: int) -> str:
    """Of a file's first `size` bytes."""
    state = hashlib.sha256()
    for block in content(path, stat.S_IFREG, size):
        state.update(block)
    return state.hexdigest()


def _files(session: Session, path: str, follow: bool = False) -> Iterator[File]:
    try:
        status = os.stat(path, follow_symlinks=follow)
        if stat.S_ISDIR(status.st_mode):
            for name in sorted(set(os.listdir(path)) - {".ddplaunch"}):
                yield from _files(session, os.path.join(path, name))
        elif stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode):
            inside = path.startswith(session.workdir + "/")
            name = path[len(session.workdir) if inside else 0 :].lstrip("/")
            link = os.readlink(path) if stat.S_ISLNK(status.st_mode) else None
            size, mode, modified = status.st_size, status.st_mode, status.st_mtime_ns
            yield File(path, name, size, mode, modified, stamp(status), link)
    except FileNotFoundError:  # A running job rotates its checkpoints.
        pass
    except OSError as error:
        session.send({"unreadable": f"{path}: {error.strerror}"})
