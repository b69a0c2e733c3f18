"""The entries of a run's log, as a node's spool and a record's index store them."""

from __future__ import annotations

from typing import Any, Literal, TypedDict, Union, cast

from .order import Snapshot
from .outcome import Failure, Verdict


class OutputEntry(TypedDict):
    """The frame's body is the output. An empty one ends the stream."""

    kind: Literal["source"]
    source: str  # A rank's number, "torchrun", "launch" or "on_exit".
    stream: str
    attempt: int


class RunningEntry(TypedDict):
    kind: Literal["running"]
    running: int  # The attempt.
    nodes: int
    ranks: int


class FailureEntry(TypedDict):
    """Another attempt follows."""

    kind: Literal["failure"]
    failure: Failure


class VerdictEntry(TypedDict):
    kind: Literal["verdict"]
    verdict: Verdict


class ResumeEntry(TypedDict):
    kind: Literal["resume"]
    snapshot: Snapshot


class NoticeEntry(TypedDict):
    kind: Literal["notice"]
    notice: str


class WaitingEntry(TypedDict):
    kind: Literal["waiting"]
    nodes: list[str]  # Whose scripts have yet to reach torchrun.


class QueuedEntry(TypedDict):
    kind: Literal["queued"]


class BreakpointEntry(TypedDict):
    kind: Literal["breakpoint"]
    rank: int
    place: str


class WarningEntry(TypedDict):
    kind: Literal["warning"]
    node: str
    what: str
    fix: str


class DroppedEntry(TypedDict):
    kind: Literal["dropped"]
    dropped: int  # Lines that the node could not store.


class SkippedEntry(TypedDict):
    kind: Literal["skipped"]
    skipped: int  # Bytes that were gone from the spool before a launcher came.


Entry = Union[
    OutputEntry,
    RunningEntry,
    FailureEntry,
    VerdictEntry,
    ResumeEntry,
    NoticeEntry,
    WaitingEntry,
    QueuedEntry,
    BreakpointEntry,
    WarningEntry,
    DroppedEntry,
    SkippedEntry,
]
_UNTAGGED = ("source", "running", "failure", "verdict", "notice", "dropped", "skipped")


def read_entry(head: dict[str, Any]) -> Entry:
    """Release 0.1.0 stored no `kind`, but each of its entries has a key of that name."""
    if "kind" not in head:
        head["kind"] = next(kind for kind in _UNTAGGED if kind in head)
    return cast(Entry, head)


def notice(text: str) -> NoticeEntry:
    return {"kind": "notice", "notice": text}


def warning(node: str, what: str, fix: str = "") -> WarningEntry:
    return {"kind": "warning", "node": node, "what": what, "fix": fix}
