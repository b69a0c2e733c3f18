"""Whether a file that has arrived may replace an earlier copy, perhaps the only good one."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from ddplaunch.errors import Problem
from ddplaunch.node.files.pull import File
from ddplaunch.node.files.signatures import BLOCK
from ddplaunch.workdir.listing import some
from ddplaunch.workdir.pull.destination import NotPulled
from ddplaunch.workdir.pull.formats import is_torn, is_whole

SMALL = 64 << 10  # Such a file is written in one go, so a shorter one is just a new version.
BEING_WRITTEN = "Pull again once it is finished."
_IF_WHOLE = "If the node's is the one that you want, move your copy away and pull again."
_SHARD_NUMBER = re.compile(r"(?:rank|shard|part)[-_]?\d+|\d+(?=-of-\d)|\d+_\d+(?=\.distcp$)")


def check(file: File, old: Path, new: Path) -> bool:
    """Raise NotPulled if `new` must not replace `old`. Returns whether it only adds to it."""
    if old.is_symlink():
        return False
    old_size = old.stat().st_size
    if file.link:
        if old_size >= SMALL or is_whole(old, file.name):
            raise _kept(file, "has become a link", _IF_WHOLE)
        return False
    same_start = _same_start(old, new)
    only_adds = same_start and file.size >= old_size
    if file.is_being_written and not only_adds:
        raise _kept(file, "is being written", BEING_WRITTEN)
    if is_whole(new, file.name):
        return only_adds
    if is_torn(new, file.name) or (not only_adds and is_whole(old, file.name)):
        raise _kept(file, "is incomplete or damaged", _IF_WHOLE)
    if file.size < old_size and (same_start or old_size >= SMALL):
        raise _kept(file, "has shrunk and may be incomplete", _IF_WHOLE)
    return only_adds


class Copy(NamedTuple):
    node: str
    file: File
    replaces: int = 0  # The modification time of the earlier copy, in nanoseconds.


class Replacements:
    """The earlier copies under one pattern are replaced together or not at all.

    They may be the shards of one checkpoint, which is of no use as a mix of two saves.
    """

    def __init__(self) -> None:
        self.ready: list[Copy] = []  # Arrived, and checked.
        self.failed: list[Copy] = []
        self.unchanged: list[Copy] = []

    def reason_to_wait(self, out_of_reach: Mapping[str, str]) -> Problem | None:
        """`out_of_reach` has the names of earlier copies whose node is lost, and that node."""
        if not self.ready:
            return None
        fix = "Pull again later, or name just the files that you want."
        sets = {_shard_set(c.file.name) or c.file.name for c in self.ready}
        if self.failed:
            node, name, state = self.failed[0].node, self.failed[0].file.name, "could not be pulled"
        elif lost := [name for name in out_of_reach if (_shard_set(name) or name) in sets]:
            node, name, state = out_of_reach[lost[0]], lost[0], "is out of reach"
            fix = "To get the others all the same, give another `-o`, or `--exclude` this node."
        elif stale := self._stale_shards():
            node, name = stale[0].node, stale[0].file.name
            state = "has not been saved again like the other shards"
        else:
            return None
        names = some({copy.file.name for copy in self.ready})
        what = f"{name} {state}, so these keep their earlier copies too: {names}."
        return Problem(node, what, fix)

    def _stale_shards(self) -> list[Copy]:
        """Those that are nearer in time to the earlier save of their set than to the new one."""
        halfway = {_shard_set(c.file.name): (c.replaces + c.file.modified) // 2 for c in self.ready}
        halfway.pop(None, None)
        return [
            c for c in self.unchanged if c.file.modified < halfway.get(_shard_set(c.file.name), 0)
        ]


def _shard_set(name: str) -> str | None:
    """What the names of a checkpoint's shards have in common. None for any other file."""
    if name.endswith((".log", ".txt", ".out", ".err", ".csv", ".json", ".jsonl")):
        return None
    common, count = _SHARD_NUMBER.subn("#", name)
    return common if count else None


def _same_start(one: Path, other: Path) -> bool:
    """Whether the longer begins with all of the shorter."""
    with one.open("rb") as first, other.open("rb") as second:
        while (a := first.read(BLOCK)) and (b := second.read(BLOCK)):
            if not (a.startswith(b) or b.startswith(a)):
                return False
    return True


def _kept(file: File, state: str, fix: str) -> NotPulled:
    return NotPulled(f"{file.name} {state}, so your earlier copy was kept.", fix)
