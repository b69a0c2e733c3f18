"""`up --replace`: stopping this spec's run, once all that can be known beforehand has passed."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ddplaunch.errors import ClusterError
from ddplaunch.events import Notice, Step
from ddplaunch.launch import claim
from ddplaunch.launch.forecast import Forecast
from ddplaunch.launch.options import Options
from ddplaunch.node.state import queue
from ddplaunch.remote.agent import Agent
from ddplaunch.remote.cluster import Cluster, each
from ddplaunch.run.attach import end_launch
from ddplaunch.run.handle import Run
from ddplaunch.run.record.folder import check_writable
from ddplaunch.run.search import Launch, search
from ddplaunch.spec.resolved import Spec
from ddplaunch.workdir.sync.push import rehearse
from ddplaunch.workdir.sync.scan import Scan


def stop_old_runs(
    cluster: Cluster,
    spec: Spec,
    agents: Sequence[Agent],
    new: str,
    scan: Scan | None,
    data: Scan | None,
    options: Options,
) -> None:
    holders = claim.holders(spec, agents, not options.prepares(spec))
    if not (old := sorted({holder.run for holder in holders if holder.is_own})):
        return
    check_writable(spec.folder)
    # An agent remembers what it has seen of its node, which `sync` and `setup` will change.
    inspectors = cluster.agents(spec.machines, agents[0].secrets)
    for files in filter(None, (scan, data)):
        overwrite, confirm = options.overwrite, options.confirm
        rehearse(
            files, inspectors, cluster.listener, overwrite=overwrite, confirm=confirm, replaced=old
        )
    for node in spec.machines:
        cluster.listener(Step(node.name, "checking"))
    forecast = Forecast(spec, old, scan, options).survey(inspectors)
    if problems := [problem for problem in forecast.problems if not problem.warning]:
        raise ClusterError(*problems)
    for agent in inspectors:
        cluster.dismiss(agent)
    each(lambda agent: agent.call(queue.choose, new), agents)  # No queued run gets in between.
    for run in old:
        cluster.listener(Notice(f"Replacing run {run}."))
        try:
            for found in search(cluster, spec, run):
                if isinstance(found, Launch):
                    end_launch(cluster, spec, found)
                else:
                    Run(cluster, found).stop(replaced=True)
        except ClusterError as error:  # The nodes that we still use are guarded by their locks.
            for problem in error.problems:
                cluster.listener(replace(problem, warning=True))
