"""A node's lasting account of a run: frames, each of which updates some fields of a `State`.

Its space is taken at the start, so that the verdict can still be written when the disk is full.
"""

from __future__ import annotations

import os
from contextlib import suppress
from typing import Any, TypedDict, cast

from ..core.order import Order, Snapshot, allows_elections
from ..core.outcome import Failure, Verdict
from ..core.plan import Job
from ..rpc.protocol import Decoder, encode

RESERVE = 1 << 20


class Overview(TypedDict):
    """What a launcher needs of the head's order."""

    term: int
    head: str
    allows_elections: bool
    earlier: list[str]  # Why the attempts so far have failed.
    snapshot: Snapshot | None


def overview_of(job: Job, order: Order) -> Overview:
    return {
        "term": order["term"],
        "head": job["peers"][order["head"]]["name"],
        "allows_elections": allows_elections(job, order["lineup"]["attempt"]),
        "earlier": [past["summary"] for past in order["history"]],
        "snapshot": next(iter(order["snapshots"]), None),
    }


class State(TypedDict, total=False):
    peers: list[str]
    entry: list[str]
    labels: dict[str, Any]
    boot: str
    guard: list[int]
    is_queued: bool  # Until its turn has come on every node.
    attempt: int
    overview: Overview
    ranks: list[list[int]]  # That attempt's processes here, as identities.
    failures: list[Failure]  # Of the attempts that this node led. Frames add to this list.
    dropped: int  # Lines that could not be spooled.
    verdict: Verdict


class Journal:
    def __init__(self, path: str) -> None:
        self._file = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        size = os.fstat(self._file).st_size
        self._end = len(os.pread(self._file, size, 0).rstrip(b"\0"))
        if not size:
            os.posix_fallocate(self._file, 0, RESERVE)

    def write(self, update: State) -> None:
        with suppress(OSError):  # Losing a record must not lose the job.
            self._end += os.pwrite(self._file, encode(update), self._end)
            if "verdict" in update:
                os.fsync(self._file)

    def close(self, trim: bool = False) -> None:
        if trim:
            with suppress(OSError):
                os.ftruncate(self._file, self._end)
        os.close(self._file)


def add_update(state: State, update: State) -> State:
    return {**state, **update, "failures": state.get("failures", []) + update.get("failures", [])}


def read_state(path: str) -> State:
    state: State = {}
    with suppress(FileNotFoundError), open(path, "rb") as file:
        for update, _ in Decoder().feed(file.read()):
            state = add_update(state, cast(State, update))
    return state
