"""A run's state on this node, and its ranks' stacks."""

from __future__ import annotations

from typing import Any, TypedDict

from ..core.outcome import Stack
from ..rpc.session import Refusal, Session
from ..state import control
from ..state.journal import State, read_state
from ..state.layout import Layout


class RankStatus(TypedDict):
    rank: int
    local_rank: int
    pid: int | None
    state: str  # starting, running, stopped (by SIGSTOP) or exited
    code: int | None
    silent: float


class Live(TypedDict, total=False):
    pid: int
    ranks: list[RankStatus]
    dropped: int


class Status(TypedDict):
    state: State  # Empty if the node does not know the run.
    live: Live | None  # None once the supervisor has gone.


def status(session: Session, key: str, run: str) -> Status:
    where = Layout(key, run)
    live: Any = control.ask(where, "status")
    return {"state": read_state(where.journal), "live": live}


def stacks(session: Session, key: str, run: str) -> list[Stack]:
    answer = control.ask(Layout(key, run), "stacks")
    if answer == {} and control.is_running(Layout(key, run)):
        raise Refusal("The supervisor does not answer.", "Run `ddplaunch down` to end the run.")
    found: list[Stack] = (answer or {}).get("stacks", [])
    return found
