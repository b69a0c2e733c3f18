"""`attach` and `down`: getting hold of a run that is already there."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ddplaunch.diagnosis.verdict import Verdict
from ddplaunch.errors import ClusterError, Problem, SpecError
from ddplaunch.events import Listener, Notice, ignore
from ddplaunch.node.state import locks
from ddplaunch.remote.cluster import Ask, Cluster, each
from ddplaunch.run.handle import Run
from ddplaunch.run.identity import is_someone_else, node_key
from ddplaunch.run.record.folder import Record
from ddplaunch.run.search import Launch, NoRun, search
from ddplaunch.spec.names import fold
from ddplaunch.spec.resolved import Node, Spec


def attach(
    spec: Spec, run: str | None = None, *, listener: Listener = ignore, ask: Ask | None = None
) -> Run:
    """The run with this id. With none, the spec's one live run, or else its latest."""
    cluster = Cluster(listener, ask)
    try:
        found = _only(search(cluster, spec, run, skip_queued=not run))
        if isinstance(found, Launch):
            raise ClusterError(_not_started(found))
        return Run(cluster, found)
    except BaseException:
        cluster.close()
        raise


@contextmanager
def attach_all(
    spec: Spec, run: str | None = None, *, listener: Listener = ignore, ask: Ask | None = None
) -> Iterator[list[Run]]:
    """As `attach`, but gives all of the spec's live runs if it has several."""
    with Cluster(listener, ask) as cluster:
        found = search(cluster, spec, run)
        runs = [Run(cluster, one) for one in found if isinstance(one, Record)]
        problems = [_not_started(one, bool(runs)) for one in found if isinstance(one, Launch)]
        if not runs:
            raise ClusterError(*problems)
        for problem in problems:
            listener(problem)
        yield runs


def down(
    spec: Spec,
    run: str | None = None,
    *,
    kill: bool = False,
    confirm: Callable[[str], bool] | None = None,
    listener: Listener = ignore,
    ask: Ask | None = None,
) -> Verdict | None:
    """Stop the run, or its launch. None if no job had started.

    Someone else's is stopped only if `confirm` agrees or, with no `confirm`, if `run` names it.
    """
    with Cluster(listener, ask) as cluster:
        try:
            found = _only(search(cluster, spec, run, to_stop=True))
        except NoRun:
            if run:
                raise
            listener(Notice("This spec has no run to stop."))
            return None
        if isinstance(found, Launch):
            end_launch(cluster, spec, found)
            listener(Notice("Ended a launch that was under way."))
            return None
        if not found.verdict and not found.launched_here and is_someone_else(found.owner):
            what = f"Run {found.id} was launched by {found.owner}."
            if not (confirm(f"{what} Stop it?") if confirm else run):
                raise SpecError(
                    Problem("", f"{what} It goes on.", f"To stop it, add `--run {found.id}`.")
                )
            listener(Notice(what))
        if not found.verdict:
            then = ", and waiting for any `on_exit`" if found.spec.on_exit else ""
            listener(Notice(f"Stopping run {found.id}{then}."))
        return Run(cluster, found).stop(kill)


def end_launch(cluster: Cluster, spec: Spec, launch: Launch) -> None:
    """End a launch that is under way, or that a vanished launcher has left hanging."""

    def evict(node: Node) -> None:
        lock = locks.spec_lock(node_key(spec, node))
        cluster.visit(node, lambda agent: agent.call(locks.evict, lock, launch.id))

    each(evict, launch.nodes)


def _only(found: list[Record | Launch]) -> Record | Launch:
    if len(found) == 1:
        return found[0]
    choices = []
    for one in found:
        nodes = one.nodes if isinstance(one, Launch) else one.spec.machines
        choices.append(f"`--run {one.id}` for the one on {fold(node.name for node in nodes)}")
    raise SpecError(
        Problem("", f"This could mean {len(found)} runs.", f"Add {', or '.join(choices)}.")
    )


def _not_started(launch: Launch, warning: bool = False) -> Problem:
    what = f"Run {launch.id} is still being prepared by another command."
    fix = f"Wait for it to start, or end it with `ddplaunch down --run {launch.id}`."
    return Problem("", what, fix, warning=warning)
