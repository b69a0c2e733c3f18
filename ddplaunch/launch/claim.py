"""One run at a time for a spec, and for a GPU."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import dataclass

from ddplaunch.errors import ClusterError, Problem
from ddplaunch.node.facts import gpus
from ddplaunch.node.runs.stop import clean_dead_runs
from ddplaunch.node.state import locks
from ddplaunch.preflight import devices
from ddplaunch.remote.agent import Agent, LinkLost
from ddplaunch.remote.cluster import each
from ddplaunch.run.identity import node_key, origin
from ddplaunch.run.record.folder import find_record
from ddplaunch.spec.resolved import Spec

PATIENCE = 3.0


@dataclass(frozen=True)
class Holder:
    """A run that holds, on one node, something that the spec needs."""

    node: str
    run: str  # Empty if it cannot be told.
    user: str  # Empty for ourselves.
    has_spec: bool
    gpus: tuple[int, ...]
    is_own: bool  # This spec launched it from this folder, perhaps before an edit.

    @property
    def problem(self) -> Problem:
        who = (
            " of ".join(filter(None, (self.run and f"run {self.run}", self.user))) or "another run"
        )
        choice = f" --run {self.run}" if self.run else ""
        down = f"stop it with `ddplaunch down{choice}`"
        if not self.has_spec:
            what = f"GPU {', '.join(map(str, self.gpus))} is held by {who}."
            fix = (
                f"Choose other GPUs with `gpus`, or {'ask them to free it' if self.user else down}."
            )
        elif self.user:
            what, fix = f"This spec's lock is held by {who}.", "Give the spec another `name`."
        else:
            what = f"This spec is already running, as {who}."
            fix = f"Follow it with `ddplaunch logs -f{choice}`, {down}"
            fix += (
                ", or add `--replace`." if self.is_own else ", or wait. It was launched elsewhere."
            )
            fix += " To run both, give one of them another `name`."
        return Problem(self.node, what, fix)


def claim(spec: Spec, agents: Sequence[Agent], run: str, prepared: bool) -> None:
    """Lock the spec and its GPUs on every node, until the agents or their supervisors end."""
    wanted = _locks(spec, agents, prepared)
    from_here = locks.origin_lock(origin(spec))

    def take(agent: Agent) -> list[locks.Conflict]:
        cleaning = agent.begin(clean_dead_runs, node_key(spec, agent.node))
        marking = agent.begin(locks.mark, run, from_here)
        conflicts = agent.begin(locks.claim, run, list(wanted[agent]))
        cleaning.result()
        marking.result()
        return conflicts.result()

    deadline = time.monotonic() + PATIENCE
    while any(found := each(take, agents)):
        # Of two that start together, each may get some locks. The one with the later id gives way
        # at once, and the other waits for that, so that exactly one of them runs.
        rivals = {conflict["run"] for conflicts in found for conflict in conflicts}
        if any("" < rival < run for rival in rivals) or time.monotonic() > deadline:
            raise ClusterError(*(holder.problem for holder in _holders(spec, wanted, found)))
        time.sleep(0.1)


def holders(spec: Spec, agents: Sequence[Agent], prepared: bool) -> list[Holder]:
    """Those for which `claim` would be refused."""
    wanted = _locks(spec, agents, prepared)
    return _holders(spec, wanted, each(lambda a: a.call(locks.peek, list(wanted[a])), agents))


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


def _holders(
    spec: Spec, wanted: dict[Agent, dict[str, int | None]], found: list[list[locks.Conflict]]
) -> list[Holder]:
    def on_node(agent: Agent, conflicts: list[locks.Conflict]) -> list[Holder]:
        marks = agent.call(locks.peek, [locks.origin_lock(origin(spec))]) if conflicts else []
        holders = []
        for run, user in dict.fromkeys((c["run"], c["user"]) for c in conflicts):
            held = [
                wanted[agent][c["lock"]] for c in conflicts if (c["run"], c["user"]) == (run, user)
            ]
            indices = tuple(index for index in held if index is not None)
            is_marked = any(mark["run"] == run and not mark["user"] for mark in marks)
            is_own = bool(run) and not user and (is_marked or _is_recorded(spec, run))
            holders.append(Holder(agent.node.name, run, user, None in held, indices, is_own))
        return holders

    by_node = each(lambda pair: on_node(*pair), zip(wanted, found, strict=True))
    return [holder for holders in by_node for holder in holders]


def _is_recorded(spec: Spec, run: str) -> bool:
    record = find_record(spec, run)
    return bool(record and record.launched_here and record.name == spec.name)
