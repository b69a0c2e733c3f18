"""One run at a time for a spec, and for a GPU."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import dataclass

from ddplaunch.errors import ClusterError, Problem
from ddplaunch.events import Listener, ignore
from ddplaunch.node.facts import gpus
from ddplaunch.node.runs.stop import clean_dead_runs
from ddplaunch.node.state import locks, queue
from ddplaunch.preflight import devices
from ddplaunch.remote.agent import Agent, LinkLost
from ddplaunch.remote.cluster import each
from ddplaunch.run.identity import node_key, origin
from ddplaunch.run.record.folder import find_record
from ddplaunch.spec.resolved import Spec

PATIENCE = 3.0
_WAKING = "Waiting for nvidia-smi, which is slow when the driver has to wake each GPU."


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
            free = "ask them to free it" if self.user else down
            fix = f"Add `--queue`, choose other GPUs with `gpus`, or {free}."
        elif self.user:
            what, fix = f"This spec's lock is held by {who}.", "Give the spec another `name`."
        else:
            what = f"This spec is already running, as {who}."
            fix = f"Follow it with `ddplaunch logs -f{choice}`, {down}"
            fix += (
                ", or add `--replace` or `--queue`."
                if self.is_own
                else ", or add `--queue`. It was launched elsewhere."
            )
            fix += " To run both, give one of them another `name`."
        return Problem(self.node, what, fix)


def claim(
    spec: Spec, agents: Sequence[Agent], run: str, prepared: bool, listener: Listener = ignore
) -> None:
    """Lock the spec and its GPUs on every node, until the agents or their supervisors end."""
    listed = each(lambda agent: _gpus(agent, [prepared], listener), agents)
    # Until `activate` can run, it is not known which GPUs it will leave.
    sure = (prepared or not a.node.activate or isinstance(a.node.gpus, tuple) for a in agents)
    known = [own if is_sure else gpus.none() for own, is_sure in zip(listed, sure, strict=True)]
    wanted = _locks(spec, agents, known)
    unwanted = {
        agent: [lock for gpu in own["devices"] if (lock := _gpu_lock(gpu)) not in wanted[agent]]
        for agent, own in zip(agents, listed, strict=True)
    }
    from_here = locks.origin_lock(origin(spec))

    def take(agent: Agent) -> list[locks.Conflict]:
        cleaning = agent.begin(clean_dead_runs, node_key(spec, agent.node))
        marking = agent.begin(locks.mark, run, from_here)
        releasing = agent.begin(locks.release, unwanted[agent])  # `setup` may have chosen others.
        conflicts = agent.begin(locks.claim, run, list(wanted[agent]))
        withdrawing = agent.begin(queue.withdraw)  # After `--replace`.
        cleaning.result()
        marking.result()
        releasing.result()
        found = conflicts.result()
        withdrawing.result()
        return found

    deadline = time.monotonic() + PATIENCE
    while any(found := each(take, agents)):
        # Of two that start together, each may get some locks. The one with the later id gives way
        # at once, and the other waits for that, so that exactly one of them runs.
        rivals = {conflict["run"] for conflicts in found for conflict in conflicts}
        if any("" < rival < run for rival in rivals) or time.monotonic() > deadline:
            raise ClusterError(*(holder.problem for holder in _holders(spec, wanted, found)))
        time.sleep(0.1)


def holders(
    spec: Spec, agents: Sequence[Agent], prepared: bool, listener: Listener = ignore
) -> list[Holder]:
    """Those for which `claim` would be refused."""
    wanted = wanted_locks(spec, agents, prepared, listener)
    return _holders(spec, wanted, each(lambda a: a.call(locks.peek, list(wanted[a])), agents))


def wanted_locks(
    spec: Spec, agents: Sequence[Agent], prepared: bool, listener: Listener
) -> dict[Agent, dict[str, int | None]]:
    tries = [True] if prepared else [True, False]  # `activate` may work before `sync` has run.
    return _locks(spec, agents, each(lambda agent: _gpus(agent, tries, listener), agents))


def _gpus(agent: Agent, tries: list[bool], listener: Listener) -> gpus.Gpus:
    """`tries` are the values of `prepared` to ask with, until one works."""
    for prepared in tries:
        try:
            call = agent.begin(gpus.query, prepared)
            for _ in call:
                fix = "Turn persistence mode on: `sudo nvidia-smi -pm 1`."
                listener(Problem(agent.node.name, _WAKING, fix, warning=True))
            return call.result()
        except LinkLost:
            raise
        except ClusterError:  # The checks report it, together with all else that is wrong.
            continue
    return gpus.none()


def _locks(
    spec: Spec, agents: Sequence[Agent], listed: Sequence[gpus.Gpus]
) -> dict[Agent, dict[str, int | None]]:
    """Each node's locks, with the index of the GPU that each stands for."""
    wanted: dict[Agent, dict[str, int | None]] = {}
    takers: dict[tuple[object, str], Agent] = {}  # Of entries that share a GPU, the first locks it.
    for agent, share in zip(agents, devices.assign(spec.machines, listed), strict=True):
        wanted[agent] = {locks.spec_lock(node_key(spec, agent.node)): None}
        for gpu in share.gpus:
            if takers.setdefault((devices.machine(agent.node), gpu["uuid"]), agent) is agent:
                wanted[agent][_gpu_lock(gpu)] = gpu["index"]
    return wanted


def _gpu_lock(gpu: gpus.Gpu) -> str:
    return f"gpu {gpu['uuid']}"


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
