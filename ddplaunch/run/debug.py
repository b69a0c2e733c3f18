"""A conversation with the debugger of a rank that waits at a breakpoint."""

from __future__ import annotations

import codecs
from collections.abc import Callable, Mapping

from ddplaunch.errors import ClusterError, Error, Problem, problems_in
from ddplaunch.node.runs.debug import converse
from ddplaunch.node.runs.status import Status
from ddplaunch.remote.agent import Agent

Show = Callable[[str], None]
Read = Callable[[], str | None]


class NoBreakpoint(ClusterError):
    """No rank, or not that one, waits at a breakpoint."""


def choose(answers: Mapping[str, Status | Error], rank: int | None) -> tuple[int, str, str]:
    """That rank, or else the lowest that waits, with its node and its ticket."""
    live = {name: a["live"] for name, a in answers.items() if not isinstance(a, Error)}
    waiting = sorted(
        (stop["rank"], name, stop["ticket"])
        for name, answer in live.items()
        for stop in (answer or {}).get("breakpoints", ())
    )
    if chosen := next((one for one in waiting if rank in (None, one[0])), None):
        return chosen
    if waiting:
        what = f"Rank {rank} is not at a breakpoint, but rank {waiting[0][0]} is."
        raise NoBreakpoint(Problem("", what, "Leave out `--rank`."))
    unreached = problems_in(answers.values())
    fix = "Put `breakpoint()` in the script. `ddplaunch stacks` shows where the ranks are now."
    raise NoBreakpoint(*unreached, Problem("", "No rank waits at a breakpoint.", fix))


def talk(agent: Agent, ticket: str, show: Show, read: Read) -> bool:
    """Whether the rank went on."""
    decode = codecs.getincrementaldecoder("utf-8")("replace").decode
    for wants_a_line, data in agent.begin(converse, ticket):
        show(decode(data))
        if wants_a_line:
            if (line := read()) is None:
                return False
            agent.send({}, line.rstrip("\n").encode(errors="replace") + b"\n")
    return True
