"""Which runs a command means: from the records beside the spec, and from what the nodes know."""

from __future__ import annotations

import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

from ddplaunch.errors import ClusterError, Error, Problem, SpecError
from ddplaunch.events import Notice
from ddplaunch.node.runs.find import Findings, Found, find
from ddplaunch.remote.cluster import Cluster, as_they_end
from ddplaunch.run import identity
from ddplaunch.run.record.folder import RUN_ID, Record, find_record, launches
from ddplaunch.spec.resolved import Node, Spec
from ddplaunch.spec.secrets import conceal

PATIENCE = 2.0  # For a node that is unlikely to change the answer.
_PHASES = ("ended", "preparing", "queued", "running")  # Where nodes differ, the later one counts.


class NoRun(SpecError):
    """The spec has not been launched, or not with this id."""


@dataclass(frozen=True)
class Launch:
    """A run that another command is still preparing."""

    id: str
    nodes: tuple[Node, ...]


def search(
    cluster: Cluster, spec: Spec, run: str | None, to_stop: bool = False, skip_queued: bool = False
) -> list[Record | Launch]:
    """The runs whose id fits `run`. With none, the spec's live runs, or else its latest."""
    record = find_record(spec, run)
    if record and run:
        record.listener = cluster.listener
        return [record]
    known = _Search(cluster, spec, run, to_stop)
    known.ask_nodes()
    if to_stop and not run:  # A record may be of somebody else's run, which we only looked at.
        record = next(launches(spec), None)
    chosen = known.live() or known.latest(record)
    if skip_queued:
        queued = {id for id, found in known.found.items() if found["phase"] == "queued"}
        chosen = [one for one in chosen if one.id not in queued] or chosen
    for one in chosen:
        if isinstance(one, Record):
            one.listener = cluster.listener
    return chosen


