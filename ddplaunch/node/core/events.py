"""What goes into `Machine.handle`, and what comes out of it."""

from __future__ import annotations

from typing import Literal, NamedTuple, Union

from .entries import Entry
from .messages import Message, Progress
from .order import Snapshot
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


class Prepared(NamedTuple):
    """The answer to `Prepare`. Unless there is a `problem`, every member has the first snapshot."""

    attempt: int
    snapshots: list[Snapshot]
    problem: str


class Saved(NamedTuple):
    """Each file of this snapshot is on a second node."""

    attempt: int
    snapshot: Snapshot


class Shared(NamedTuple):
    """The answer to `Share`."""

    step: int
    problem: str


class KeptLast(NamedTuple):
    """The answer to `KeepLast`, with the snapshots that count now."""

    snapshots: list[Snapshot]


class Looked(NamedTuple):
    """The answer to `LookFor`."""

    path: str
    is_here: bool


class Faulted(NamedTuple):
    """The attempt cannot go on here."""

    message: str


class TurnCame:
    """A queued run has this node's locks."""


class GotReady(NamedTuple):
    """The answer to `GetReady`."""

    problem: str


class ShuttingDown:
    """The supervisor got SIGTERM."""


class HeadGone:
    """A launcher has seen that the head's supervisor is no more, in a run that needs it."""


class AllStopped:
    """A launcher has seen that no node has a rank left."""


class OnExitEnded:
    """However it ended."""


Event = Union[
    Observed,
    Received,
    Requested,
    Prepared,
    Saved,
    Shared,
    KeptLast,
    Looked,
    Faulted,
    TurnCame,
    GotReady,
    ShuttingDown,
    HeadGone,
    AllStopped,
    OnExitEnded,
]


class Send(NamedTuple):
    to: int
    message: Message


class GetReady:
    """A queued run has its turn on every node. Put its code in place, and run `setup`."""


class Begin(NamedTuple):
    """End the last attempt's torchrun, and get ready for this attempt."""

    lineup: Lineup
    takes_part: bool


class Prepare(NamedTuple):
    """For the head: bring every member's checkpoints to one snapshot."""

    lineup: Lineup
    snapshots: list[Snapshot]
    fall_back: bool  # To the second of them.


class Share(NamedTuple):
    """For the head, before a later stage: bring what the earlier ones saved to every member."""

    step: int


class KeepLast(NamedTuple):
    """For the head, before it or the run ends: get the attempt's last save to a second node."""

    lineup: Lineup
    snapshots: list[Snapshot]


class Start(NamedTuple):
    """Start torchrun. The lineup now has its ports."""

    lineup: Lineup


class Advance(NamedTuple):
    """The `launch` script may go on from this step."""

    step: int


class EndRanks(NamedTuple):
    how: Ending


class TakeStacks:
    """They come back in the `Progress`."""


class LookFor(NamedTuple):
    path: str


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


Action = Union[
    Send,
    GetReady,
    Begin,
    Prepare,
    Share,
    KeepLast,
    Start,
    Advance,
    EndRanks,
    TakeStacks,
    LookFor,
    Log,
    Conclude,
    RunOnExit,
    KillOnExit,
    Exit,
]
