"""What a folder of code holds, so that a rerun can tell whether it has changed.

It runs where the code lives: on the launcher with `sync`, and otherwise on the head.
"""

from __future__ import annotations

import hashlib
import os
import re
import subprocess
from contextlib import suppress
from itertools import chain, islice
from typing import Iterator, TypedDict

from ..rpc.session import Session

MAX_FILES = 5000
MAX_SIZE = 4 << 20
MAX_COMPARED = 1 << 20  # Of a larger file, only the size.
MAX_LOOKED_AT = 20_000
# Of untracked files only these count, or a job's own results would look like changed code.
_SOURCE = re.compile(r"\.(py|pyx|sh|c|cc|cpp|cu|cuh|h|ya?ml|toml|cfg|ini|gin)$|conf.*\.json$")
_SPEC = re.compile(rb"^(?=(?s:.*)^(\xef\xbb\xbf)?nodes\s*:)(?=(?s:.*)^run\s*:)", re.MULTILINE)


class Code(TypedDict):
    commit: str | None
    diff: str
    files: dict[str, str]  # The digest of each file that is tracked, source or configuration.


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
    for name in chain(entry, islice(sources, MAX_FILES), tracked[:MAX_FILES]):
        path = os.path.join(folder, name)
        if os.path.isfile(path):
            with suppress(OSError), open(path, "rb") as file:
                size = os.fstat(file.fileno()).st_size
                content = file.read() if size < MAX_COMPARED else b"%d bytes" % size
                # A rerun uses the recorded spec, so a change to the file does not matter.
                if not (name.endswith((".yaml", ".yml")) and _SPEC.match(content)):
                    files[os.path.normpath(name)] = hashlib.sha256(content).hexdigest()[:16]
    diff = _git(folder, "diff", "--no-ext-diff", "--no-color", "HEAD", "--", ".") if commit else b""
    return {"commit": commit, "diff": diff[:MAX_SIZE].decode(errors="replace"), "files": files}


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
