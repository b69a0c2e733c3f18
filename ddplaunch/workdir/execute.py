"""`exec`: one command on every node, in the job's directory and environment."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

from ddplaunch.errors import ClusterError, Problem, SpecError
from ddplaunch.events import Listener, Output
from ddplaunch.node.shell import commands
from ddplaunch.remote.agent import Agent
from ddplaunch.remote.cluster import each

MOST_HELD = 64 << 10
UNREACHABLE = 255  # As ssh has it.


@dataclass(frozen=True)
class Result:
    node: str
    exit_code: int
    output: bytes  # Empty if it was long or slow, and so went to the listener.


def execute(
    agents: Sequence[Agent], command: Sequence[str], listener: Listener
) -> tuple[Result, ...]:
    """A node that is lost on the way is a problem for the listener, and costs no other result."""
    if not command or not command[0]:
        raise SpecError(Problem("", "No command was given.", "Write it after `--`."))
    return tuple(each(lambda agent: _execute(agent, list(command), listener), agents))


def _execute(agent: Agent, command: list[str], listener: Listener) -> Result:
    node, held, streaming = agent.node.name, b"", False
    try:
        call = agent.begin(commands.execute, command)
        for head, data in call:
            progress = cast(commands.Progress, head)
            if progress["kind"] == "warning":
                listener(Problem(node, progress["what"], progress["fix"], warning=True))
            held += data
            streaming = streaming or progress["kind"] == "slow" or len(held) > MOST_HELD
            if streaming and held:
                listener(Output(node, "exec", "stdout", held))
                held = b""
        exit_code = call.result()
    except ClusterError as error:
        for problem in error.problems:
            listener(problem)
        exit_code = UNREACHABLE
    if streaming:
        listener(Output(node, "exec", "stdout", b""))
    return Result(node, exit_code, held)
