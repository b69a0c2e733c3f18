"""Keeps the members' `launch` scripts in step. See `Progress.step`."""

from __future__ import annotations

from typing import Callable

from .entries import Entry
from .outcome import End, fault
from .roster import Node
from .timing import Clock

LATE = 5.0  # After another node has reached torchrun.
SLOW_START = 30.0  # Before any node has reached the first.
FIX = "Each torchrun is a stage across all nodes, so every node must start the same ones."


class Steps:
    def __init__(self, members: list[Node], clock: Clock, log: Callable[[Entry], None]) -> None:
        self._members = members
        self._clock = clock
        self._log = log
        self._furthest = -1
        self._waiting_since: float | None = None  # None once that has been said.

    @property
    def reached(self) -> int:
        return min(map(_step, self._members))

    def say_who_is_awaited(self) -> None:
        furthest, now = max(map(_step, self._members)), self._clock.awake
        if furthest != self._furthest:
            self._furthest, self._waiting_since = furthest, now
        if self._waiting_since is None or (furthest and furthest % 2 == 0):
            return
        late = [node.name for node in self._members if _step(node) < max(furthest, 1)]
        if late and now - self._waiting_since > (LATE if furthest else SLOW_START):
            self._waiting_since = None
            self._log({"kind": "waiting", "nodes": late})

    @property
    def last_faults(self) -> list[End]:
        faults = (node.progress["last_fault"] for node in self._members if node.progress)
        return list(filter(None, faults))

    def mismatch(self) -> End | None:
        ahead = max(self._members, key=_step)
        if _step(ahead) % 2 == 0:
            return None
        for node in self._members:
            has_ended = node.finished and _step(node) < _step(ahead)
            if has_ended and node.progress and node.progress["last_fault"]:
                return node.progress["last_fault"]
            if has_ended or (_step(node) == _step(ahead) and _program(node) != _program(ahead)):
                other = "ended" if has_ended else f"for {_program(node)}"
                what = f"the script on {ahead.name} started torchrun for {_program(ahead)}"
                message = f"{what}, but the one on {node.name} {other}"
                return {**fault("node", "", self._clock.now, message), "fix": FIX}
        return None


def _step(node: Node) -> int:
    return node.progress["step"] if node.progress else 0


def _program(node: Node) -> str:
    return node.progress["program"] if node.progress else ""
