"""`status --all`: every run on a spec's nodes."""

from __future__ import annotations

from dataclasses import dataclass, replace

from ddplaunch.errors import ClusterError, Error, problems_in
from ddplaunch.events import Listener, ignore
from ddplaunch.node.runs.everyone import live_runs
from ddplaunch.remote.cluster import Ask, Cluster, attempt_each
from ddplaunch.run.record.folder import RUN_ID
from ddplaunch.spec.resolved import Spec


@dataclass(frozen=True)
class LiveRun:
    id: str
    state: str  # running or queued. Under another login, only live.
    name: str
    owner: str
    arguments: tuple[str, ...]
    nodes: tuple[str, ...]


def all_runs(spec: Spec, *, listener: Listener = ignore, ask: Ask | None = None) -> list[LiveRun]:
    """Oldest first, whichever spec or user they are of."""
    with Cluster(listener, ask) as cluster:
        answers = attempt_each(
            lambda n: cluster.visit(n, lambda a: a.call(live_runs)), spec.machines
        )
    problems = problems_in(answers)
    if all(isinstance(answer, Error) for answer in answers):
        raise ClusterError(*problems)
    for problem in problems:
        listener(replace(problem, warning=True))
    runs: dict[str, LiveRun] = {}
    for node, answer in zip(spec.machines, answers, strict=True):
        for live in () if isinstance(answer, Error) else answer:
            labels, id = live["labels"], live["run"]
            state = "live" if live["user"] else "queued" if live["is_queued"] else "running"
            owner, words = labels.get("owner", live["user"]), tuple(labels.get("run", ()))
            run = runs.get(id) or LiveRun(id, state, labels.get("name", ""), owner, words, ())
            runs[id] = replace(run, nodes=tuple(dict.fromkeys((*run.nodes, node.name))))
    return [runs[id] for id in sorted(runs) if RUN_ID.fullmatch(id)]
