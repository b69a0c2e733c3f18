"""What goes into `Machine.handle`, and what comes out of it."""

from __future__ import annotations

from typing import Literal, NamedTuple, Union

from .entries import Entry
from .messages import Message, Progress
from .outcome import Request, Verdict
from .plan import Lineup

# "finish" lets what the ranks left running end by itself. Later ones prevail.
Ending = Literal["", "finish", "stop", "kill"]
ENDINGS = ("", "finish", "stop", "kill")


class Observed(NamedTuple):
    """Comes whenever the job changes, and at every tick."""

    progress: Progress | None  # None while this node has no part in an attempt.
    last_output_at: float


class Received(NamedTuple):
    sender: int
    message: Message


class Requested(NamedTuple):
    """By the user, on this node."""

    request: Request


class Faulted(NamedTuple):
    """The attempt cannot go on here."""

    message: str


class ShuttingDown:
    """The supervisor got SIGTERM."""


class AllStopped:
    """A launcher has seen that no node has a rank left."""


class OnExitEnded:
    """However it ended."""


Event = Union[Observed, Received, Requested, Faulted, ShuttingDown, AllStopped, OnExitEnded]


class Send(NamedTuple):
    to: int
    message: Message


class Begin(NamedTuple):
    """End the last attempt's torchrun, and start this attempt's if the node takes part."""

    lineup: Lineup
    takes_part: bool


class EndRanks(NamedTuple):
    how: Ending


class TakeStacks:
    """They come back in the `Progress`."""


class Log(NamedTuple):
    entry: Entry


class Conclude(NamedTuple):
    """End the last attempt's torchrun, and record the verdict."""

    verdict: Verdict


class RunOnExit(NamedTuple):
    verdict: Verdict


class KillOnExit:
    """`OnExitEnded` follows."""


class Exit:
    """Nothing follows."""


Action = Union[Send, Begin, EndRanks, TakeStacks, Log, Conclude, RunOnExit, KillOnExit, Exit]
