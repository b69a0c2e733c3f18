"""`setup`: prepares all nodes at once, but one at a time where they share a workdir."""

from __future__ import annotations

import os
from collections.abc import Sequence

from ddplaunch.errors import ClusterError, Problem
from ddplaunch.events import Listener, Output, Step
from ddplaunch.node.files import sharing
from ddplaunch.node.shell import commands
from ddplaunch.remote.agent import Agent
from ddplaunch.remote.cluster import each


def run_setup(agents: Sequence[Agent], listener: Listener) -> None:
    def in_turn(group: list[Agent]) -> None:
        for agent in group:
            _set_up(agent, listener)

    each(in_turn, _by_workdir([agent for agent in agents if agent.node.setup]))


def _by_workdir(agents: list[Agent]) -> list[list[Agent]]:
    token = os.urandom(8).hex()
    owners = each(lambda agent: agent.call(sharing.find_owner, token), agents)
    each(lambda agent: agent.call(sharing.remove_marker, token), agents)
    groups: dict[str, list[Agent]] = {}
    for agent, owner in zip(agents, owners, strict=True):
        groups.setdefault(owner, []).append(agent)
    return list(groups.values())


def _set_up(agent: Agent, listener: Listener) -> None:
    node = agent.node
    listener(Step(node.name, "setting up"))
    call = agent.begin(commands.set_up, node.setup or "")
    try:
        for _, data in call:
            if data:
                listener(Output(node.name, "setup", "stdout", data))
    finally:
        listener(Output(node.name, "setup", "stdout", b""))
    if exit_code := call.result():
        what = f"`setup` failed with exit code {exit_code}."
        fix = "Correct what its output shows, or skip it with `--no-setup`."
        raise ClusterError(Problem(node.name, what, fix))
