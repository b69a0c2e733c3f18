"""`up --replace`: stopping this spec's run, once it is clear that its successor can start."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

from ddplaunch.errors import ClusterError
from ddplaunch.events import Notice
from ddplaunch.launch import claim
from ddplaunch.preflight import checks
from ddplaunch.preflight.survey import survey
from ddplaunch.remote.agent import Agent
from ddplaunch.remote.cluster import Cluster
from ddplaunch.run.attach import Launching, abort_launch, locate
from ddplaunch.run.handle import Run
from ddplaunch.spec.resolved import Spec

# What the old run has no bearing on. It may well be what fills a GPU, a port or a disk.
_DECIDABLE = {"activate", "workdir", "python", "torch", "script", "gpus", "interface"}


def take_over(
    cluster: Cluster, spec: Spec, agents: Sequence[Agent], prepared: bool, skip: Collection[str]
) -> None:
    if not (predecessors := claim.predecessors(spec, agents, prepared)):
        return
    scouts = cluster.agents(spec.machines, agents[0].secrets)
    skipped = {*skip, *(set(checks.NAMES) - _DECIDABLE)}
    found = survey(spec, scouts, prepared=prepared, skip=skipped)
    for scout in scouts:
        cluster.dismiss(scout)
    if errors := [problem for problem in found.problems if not problem.warning]:
        raise ClusterError(*errors)
    for run in predecessors:
        cluster.listener(Notice(f"Replacing run {run}."))
        try:
            Run(cluster, locate(cluster, spec, run)).stop(replaced=True)
        except Launching:
            abort_launch(cluster, spec)
        except ClusterError as error:  # The nodes that we still use are guarded by their locks.
            for problem in error.problems:
                cluster.listener(replace(problem, warning=True))
