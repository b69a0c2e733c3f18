"""`sync`, `exec` and `pull`: work on the nodes that is not a run."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ddplaunch.errors import Problem, SpecError
from ddplaunch.events import Listener, ignore
from ddplaunch.remote.cluster import Ask, Cluster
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
    """Copy the spec's `sync` folder to every workdir."""
    from ddplaunch.workdir.sync.push import push
    from ddplaunch.workdir.sync.scan import Scan

    if not spec.sync:
        raise SpecError(Problem("", "The spec has no `sync`.", "Add `sync: .` and a `workdir`."))
    scan = Scan(spec.sync)
    with Cluster(listener, ask) as cluster:
        return push(
            scan, cluster.agents(spec.machines), listener, overwrite=overwrite, confirm=confirm
        )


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
        return pull(
            cluster.agents(spec.machines), patterns, Path(destination), listener, merge=merge
        )
