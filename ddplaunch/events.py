"""What happens while a command runs. The API hands these out, and `display` shows them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ddplaunch.errors import Problem

if TYPE_CHECKING:
    from ddplaunch.diagnosis.stacks import StackGroup
    from ddplaunch.diagnosis.verdict import Failure


@dataclass(frozen=True)
class Notice:
    text: str


@dataclass(frozen=True)
class Waiting(Notice):
    """The run is queued, or its `launch` script has long been on its way to torchrun."""

    is_queued: bool = False


@dataclass(frozen=True)
class Breakpoint(Notice):
    """A rank waits for `Run.debug`."""

    node: str
    rank: int
    place: str


@dataclass(frozen=True)
class Step:
    """A node has begun a step, such as "connecting", or got `done` bytes into `total`."""

    node: str
    step: str
    done: int = 0
    total: int = 0


@dataclass(frozen=True)
class Output:
    """Raw bytes from a rank, or from `setup` or `on_exit`, cut anywhere."""

    node: str
    source: str  # The rank's number, "setup", "exec", "launch" or "on_exit".
    stream: str  # "stdout" or "stderr".
    data: bytes  # Empty at the end of the stream.
    attempt: int = 0


@dataclass(frozen=True)
class Running:
    """Every rank of an attempt has started."""

    attempt: int
    nodes: int
    ranks: int


@dataclass(frozen=True)
class Restart:
    """An attempt has failed, and another follows."""

    failure: Failure


@dataclass(frozen=True)
class Quiet:
    """No rank has printed for `seconds`. Nothing was stopped."""

    seconds: float
    stacks: tuple[StackGroup, ...]


Event = Notice | Step | Output | Running | Restart | Quiet | Problem
Listener = Callable[[Event], None]


def ignore(event: Event) -> None:
    """The listener of someone who only wants the result."""