@dataclass
class _Search:
    cluster: Cluster
    spec: Spec
    run: str | None
    to_stop: bool
    answers: dict[str, Findings] = field(default_factory=dict)
    errors: dict[str, Error] = field(default_factory=dict)
    found: dict[str, Found] = field(default_factory=dict)
    from_here: set[str] = field(default_factory=set)  # Live runs, with any key.

    def ask_nodes(self) -> None:
        def ask_node(node: Node) -> Findings:
            key = identity.node_key(self.spec, node)
            return self.cluster.visit(node, lambda a: a.call(find, key, self._origin, self.run))

        machines, answered_at = self.spec.machines, time.monotonic()

        def enough() -> bool:
            return time.monotonic() - answered_at > PATIENCE and self._is_settled()

        for index, answer in as_they_end(ask_node, machines, enough):
            if isinstance(answer, Error):
                self.errors[machines[index].name] = answer
                continue
            self.answers[machines[index].name], answered_at = answer, time.monotonic()
            self.from_here.update(answer["from_origin"])
            for new in answer["runs"]:
                if RUN_ID.fullmatch(new["run"]):
                    self.found[new["run"]] = max(self.found.get(new["run"], new), new, key=_weight)

    def live(self) -> list[Record | Launch]:
        if self.run:
            return [self._record_or_launch(found) for _, found in sorted(self.found.items())]
        own = [self._record_or_launch(found) for found in self._live if self._is_own(found)]
        # The spec may have been edited since the launch, and so have another key now.
        own = own or [r for id in sorted(self.from_here) if (r := find_record(self.spec, id))]
        if own:
            return sorted([*own, *self._on_silent_nodes()], key=lambda one: one.id)
        others = [found for found in self._live if self._may_mean(found)]
        if self._live and not others and (self.to_stop or not find_record(self.spec, None)):
            raise SpecError(*map(self._not_ours, self._live))
        return [self._record_or_launch(found) for found in others]

    def latest(self, record: Record | None) -> list[Record | Launch]:
        ended = [id for id, found in self.found.items() if self._may_mean(found)]
        if ended and (not record or max(ended) > record.id):
            return [self._record_or_launch(self.found[max(ended)])]
        if record:
            return [record]
        if self.errors:
            raise ClusterError(*(p for _, e in sorted(self.errors.items()) for p in e.problems))
        if self.run:
            what = f"{self.spec.name} has no run {self.run}."
            raise NoRun(Problem("", what, "`ddplaunch runs` lists them."))
        raise NoRun(Problem("", f"{self.spec.name} has not been run yet.", "Use `ddplaunch up`."))

    @cached_property
    def _origin(self) -> str:
        return identity.origin(self.spec)

    @property
    def _live(self) -> list[Found]:
        return [found for _, found in sorted(self.found.items()) if found["phase"] != "ended"]

    def _is_settled(self) -> bool:
        """Whether the nodes that have not answered yet can have no other run to consider."""
        waiting = {node.name for node in self.spec.machines} - {*self.answers, *self.errors}
        if self.run:
            return bool(self.found)
        if any(map(self._is_own, self._live)):
            return not any(waiting & set(record.keys) for record in self._on_silent_nodes())
        return waiting <= {name for found in self._live for name in found["peers"]}

    def _on_silent_nodes(self) -> Iterator[Record]:
        """Our runs that may be live on nodes which have not answered."""
        silent = {node.name for node in self.spec.machines} - self.answers.keys()
        records = launches(self.spec)
        while silent and (record := next(records, None)):
            if (
                set(record.keys) <= silent
                and not record.verdict
                and record.id not in self.from_here
            ):
                yield record
            silent -= set(record.keys)  # A node's older runs had ended before this one began.

    def _is_own(self, found: Found) -> bool:
        if found["run"] in self.from_here or found["labels"].get("origin") == self._origin:
            return True
        record = find_record(self.spec, found["run"])
        return bool(record and record.launched_here)

    def _may_mean(self, found: Found) -> bool:
        fits = identity.is_copy_of_its_spec if self.to_stop else identity.has_same_script
        return self._is_own(found) or fits(self.spec, found)

    def _not_ours(self, found: Found) -> Problem:
        launcher = found["labels"].get("launcher", "elsewhere")
        runs = f", and runs {' '.join(found['entry'])[:80]}" if found["entry"] else ""
        what = f"Run {found['run']} has this spec's name, but was launched from {launcher}{runs}."
        return Problem("", what, f"If you mean that one, add `--run {found['run']}`.")

    def _record_or_launch(self, found: Found) -> Record | Launch:
        """The run's record, which is made now if it was launched elsewhere."""
        run, spec = found["run"], conceal(self.spec)
        by_name = {node.name: node for node in spec.machines}
        keys = {
            name: one["key"]
            for name in by_name
            for one in (self.answers[name]["runs"] if name in self.answers else ())
            if one["run"] == run
        }
        if found["phase"] == "preparing":
            return Launch(run, tuple(node for node in self.spec.machines if node.name in keys))
        if (launcher := found["labels"].get("launcher")) and not self._is_own(found):
            self.cluster.listener(Notice(f"Run {run} was launched from {launcher}."))
        if record := find_record(spec, run):
            return record
        peers = found["peers"] or list(keys)
        if unlisted := [name for name in peers if name not in by_name]:
            what = f"Run {run} also uses {', '.join(unlisted)}, which this spec does not list."
            raise SpecError(Problem("", what, "Use the spec that started it."))
        nodes = tuple(by_name[name] for name in peers)
        keys = {node.name: keys.get(node.name) or identity.node_key(spec, node) for node in nodes}
        active = tuple(node for node in nodes if node in spec.nodes) or nodes
        spares = tuple(node for node in nodes if node not in active)
        name = found["labels"].get("name", spec.name)
        spec = replace(spec, name=name, nodes=active, spares=spares)
        return Record.create(
            spec, run, keys, listener=self.cluster.listener, labels=found["labels"]
        )


def _weight(found: Found) -> tuple[int, bool]:
    return _PHASES.index(found["phase"]), bool(found["peers"])
