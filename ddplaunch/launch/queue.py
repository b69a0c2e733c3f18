"""`up --queue`: a place in the nodes' queues, and the checks and the code for a later start."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ddplaunch.errors import ClusterError, Problem
from ddplaunch.events import Listener, Notice
from ddplaunch.launch import claim
from ddplaunch.launch.forecast import Forecast
from ddplaunch.launch.options import Options
from ddplaunch.launch.plan import Plan
from ddplaunch.node.core.plan import Place
from ddplaunch.node.facts import entry
from ddplaunch.node.state import locks, queue
from ddplaunch.preflight.survey import Survey
from ddplaunch.remote.agent import Agent
from ddplaunch.remote.cluster import each
from ddplaunch.run.identity import origin
from ddplaunch.spec.command import target
from ddplaunch.spec.resolved import Spec
from ddplaunch.workdir.sync.freeze import freeze
from ddplaunch.workdir.sync.push import push
from ddplaunch.workdir.sync.scan import Scan


@dataclass(frozen=True)
class Queue:
    run: str
    places: list[Place]
    ahead: list[str]

    def prepare(
        self,
        spec: Spec,
        agents: Sequence[Agent],
        scans: tuple[Scan | None, Scan | None],
        options: Options,
        listener: Listener,
    ) -> Survey:
        """Check, and leave on the nodes all that the run will need, without disturbing a job."""
        scan, data = scans
        if spec.network == "ssh" and spec.machines[1:]:
            what = "A run with `network: ssh` cannot wait in a queue: a node has only one relay."
            raise ClusterError(Problem("", what, "Start it when the nodes are free."))
        found = Forecast(spec, self.ahead, scan, options).survey(agents, is_queued=True)
        if not all(problem.warning for problem in found.problems):
            raise ClusterError(*found.problems)
        if scan:
            version = freeze(scan, agents, listener, options.overwrite, options.confirm)
            if version != self.places[0]["code"]:
                raise ClusterError(Problem("", "The code changed while it was read.", "Try again."))
        else:
            what = "Without `sync`, the run gets the code that is in the workdir when it starts."
            listener(Problem("", what, warning=True))
        if spec.results and not all(self.run in path for path in spec.results):
            what = "Queued runs share the workdir, so each may overwrite the last one's `results`."
            listener(Problem("", what, "Put `$DDPLAUNCH_RUN` in their paths.", warning=True))
        if data:
            push(data, agents, listener, overwrite=options.overwrite, confirm=options.confirm)
        return _with_frozen_script(found, spec, scan) if scan and spec.run else found

    def add_to(self, plan: Plan, options: Options) -> None:
        for node, planned, place in zip(plan.spec.machines, plan.nodes, self.places, strict=True):
            planned["queued"] = {"place": place, "setup": node.setup if options.setup else None}
        plan.job["is_queued"] = True


def join(
    spec: Spec, agents: Sequence[Agent], run: str, scan: Scan | None, listener: Listener
) -> Queue | None:
    """None if nothing is in the way. Later runs then wait for this one all the same."""
    wanted = claim.wanted_locks(spec, agents, prepared=False, listener=listener)
    code = scan.tree(before_reading=lambda _: None).version if scan else ""
    each(lambda agent: agent.call(locks.mark, run, locks.origin_lock(origin(spec))), agents)
    ticket = 1 + max(each(lambda agent: agent.call(queue.choose, run), agents))
    places = {a: Place(ticket=ticket, locks=list(wanted[a]), code=code) for a in agents}
    found = each(lambda agent: agent.call(queue.enter, run, places[agent]), agents)
    if not (ahead := sorted({other for on_node in found for other in on_node})):
        return None
    listener(Notice(f"Queueing behind {len(ahead)} run{'s' * (len(ahead) > 1)}."))
    return Queue(run, list(places.values()), ahead)


def _with_frozen_script(found: Survey, spec: Spec, scan: Scan) -> Survey:
    """The nodes still have the script as it was, or not at all."""
    local = entry.describe(target(spec.run), scan.source)
    path = os.path.relpath(local["entry"]["path"] or "/", scan.source)
    if path.startswith(".."):
        return found
    facts = [node.copy() for node in found.facts]
    for node in facts:
        node["local_rank_flag"] = local["local_rank_flag"]
        node["entry"] = {**local["entry"], "path": os.path.join(node["workdir"], path)}
    return replace(found, facts=tuple(facts))
