"""`sync`, `exec` and `pull`: work on the nodes that is not a run."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ddplaunch.errors import Error, Problem, SpecError
from ddplaunch.events import Listener, ignore
from ddplaunch.remote.cluster import Ask, Cluster, attempt_each
from ddplaunch.spec import variables
from ddplaunch.spec.resolved import Spec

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
        agents = cluster.agents(spec.machines)
        code, data = (
            push(scan, agents, listener, overwrite=overwrite, confirm=confirm)
            if scan
            else SyncReport((), 0)
            for scan in both
        )
    return SyncReport(code.nodes, code.uploaded + data.uploaded, data.nodes)


def run_command(
    spec: Spec, command: Sequence[str], *, listener: Listener = ignore, ask: Ask | None = None
) -> tuple[Result, ...]:
    """Run a command on every node, in the job's folder and environment."""
    from ddplaunch.workdir.execute import execute

    with Cluster(listener, ask) as cluster:
        agents = cluster.agents(spec.machines, variables.secrets(spec, os.environ))
        return execute(agents, command, listener)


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
    from ddplaunch.workdir.pull import pull

    with Cluster(listener, ask) as cluster:
        tried = list(zip(spec.machines, attempt_each(cluster.agent, spec.machines), strict=True))
        agents = [agent for _, agent in tried if not isinstance(agent, Error)]
        dead = {node.name: error for node, error in tried if isinstance(error, Error)}
        return pull(agents, patterns, Path(destination), listener, merge=merge, unreachable=dead)
