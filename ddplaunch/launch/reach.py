"""Connects to a spec's machines, and does without the dead ones where the spares allow it."""

from __future__ import annotations

from dataclasses import replace

from ddplaunch.errors import ClusterError, problems_in
from ddplaunch.remote.agent import Agent
from ddplaunch.remote.cluster import Cluster
from ddplaunch.spec.resolved import Spec
from ddplaunch.spec.select import without
from ddplaunch.workdir.api import reachable


def reach(cluster: Cluster, spec: Spec, secrets: dict[str, str]) -> tuple[Spec, list[Agent]]:
    """The spec on the machines that answer, and an agent on each."""
    agents, dead = reachable(cluster, spec.machines, secrets)
    if len(dead) > len(spec.spares):
        raise ClusterError(*problems_in(dead.values()))
    living = without(spec, dead)
    successors = {old.name: new.name for old, new in zip(spec.nodes, living.nodes, strict=True)}
    for name, error in dead.items():
        problem, then = error.problems[0], "The run does without this spare"
        if name in successors:
            then = f"{successors[name]} takes its place"
        cluster.listener(replace(problem, what=f"{problem.what} {then}.", warning=True))
    cluster.enter_images(agents)
    by_name = {agent.node.name: agent for agent in agents}
    return living, [by_name[node.name] for node in living.machines]
