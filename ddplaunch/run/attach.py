"""Finds a spec's run: in the records beside it, or on the nodes if another machine started it."""

from __future__ import annotations

from dataclasses import replace

from ddplaunch.diagnosis.verdict import Verdict
from ddplaunch.errors import ClusterError, Error, Problem, SpecError
from ddplaunch.events import Listener, Notice, ignore
from ddplaunch.node.runs.find import Found
from ddplaunch.node.runs.find import find as find_on_node
from ddplaunch.node.state import locks
from ddplaunch.remote.cluster import Ask, Cluster, as_they_end, each
from ddplaunch.run.handle import Run
from ddplaunch.run.identity import node_key
from ddplaunch.run.record.folder import RUN_ID, Record, find_record
from ddplaunch.spec.command import entry
from ddplaunch.spec.resolved import Node, Spec


class NoRun(SpecError):
    """The spec has not been launched, or not with this id."""


class Launching(ClusterError):
    """Another command holds the spec's nodes, and has not started the job yet."""


def attach(
    spec: Spec, run: str | None = None, *, listener: Listener = ignore, ask: Ask | None = None
) -> Run:
    """The run with this id, or the spec's latest."""
    cluster = Cluster(listener, ask)
    try:
        return Run(cluster, locate(cluster, spec, run))
    except BaseException:
        cluster.close()
        raise


def down(
    spec: Spec,
    run: str | None = None,
    *,
    kill: bool = False,
    listener: Listener = ignore,
    ask: Ask | None = None,
) -> Verdict | None:
    """Stop the run, or its launch. None if no job had started."""
    with Cluster(listener, ask) as cluster:
        try:
            found = Run(cluster, locate(cluster, spec, run))
        except Launching:
            abort_launch(cluster, spec)
            listener(Notice("Ended a launch that was under way."))
            return None
        except NoRun:
            if run:
                raise
            listener(Notice("No node has a run with this spec's name, workdir and gpus."))
            return None
        then = ", and waiting for `on_exit`" if found.record.spec.on_exit else ""
        if not found.record.verdict:
            listener(Notice(f"Stopping run {found.id}{then}."))
        return found.stop(kill)


def locate(cluster: Cluster, spec: Spec, run: str | None) -> Record:
    record = find_record(spec, run)
    if record and run:
        return record

    def find(node: Node) -> Found | None:
        return cluster.visit(
            node, lambda agent: agent.call(find_on_node, node_key(spec, node), run)
        )

    newest: Found | None = None
    problems: list[Problem] = []
    for _, answer in as_they_end(find, spec.machines):
        if isinstance(answer, Error):
            problems += answer.problems
        elif answer and RUN_ID.fullmatch(answer["run"]):
            # A run that is going beats a later id, which may only come from a clock that is ahead.
            if answer["running"]:
                return _record(spec, answer, bool(run))
            newest = answer if not newest or answer["run"] > newest["run"] else newest
    if newest and (not record or (newest["run"] > record.id and _is_ours(spec, newest))):
        return _record(spec, newest, bool(run))
    if record:
        return record
    if problems:
        raise ClusterError(*problems)
    what = f"{spec.name} has no run {run}." if run else f"{spec.name} has not been run yet."
    raise NoRun(Problem("", what, "`ddplaunch runs` lists them." if run else "Use `ddplaunch up`."))


def abort_launch(cluster: Cluster, spec: Spec) -> None:
    """End a launch that is under way, or that a vanished launcher has left hanging."""

    def evict(node: Node) -> None:
        lock = locks.spec_lock(node_key(spec, node))
        cluster.visit(node, lambda agent: agent.call(locks.evict, lock))

    each(evict, spec.machines)


def _is_ours(spec: Spec, found: Found) -> bool:
    """Any two projects may each have a cluster.yaml with the default workdir."""
    return not spec.run or found["entry"] == entry(spec.run)


def _record(spec: Spec, found: Found, named: bool) -> Record:
    """Ours, or a new one for a run that another machine started."""
    run = found["run"]
    if not found["peers"]:
        what = f"Run {run} is still being prepared by another `ddplaunch up`."
        raise Launching(Problem("", what, "Wait for it to start, or end it with `ddplaunch down`."))
    if record := find_record(spec, run):
        return record
    if not named and not _is_ours(spec, found):
        what = f"Run {run} has this spec's name, but runs {' '.join(found['entry'])[:80]}."
        raise SpecError(Problem("", what, f"If you mean that one, add `--run {run}`."))
    by_name = {node.name: node for node in spec.machines}
    if strangers := [name for name in found["peers"] if name not in by_name]:
        what = (
            f"Run {found['run']} also uses {', '.join(strangers)}, which this spec does not list."
        )
        raise SpecError(Problem("", what, "Use the spec that started it."))
    nodes = tuple(by_name[name] for name in found["peers"])
    keys = {node.name: node_key(spec, node) for node in nodes}
    active = tuple(node for node in nodes if node in spec.nodes) or nodes
    spares = tuple(node for node in nodes if node not in active)
    return Record.create(replace(spec, nodes=active, spares=spares), run, keys)
