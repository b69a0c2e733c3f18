"""One run at a time for a spec, and for a GPU."""

from __future__ import annotations

import time
from collections.abc import Sequence

from ddplaunch.errors import ClusterError, Problem
from ddplaunch.node.facts import gpus
from ddplaunch.node.runs.stop import clean_dead_runs
from ddplaunch.node.state import locks
from ddplaunch.preflight import devices
from ddplaunch.remote.agent import Agent, LinkLost
from ddplaunch.remote.cluster import each
from ddplaunch.run.identity import node_key
from ddplaunch.run.record.folder import own_records
from ddplaunch.spec.resolved import Spec

PATIENCE = 3.0


def claim(spec: Spec, agents: Sequence[Agent], run: str, prepared: bool) -> None:
    """Lock the spec and its GPUs on every node, until the agents or their supervisors end."""
    wanted = _locks(spec, agents, prepared)

    def take(agent: Agent) -> list[locks.Conflict]:
        cleaning = agent.begin(clean_dead_runs, node_key(spec, agent.node))
        conflicts = agent.begin(locks.claim, run, list(wanted[agent]))
        cleaning.result()
        return conflicts.result()

    deadline = time.monotonic() + PATIENCE
    while True:
        found = each(take, agents)
        # Of two that start together, each may get some locks. The one with the later id gives way
        # at once, and the other waits for that, so that exactly one of them runs.
        holders = {conflict["run"] for conflicts in found for conflict in conflicts}
        if not holders:
            return
        if any("" < holder < run for holder in holders) or time.monotonic() > deadline:
            raise ClusterError(*_problems(wanted, found))
        time.sleep(0.1)


def holders(spec: Spec, agents: Sequence[Agent], prepared: bool) -> list[Problem]:
    """What `claim` would be refused for."""
    wanted = _locks(spec, agents, prepared)
    return _problems(wanted, _peek(wanted))


def predecessors(spec: Spec, agents: Sequence[Agent], prepared: bool) -> list[str]:
    """The runs in our way that are this spec's own, perhaps from before an edit."""
    wanted = _locks(spec, agents, prepared)
    own = {record.id for record in own_records(spec)}
    ours = {
        conflict["run"]
        for agent, conflicts in zip(agents, _peek(wanted), strict=True)
        for conflict in conflicts
        if conflict["run"] in own or wanted[agent][conflict["lock"]] is None
    }
    return sorted(ours)


def _locks(
    spec: Spec, agents: Sequence[Agent], prepared: bool
) -> dict[Agent, dict[str, int | None]]:
    """Each node's locks, with the index of the GPU that each stands for."""

    def query(agent: Agent) -> gpus.Gpus:
        try:
            return agent.call(gpus.query, prepared)
        except LinkLost:
            raise
        except ClusterError:  # The checks report it, together with all else that is wrong.
            return {"devices": [], "visible": None, "driver": None, "error": None}

    shares = devices.assign(spec.machines, each(query, agents))
    return {
        agent: {
            locks.spec_lock(node_key(spec, agent.node)): None,
            **{f"gpu {gpu['uuid']}": gpu["index"] for gpu in share.gpus},
        }
        for agent, share in zip(agents, shares, strict=True)
    }


def _peek(wanted: dict[Agent, dict[str, int | None]]) -> list[list[locks.Conflict]]:
    return each(lambda agent: agent.call(locks.peek, list(wanted[agent])), wanted)


def _problems(
    wanted: dict[Agent, dict[str, int | None]], found: list[list[locks.Conflict]]
) -> list[Problem]:
    problems = []
    for (agent, names), conflicts in zip(wanted.items(), found, strict=True):
        for run in dict.fromkeys(conflict["run"] for conflict in conflicts):
            held = [names[conflict["lock"]] for conflict in conflicts if conflict["run"] == run]
            holder = f"run {run}" if run else "another run"
            if None in held:
                what = f"This spec is already running, as {holder}."
                fix = (
                    "Follow it with `ddplaunch logs -f`, stop it with `ddplaunch down`, or use "
                    "`up --replace`. To run both, give one of them another `name`."
                )
            else:
                what = f"GPU {', '.join(map(str, held))} is held by {holder}."
                fix = (
                    "Stop it with `ddplaunch down` and its spec, or choose other GPUs with `gpus`."
                )
            problems.append(Problem(agent.node.name, what, fix))
    return problems
