"""What supervisors say to each other.

A node pings the head with its whole report, and the head replies with its whole order. So a
message can be lost, late or out of order, and none needs acknowledging.
"""

from __future__ import annotations

from typing import Literal, TypedDict, Union

from .outcome import End, Request, Stack, Verdict
from .plan import Lineup

Phase = Literal["run", "finish", "stop", "kill", "end"]


class Order(TypedDict):
    issued: float  # On the head's clock. It identifies the order.
    lineup: Lineup
    phase: Phase
    stacks: bool  # Take them before stopping.
    lost: list[int]  # The nodes that are out of the run.
    verdict: Verdict | None


class Progress(TypedDict):
    """How far one attempt has come on one node."""

    attempt: int
    started: bool  # Every rank has.
    finished: bool  # Every rank has exited with 0, of its own accord.
    busy: bool  # A rank, or a process that a rank started, may still run.
    own_launcher: bool  # The script has started torchrun itself, and has not joined the others.
    ends: list[End]
    stacks: list[Stack] | None  # None until they have been taken.


class Report(TypedDict):
    progress: Progress
    faults: list[End]  # Of the node itself, in that attempt.
    request: Request
    leaving: bool  # It will take part in no further attempt.
    has_verdict: bool


class Ping(TypedDict):
    kind: Literal["ping"]
    sent: float
    reply: float | None  # The `sent` of the last reply that arrived.
    order: float | None  # The `issued` of the order that the node has.
    quiet: float  # Seconds since one of its ranks printed.
    report: Report


class Reply(TypedDict):
    kind: Literal["reply"]
    sent: float
    renews: float | None  # The `sent` of the ping from which the node's lease now runs.
    order: Order | None  # None if the node has it.


class RollCall(TypedDict):
    """From a node that has lost the head: has the other lost it too?"""

    kind: Literal["roll call"]


class RollAnswer(TypedDict):
    kind: Literal["roll answer"]
    silence: float | None  # Since it last heard the head. None if it has not given the head up.
    missed: bool  # Whether the head still needs it, as it does not need one that has finished.


Message = Union[Ping, Reply, RollCall, RollAnswer]


def no_progress(attempt: int, busy: bool = False) -> Progress:
    return {
        "attempt": attempt,
        "started": False,
        "finished": False,
        "busy": busy,
        "own_launcher": False,
        "ends": [],
        "stacks": None,
    }
