"""Bounds what ended runs keep on a node."""

from __future__ import annotations

import os
import shutil
import time
from contextlib import suppress
from typing import NamedTuple, Sequence

from ..system import machine
from . import control, layout, spool
from .journal import read_state
from .layout import Layout

MAX_RUNS = 50
MAX_BYTES = 4 << 30
ABANDONED = 30 * 86400


class Ended(NamedTuple):
    fetched: bool
    where: Layout
    size: int


def surplus(ended: Sequence[Ended]) -> list[Layout]:
    """What to drop: runs that a launcher has fetched go first, and the oldest of those."""
    runs: dict[str, list[Ended]] = {}  # Nodes that share a home each have a folder for one run.
    for part in ended:
        runs.setdefault(part.where.run, []).append(part)
    order = sorted(runs, key=lambda run: (not all(part.fetched for part in runs[run]), run))
    size, dropped = sum(part.size for part in ended), []
    for position, run in enumerate(order):
        if len(order) - position > MAX_RUNS or (size > MAX_BYTES and position < len(order) - 1):
            size -= sum(part.size for part in runs[run])
            dropped += [part.where for part in runs[run]]
    return dropped


def prune() -> None:
    ended = []
    for where in (where for key in layout.keys() for where in layout.runs(key)):  # noqa: SIM118
        with suppress(OSError):  # Another node with this home folder may be pruning too.
            if _has_ended(where):
                names = map(str, spool.segments(where.spool))
                size = sum(os.path.getsize(os.path.join(where.spool, name)) for name in names)
                ended.append(Ended(os.path.exists(where.fetched), where, size))
    for where in surplus(ended):
        shutil.rmtree(where.folder, ignore_errors=True)
        with suppress(OSError):
            os.rmdir(os.path.dirname(where.folder))


def _has_ended(where: Layout) -> bool:
    state = read_state(where.journal)
    if state.get("boot") == machine.identity("pid"):
        return not control.is_running(where)
    # It ran before a reboot, or runs on another machine that shares this home folder.
    return "verdict" in state or time.time() - os.path.getmtime(where.spool) > ABANDONED
