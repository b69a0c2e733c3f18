"""Judges from the nodes' looks whether a save is over, and whether it was finished. Pure."""

from __future__ import annotations

from typing import Collection, Mapping

from ..core.order import Snapshot
from .folder import MOMENT, Look
from .manifest import Manifest

PARTIAL_SAVE = 3.0  # In place of `MOMENT`, for a save with fewer files than the one before.


def is_still(last: Manifest, snapshot: Snapshot, looks: Collection[Look], waited: float) -> bool:
    """Whether no save seems to be under way, `waited` seconds after the first change."""
    changed = [look for look in looks if look["changes"]]
    needed = PARTIAL_SAVE if _is_partial(last, changed) and waited < PARTIAL_SAVE else MOMENT
    if _is_one_file(changed) and snapshot["files"] == 1:
        needed = 0  # It has no other to agree with.
    elif restless := sum(look["restless"] for look in looks):
        if restless > 1 or waited < PARTIAL_SAVE:
            return False
        needed = PARTIAL_SAVE  # All else rests while one file changes, so that is part of no save.
    return all(look["still_for"] > needed for look in looks)


def is_whole(last: Manifest, snapshot: Snapshot, looks: Mapping[int, Look]) -> bool:
    """Whether the job's changes since the last snapshot are a finished save. `looks` by place."""
    changed = [look for look in looks.values() if look["changes"]]
    if not looks.keys() >= set(last["writers"]):
        return False
    if all(look["orderly"] for look in (*changed, *(looks[place] for place in last["writers"]))):
        return True
    if _is_one_file(changed) and changed[0]["is_archive"] and snapshot["files"] == 1:
        return True
    return all(look["whole"] for look in changed) and not (changed and _is_partial(last, changed))


def _is_partial(last: Manifest, changed: list[Look]) -> bool:
    return sum(look["written"] for look in changed) < last["saved_files"]


def _is_one_file(changed: list[Look]) -> bool:
    return [look["files"] for look in changed] == [1]
