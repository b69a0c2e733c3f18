"""What supervisors say to each other.

A node pings the head with its whole report, and the head replies with its whole order. So a
message can be lost, late or out of order, and none needs acknowledging.
"""

from __future__ import annotations

from typing import Literal, TypedDict, Union

from .order import Order
from .outcome import End, Request, Stack

# A queued run waits for a node's locks, then has its turn there, and then has been prepared.
Queue = Literal["waits", "has turn", ""]


class Progress(TypedDict):
    """How far one attempt has come on one node."""

    attempt: int
    started: bool  # Every rank has.
    finished: bool  # Every rank has exited with 0, of its own accord.
    busy: bool  # A rank, or a process that a rank started, may run now or later.
    own_launcher: bool  # The script has started torchrun itself, and has not joined the others.
    step: int  # With `launch`: 1 at the first torchrun, 2 once its ranks have finished, and so on.
    program: str  # What that torchrun starts.
    # The script has failed after a stage. The other nodes' may still be merging or uploading, so
    # this counts only once they have ended, or need this node for another stage.
    last_fault: End | None
    ends: list[End]
    stacks: list[Stack] | None  # None until they have been taken.


class Report(TypedDict):
    order: list[int]  # The version that the node holds.
    lineup: list[int]  # The attempt and the term of the lineup that `progress` is about.
    progress: Progress
    ports: list[int]  # Two that are free for this attempt, if the node has node rank 0.
    faults: list[End]  # Of the node itself, in this attempt.
    has_file: bool | None  # The order's `wanted` one. None until the node has looked.
    queue: Queue
    request: Request
    leaving: bool  # It will take part in no further attempt or election.
    has_verdict: bool


class Ping(TypedDict):
    kind: Literal["ping"]
    sent: float
    reply: float | None  # The `sent` of this head's last reply that arrived.
    quiet: float  # Seconds since one of its ranks printed.
    report: Report


class Reply(TypedDict):
    kind: Literal["reply"]
    sent: float
    term: int
    ping: float  # The `sent` of the ping that it answers.
    renews: bool  # Whether the node's lease now runs from then. It does if the head's own lasts.
    order: Order | None  # None if the node has it.


class RollCall(TypedDict):
    """From a node that does not hear the head, or from a head that does not hear the node."""

    kind: Literal["roll call"]
    order: list[int]  # The version that the caller holds.
    term: int | None  # In which the caller wants to lead, if it asks for a vote.


class RollAnswer(TypedDict):
    kind: Literal["roll answer"]
    order: Order | None  # If it is later than the caller's.
    silence: float | None  # Since it last heard the head. None while its lease lasts.
    has_left: bool  # It will follow no head again.
    finished: int  # The last attempt that it has finished, or -1.
    promised: int  # It follows no head of a lower term.
    votes: bool  # For the caller, in that term.


Message = Union[Ping, Reply, RollCall, RollAnswer]


def no_progress(attempt: int, busy: bool = False) -> Progress:
    return {
        "attempt": attempt,
        "started": False,
        "finished": False,
        "busy": busy,
        "own_launcher": False,
        "step": 0,
        "program": "",
        "last_fault": None,
        "ends": [],
        "stacks": None,
    }
