"""What a folder of code holds, so that a rerun can tell whether it has changed.

It runs where the code lives: on the launcher with `sync`, and otherwise on the head.
"""

from __future__ import annotations

import hashlib
import os
import re
import subprocess
from contextlib import suppress
from functools import lru_cache, partial
from itertools import chain, islice
from typing import BinaryIO, Iterator, TypedDict

from ..rpc.session import Session

MAX_FILES = 5000
MAX_DIFF = 4 << 20
LARGE = 1 << 20  # A file of this size is not read if git already knows its content.
MAX_LOOKED_AT = 20_000
# Of untracked files only these count, or a job's own results would look like changed code.
_SOURCE = re.compile(r"\.(py|pyx|sh|c|cc|cpp|cu|cuh|h|ya?ml|toml|cfg|ini|gin)$|conf.*\.json$")
_SPEC = re.compile(
    rb"^(?=(?s:.*)^(\xef\xbb\xbf)?nodes\s*:)(?=(?s:.*)^(run|launch)\s*:)", re.MULTILINE
)


class Version(TypedDict):
    commit: str | None
    files: dict[str, str]  # The digest of each file that is tracked, source or configuration.


class Code(Version):
    diff: str


def in_workdir(session: Session, entry: list[str]) -> Code:
    return describe(session.workdir, entry)


def describe(folder: str, entry: list[str]) -> Code:
    commit = _git(folder, "rev-parse", "HEAD").decode().strip() or None
    tracked = _listed(folder, "--cached") if commit else []
    others = _listed(folder, "--others", "--exclude-standard") if tracked else _walk(folder)
    sources = filter(_SOURCE.search, islice(others, MAX_LOOKED_AT))
    # Sources first, since a repository may track more data than we compare.
    tracked.sort(key=lambda name: not _SOURCE.search(name))
    files = {}
    unmodified = lru_cache(None)(partial(_unmodified, folder))
    for name in map(
        os.path.normpath, chain(entry, islice(sources, MAX_FILES), tracked[:MAX_FILES])
    ):
        path = os.path.join(folder, name)
        if os.path.isfile(path):
            with suppress(OSError), open(path, "rb") as file:
                if (size := os.fstat(file.fileno()).st_size) >= LARGE:
                    blob = unmodified().get(name) or _blob_id(file, size)
                    files[name] = _digest(b"%d bytes" % size) + blob[:16]
                    continue
                content = file.read()
                # A rerun uses the recorded spec, so a change to the file does not matter.
                if not (name.endswith((".yaml", ".yml")) and _SPEC.match(content)):
                    files[name] = _digest(content)
    diff = _git(folder, "diff", "--no-ext-diff", "--no-color", "HEAD", "--", ".") if commit else b""
    return {"commit": commit, "diff": _bounded(diff).decode(errors="replace"), "files": files}


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def _unmodified(folder: str) -> dict[str, str]:
    """Git's id of each regular file that is as the index has it."""
    rows = (
        row.split("\t", 1) for row in _listed(folder, "-v", "--stage", "--cached", "--modified")
    )
    states = {name: state.split() for state, name in rows}  # A modified file's row comes last.
    return {name: row[2] for name, row in states.items() if row[0] == "H" and row[1][:3] == "100"}


def _blob_id(file: BinaryIO, size: int) -> str:
    """As git makes it, so that committing a file does not look like changing it."""
    state = hashlib.sha1(b"blob %d\0" % size)
    while block := file.read(LARGE):
        state.update(block)
    return state.hexdigest()


def _bounded(diff: bytes) -> bytes:
    """Leaves out whole files, so that the rest still applies, and names them on top."""
    kept, notes, room = [], [], MAX_DIFF
    for part in re.split(rb"(?m)^(?=diff --git )", diff):
        if len(part) <= room:
            kept.append(part)
            room -= len(part)
        else:
            notes.append(b"# Too large, and left out: %s\n" % part.partition(b"\n")[0])
    return b"".join(notes + kept)


def _listed(folder: str, *flags: str) -> list[str]:
    return os.fsdecode(_git(folder, "ls-files", "-z", *flags)).split("\0")[:-1]


def _git(folder: str, *words: str) -> bytes:
    with suppress(OSError, subprocess.SubprocessError):
        command = ["git", "--no-optional-locks", "-C", folder, *words]
        return subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=10, check=True
        ).stdout
    return b""


def _walk(folder: str) -> Iterator[str]:
    """Nearest files first, since the workdir may be a whole home folder with data sets in it."""
    waiting = [""]
    for relative in waiting:
        with suppress(OSError), os.scandir(os.path.join(folder, relative)) as listing:
            entries = sorted(islice(listing, MAX_FILES), key=lambda entry: entry.name)
            if relative and any(entry.name in ("pyvenv.cfg", "conda-meta") for entry in entries):
                continue
            for entry in entries:
                if not entry.name.startswith("."):
                    yield (name := os.path.join(relative, entry.name))
                    if entry.is_dir(follow_symlinks=False):
                        waiting.append(name)
