"""A run's state on this node, and its ranks' stacks."""

from __future__ import annotations

from collections import Counter
from typing import TypedDict

from ..core.outcome import Stack
from ..rpc.session import Refusal, Session
from ..state import control, scratch
from ..state.journal import State, read_state
from ..state.layout import Layout


class Status(TypedDict):
    state: State  # Empty if the node does not know the run.
    live: control.Answer | None  # None once the supervisor has gone.


def status(session: Session, key: str, run: str) -> Status:
    where = Layout(key, run)
    live = control.ask(where, "status")
    if live is None:
        scratch.remove(where)  # In case its guard was killed.
    state = live.pop("state", None) if live else None
    return {"state": state or read_state(where.journal), "live": live}


def stacks(session: Session, key: str, run: str) -> list[Stack]:
    answer = control.ask(Layout(key, run), "stacks")
    if answer == {} and control.is_running(Layout(key, run)):
        raise Refusal("The supervisor does not answer.", "The job may be going on. Try again.")
    return answer.get("stacks", []) if answer else []


def say(session: Session, key: str, run: str, word: control.Word) -> None:
    control.ask(Layout(key, run), word)


def samples(session: Session, key: str, run: str, seconds: float) -> list[control.Samples]:
    counts: dict[int, Counter[str]] = {}
    for _ in range(max(round(seconds), 1)):
        for one in (control.ask(Layout(key, run), "sample") or {}).get("samples", ()):
            counts.setdefault(one["rank"], Counter()).update(one["dumps"])
    return [{"rank": rank, "dumps": dumps} for rank, dumps in counts.items()]
