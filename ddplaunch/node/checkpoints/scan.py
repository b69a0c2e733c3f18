"""Lists the files under the `checkpoints` paths, and tells logs from checkpoints."""

from __future__ import annotations

import glob
import os
import re
import stat
import time
from contextlib import suppress
from fnmatch import fnmatchcase
from io import FileIO
from typing import Container, Iterable, NamedTuple

from ..files.writers import Writers

MOST_FILES = 200_000
OPEN_TEXT_IS_LOG, OPEN_BINARY_IS_LOG = 2.0, 60.0  # For a new file, after so many seconds.
RESTLESS_CHANGES = 8
FASTEST_LOG = 100e3  # Bytes a second. A binary file that grows faster is being saved.
_KINDS = (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK)
_TEXT_NAME = re.compile(r"\.(txt|csv|tsv|jsonl|out|err|lock)$")


class TooManyFiles(OSError):
    pass


def walk(workdir: str, patterns: list[str]) -> dict[str, os.stat_result]:
    """By path in the workdir. A link to a folder is followed only if a pattern names it plainly."""
    found: dict[str, os.stat_result] = {}
    waiting = []
    for pattern in patterns:
        if os.path.isdir(os.path.join(workdir, pattern)):
            waiting.append((pattern, True))
        else:
            matches = glob.glob(os.path.join(glob.escape(workdir), pattern), recursive=True)
            waiting += [(os.path.relpath(match, workdir), False) for match in matches]
    user = os.geteuid()
    while waiting:
        path, follow = waiting.pop()
        if path in found or path.rpartition("/")[2].startswith(".ddplaunch"):
            continue
        full = f"{workdir}/{path}"
        try:
            status = os.stat(full, follow_symlinks=follow)
            kind = stat.S_IFMT(status.st_mode)
            is_own = status.st_uid == user and status.st_mode & stat.S_IRUSR
            if not (is_own or kind == stat.S_IFLNK or os.access(full, os.R_OK)):
                continue  # It is not the job's, like a volume's lost+found.
            if kind in _KINDS:
                found[path] = status
            if kind == stat.S_IFDIR:
                waiting += [(f"{path}/{name}", False) for name in os.listdir(full)]
        except (FileNotFoundError, NotADirectoryError):  # The job is rotating them.
            continue
        if len(found) > MOST_FILES:
            raise TooManyFiles(f"`checkpoints` takes up to {MOST_FILES:,} files")
    return found


def may_cover(pattern: str, path: str) -> bool:
    """Whether `walk` could list `path`. Unlike there, a `*` also stands for slashes."""
    wild = pattern.replace("**/", "*")
    return f"{path}/".startswith(f"{pattern}/") or fnmatchcase(f"{path}/", f"{wild}/*")


class _Growth(NamedTuple):
    inode: int
    size: int
    end: bytes  # Its last bytes at that size. Empty unless it is text.
    times: int  # How often it has only been added to.


class Logs:
    """A log is in no snapshot, holds none up, and is left alone when one is restored."""

    def __init__(self, workdir: str, known: Iterable[str], held: Iterable[str]) -> None:
        self.known = set(known)
        self.held = set(held)  # Logs while they stay open, which may be in a snapshot as well.
        self.open: set[str] = set()  # The other changed files that are open.
        self._workdir = workdir
        self._growth: dict[str, _Growth] = {}
        self._open_since: dict[str, float] = {}

    def sift(self, changed: dict[str, os.stat_result], in_snapshot: Container[str]) -> set[str]:
        """Which of the changed files are logs."""
        files = {p: s for p, s in changed.items() if stat.S_ISREG(s.st_mode) and p not in self}
        self._growth = {
            **{p: growth for p, growth in self._growth.items() if growth.end and p in in_snapshot},
            **{path: self._grown(path, status) for path, status in files.items()},
        }
        self.known |= {path for path, growth in self._growth.items() if growth.times >= 2}
        files = {path: status for path, status in files.items() if path not in self.known}
        writers, now = Writers() if files else None, time.monotonic()
        self._open_since = {
            path: self._open_since.get(path, now)
            for path, status in files.items()
            if writers and writers.has_open(f"{self._workdir}/{path}", status.st_dev, status.st_ino)
        }
        held = {
            path
            for path, since in self._open_since.items()
            if (path not in in_snapshot or path in self.held) and self._is_held(path, now - since)
        }
        self.held |= held
        self.open = self._open_since.keys() - held
        return held | {path for path in changed if path in self}

    def _is_held(self, path: str, seconds: float) -> bool:
        _, size, end, _ = self._growth[path]
        if end or (not size and _TEXT_NAME.search(path)):
            return seconds > OPEN_TEXT_IS_LOG
        return seconds > OPEN_BINARY_IS_LOG and size < FASTEST_LOG * seconds

    def __contains__(self, path: str) -> bool:
        is_named_so = path.endswith((".log", ".wandb")) or "tfevents" in path.rpartition("/")[2]
        return is_named_so or path in self.known

    def _grown(self, path: str, status: os.stat_result) -> _Growth:
        before = self._growth.get(path)
        if before and (before.inode, before.size) == (status.st_ino, status.st_size):
            return before
        end, times = b"", 0
        with suppress(OSError), FileIO(f"{self._workdir}/{path}") as file:

            def ending(size: int) -> bytes:
                return os.pread(file.fileno(), min(size, 256), max(size - 256, 0))

            end = ending(status.st_size)
            end = end if end.endswith(b"\n") and b"\0" not in end else b""
            same = before and before.inode == status.st_ino and before.size < status.st_size
            if before and same and end and before.end and ending(before.size) == before.end:
                times = before.times + 1
        return _Growth(status.st_ino, status.st_size, end, times)


class Restless:
    """Files that are rewritten too often ever to be still, such as a note of the job's progress."""

    def __init__(self) -> None:
        self._runs: dict[str, tuple[int, int]] = {}  # The last change, and how many led up to it.

    def among(self, times: dict[str, int], now: int, gap: int) -> set[str]:
        """`times` has each changed file's last change. A pause of `gap` ends a run of changes."""
        runs = {path: run for path, run in self._runs.items() if now - run[0] < gap}
        for path, at in times.items():
            last, count = runs.get(path, (0, 0))
            runs[path] = at, count + (at != last)
        self._runs = runs
        return {path for path in times if runs[path][1] >= RESTLESS_CHANGES}
