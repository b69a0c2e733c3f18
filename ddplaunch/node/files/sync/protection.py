"""Which files a sync may remove or replace. Any other may be the only copy."""

from __future__ import annotations

import stat
from collections import Counter
from typing import Collection, Literal

from ..signatures import alike, is_folder, lineage, mode_of, size_of
from .workdir import Workdir

LARGE = 10 * 10**6

Reason = Literal["edited", "not synced", "ignored", "large", "other source", "data"]


class Protection:
    """For one sync from the folder `source`.

    That folder no longer has the paths in `deleted`, and sends those in `ignored` in spite of git.
    """

    def __init__(
        self, workdir: Workdir, source: str, deleted: Collection[str], ignored: Collection[str]
    ) -> None:
        self._workdir = workdir
        self._deleted = workdir.signatures.keys() & deleted
        self._ignored = workdir.ignored.union(ignored)
        self.is_other_source = not self._is_same_source(source)
        self._sizes: Counter[str] = Counter()
        for path in self._deleted:
            self._sizes[self._unit(path)] += size_of(workdir.signatures[path])

    def reason_to_keep(self, path: str) -> Reason | None:
        """For a recorded path that exists here, and was deleted from the source."""
        workdir = self._workdir
        if path in workdir.found:
            return "not synced"
        if not alike(workdir.look(path), workdir.signatures[path]):
            return "edited"
        if self._is_ignored(path):
            return "ignored"
        if self.is_other_source:
            return "other source"
        return "large" if self._sizes[self._unit(path)] >= LARGE else None

    def may_remove(self, path: str) -> bool:
        exists = path in self._deleted and self._workdir.look(path)
        return bool(exists) and not self.reason_to_keep(path)

    def may_replace(self, path: str, new: str) -> bool:
        """Data gives way only to its next version: not to a git-lfs pointer or a link, say."""
        old = self._workdir.signatures[path]
        is_data = size_of(old) >= LARGE or self._is_ignored(path)
        if not (is_data and stat.S_ISREG(mode_of(old))):
            return True
        return not (self.is_other_source or is_stand_in(old, new))

    def _is_ignored(self, path: str) -> bool:
        return not self._ignored.isdisjoint(lineage(path))

    def _is_same_source(self, source: str) -> bool:
        """A folder that has lost every file is more likely an unmounted disk than a clean-up."""
        workdir = self._workdir
        files = [path for path, signature in workdir.signatures.items() if not is_folder(signature)]
        remaining = sum(path not in self._deleted for path in files)
        if not workdir.source:  # The record is from a version that did not note it.
            return 2 * remaining >= len(files)
        return workdir.source == source and (remaining > 0 or not files)

    def _unit(self, path: str) -> str:
        """What it is weighed with, since a data set may be many small files.

        That is the outermost deleted folder around it, or else the small files deleted beside it.
        """
        top = [part for part in lineage(path) if part in self._deleted][-1]
        signature = self._workdir.signatures[top]
        if is_folder(signature) or size_of(signature) >= LARGE:
            return top
        return path.rpartition("/")[0] + "/*"


def is_stand_in(old: str, new: str) -> bool:
    """Whether `new` is of another kind than `old`, or far smaller."""
    same_kind = stat.S_IFMT(mode_of(old)) == stat.S_IFMT(mode_of(new))
    return not same_kind or 4 * size_of(new) < size_of(old)
