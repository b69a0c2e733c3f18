"""`sync`, `exec` and `pull`: work on the nodes that is not a run."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ddplaunch.errors import ClusterError, Error, Problem, SpecError, problems_in
from ddplaunch.events import Listener, Notice, ignore
from ddplaunch.remote.agent import Agent
from ddplaunch.remote.cluster import Ask, Cluster, attempt_each
from ddplaunch.spec import variables
from ddplaunch.spec.names import fold
from ddplaunch.spec.resolved import Node, Spec
from ddplaunch.spec.run_id import with_run_id

if TYPE_CHECKING:
    from ddplaunch.workdir.execute import Result
    from ddplaunch.workdir.pull import PullReport
    from ddplaunch.workdir.sync.push import SyncReport


def sync_code(
    spec: Spec,
    *,
    overwrite: bool = False,
    confirm: Callable[[str], bool] | None = None,
    listener: Listener = ignore,
    ask: Ask | None = None,
) -> SyncReport:
    """Copy the spec's `sync` folder and its `data` to every workdir."""
    from ddplaunch.workdir.sync.push import SyncReport, push
    from ddplaunch.workdir.sync.scan import scans

    if not (spec.sync or spec.data):
        what = "The spec has no `sync` or `data`."
        raise SpecError(Problem("", what, "Add `sync: .` and a `workdir`."))
    both = scans(spec)
    with Cluster(listener, ask) as cluster:
        agents, dead = reachable(cluster, spec.machines)
        code, data = (
            push(scan, agents, listener, overwrite=overwrite, confirm=confirm)
            if scan
            else SyncReport((), 0)
            for scan in both
        )
    if dead:
        listener(Notice(f"Synced {fold(agent.node.name for agent in agents)}."))
        raise ClusterError(*problems_in(dead.values()))
    return SyncReport(code.nodes, code.uploaded + data.uploaded, data.nodes)


def run_command(
    spec: Spec, command: Sequence[str], *, listener: Listener = ignore, ask: Ask | None = None
) -> tuple[Result, ...]:
    """Run a command on every node, in the job's folder and environment."""
    from ddplaunch.workdir.execute import UNREACHABLE, Result, execute

    with Cluster(listener, ask) as cluster:
        machines = with_run_id(spec, "RUN").machines
        agents, dead = reachable(cluster, machines, variables.secrets(spec, os.environ))
        for problem in problems_in(dead.values()):
            listener(problem)
        cluster.enter_images(agents)
        results = {result.node: result for result in execute(agents, command, listener)}
    return tuple(results.get(n.name) or Result(n.name, UNREACHABLE, b"") for n in machines)


def pull_files(
    spec: Spec,
    patterns: Sequence[str],
    destination: str | Path = "pulled",
    *,
    merge: bool = False,
    listener: Listener = ignore,
    ask: Ask | None = None,
) -> PullReport:
    """Bring back files, folders or globs, into a folder for each node or with `merge` into one."""
    with Cluster(listener, ask) as cluster:
        return pull_from(cluster, spec, patterns, Path(destination), merge)


def pull_from(
    cluster: Cluster,
    spec: Spec,
    patterns: Sequence[str],
    destination: Path,
    merge: bool,
    has_ended: bool = False,
) -> PullReport:
    from ddplaunch.workdir.pull import pull

    agents, dead = reachable(cluster, spec.machines)
    try:
        return pull(
            agents,
            patterns,
            destination,
            cluster.listener,
            merge=merge,
            unreachable=dead,
            has_ended=has_ended,
        )
    finally:
        for agent in agents:
            cluster.dismiss(agent)


def reachable(
    cluster: Cluster, nodes: Sequence[Node], secrets: dict[str, str] | None = None
) -> tuple[list[Agent], dict[str, Error]]:
    """The agents of the nodes that answer, and why the others do not."""
    tried = attempt_each(lambda node: cluster.agent(node, secrets), nodes)
    agents = [one for one in tried if not isinstance(one, Error)]
    dead = {n.name: one for n, one in zip(nodes, tried, strict=True) if isinstance(one, Error)}
    if not agents:
        raise ClusterError(*problems_in(dead.values()))
    return agents, dead
