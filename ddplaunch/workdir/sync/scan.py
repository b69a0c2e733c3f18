"""The signature of each local file that is sent, of the code or of the data."""

from __future__ import annotations

import hashlib
import json
import os
import stat
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from ddplaunch.errors import Problem, SpecError
from ddplaunch.node.files.signatures import sign, stamp
from ddplaunch.spec.resolved import Spec, Sync
from ddplaunch.workdir.sync.data import Data, DataFolder, find_data, without
from ddplaunch.workdir.sync.folder import Folder

_SETTLING_NS = 2 * 10**9  # A file this fresh could change again and keep its times.
_REPORT_EVERY = 16 << 20


@dataclass(frozen=True)
class Tree:
    version: str
    signatures: dict[str, str]  # By path, folders before what they hold.


class Scan:
    """Walks the folder in the background. Make one early, and the walk overlaps the logins."""

    folder: Folder | DataFolder  # Once `tree` has returned.

    def __init__(self, sync: Sync | Data) -> None:
        self.sync = sync
        self.data = dict(sync.places) if isinstance(sync, Data) else {}  # Empty for code.
        self.key = "data" if self.data else "sync"
        self.previous = Tree("", {})  # As of the last scan, which is what nodes usually have.
        self.source = os.path.realpath(sync.source)
        self.announced = 0  # The size of the upload that the user has been told of.
        self._is_used = False
        self._stamps: dict[str, int] = {}
        self._failure: Exception | None = None
        self._thread = threading.Thread(target=self._walk, daemon=True)
        self._thread.start()

    def tree(
        self,
        before_reading: Callable[[dict[str, int]], None],
        progress: Callable[[int, int], None] = lambda done, total: None,
    ) -> Tree:
        """Read what is new since the last scan, after showing its sizes to `before_reading`."""
        self._thread.join()
        if self._is_used:  # Files may have been edited since, while a run was being stopped.
            self._walk()
        self._is_used = True
        if self._failure:
            raise self._failure
        statuses, known = self.folder.statuses, self.previous.signatures
        new = {p: status for p, status in statuses.items() if stamp(status) != self._stamps.get(p)}
        if not new and len(statuses) == len(known) and self.previous.version:
            return self.previous
        sizes = {p: s.st_size for p, s in new.items() if stat.S_ISREG(s.st_mode)}
        before_reading(sizes)
        done, total = 0, sum(sizes.values())

        def count(amount: int) -> None:
            nonlocal done
            done += amount
            if done % _REPORT_EVERY < amount:
                progress(done, total)

        with self.reading():
            signatures = {
                path: sign(self.folder.locate(path), new[path], count)
                if path in new
                else known[path]
                for path in sorted(statuses)
            }
        text = "\0".join((*signatures, *signatures.values()))
        tree = Tree(hashlib.sha256(os.fsencode(text)).hexdigest(), signatures)
        self._save(tree)
        return tree

    @contextmanager
    def reading(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            what = f"`{self.key}` cannot read {error.filename}: {error.strerror}."
            fix = f"Correct that, or leave it out of `{self.key}`."
            raise SpecError(Problem("", what, fix)) from None

    def _walk(self) -> None:
        self._settled = time.time_ns() - _SETTLING_NS
        with suppress(OSError, ValueError):
            version, paths, signatures, stamps = json.loads(self._cache.read_bytes())
            self.previous = Tree(version, dict(zip(paths, signatures, strict=True)))
            self._stamps = dict(zip(paths, stamps, strict=True))
        try:
            with self.reading():
                sync = self.sync
                self.folder = DataFolder(sync) if isinstance(sync, Data) else Folder(sync).walk()
        except Exception as failure:
            self._failure = failure

    def _save(self, tree: Tree) -> None:
        statuses = (self.folder.statuses[path] for path in tree.signatures)
        stamps = [
            stamp(s) if s.st_ctime_ns < self._settled or stat.S_ISDIR(s.st_mode) else 0
            for s in statuses
        ]
        index = [tree.version, list(tree.signatures), list(tree.signatures.values()), stamps]
        draft = self._cache.with_suffix(f".{os.urandom(4).hex()}")
        with suppress(OSError):  # Without it, the next scan reads every file.
            draft.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            draft.write_text(json.dumps(index))
            draft.replace(self._cache)

    @property
    def _cache(self) -> Path:
        cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
        name = hashlib.sha256(ascii(self.sync).encode()).hexdigest()[:32]
        return Path(cache, "ddplaunch", "sync", f"{name}.json")


def scans(spec: Spec) -> tuple[Scan | None, Scan | None]:
    """Of the spec's code, and of its data."""
    data = find_data(spec)
    code = without(spec.sync, data) if spec.sync and data else spec.sync
    return Scan(code) if code else None, Scan(data) if data else None
