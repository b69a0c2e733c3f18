"""`Run`: everything that can be done with a run once it has started."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Generator, Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar

from ddplaunch.diagnosis.verdict import Verdict, diagnose, interpret
from ddplaunch.errors import ClusterError, Error, Problem
from ddplaunch.events import Event, Notice, Output, Quiet, Restart, Running
from ddplaunch.node.core import outcome
from ddplaunch.node.rpc.protocol import Frame
from ddplaunch.node.runs import load
from ddplaunch.node.runs import status as node_status
from ddplaunch.node.runs.stop import stop
from ddplaunch.remote.agent import Agent
from ddplaunch.remote.cluster import Cluster, attempt_each
from ddplaunch.run.conclude import conclude
from ddplaunch.run.follow import Batch, Fetch
from ddplaunch.run.record.folder import Record
from ddplaunch.run.record.logs import SavedLogs
from ddplaunch.run.sample import Sample, make_sample
from ddplaunch.run.status import Status, summarise
from ddplaunch.run.watch import FIRST_WINDOW, watch

if TYPE_CHECKING:
    from ddplaunch.diagnosis.stacks import StackGroup

R = TypeVar("R")
QUIET = 300.0


class Run:
    """Closing it, or losing it, stops nothing. Any thread may call `stop`."""

    def __init__(
        self, cluster: Cluster, record: Record, agents: dict[str, Agent] | None = None
    ) -> None:
        self.record = record
        self._cluster = cluster
        self._agents = agents or {}  # Left from the launch, to spare the first fetch a login.

    @property
    def id(self) -> str:
        return self.record.id

    @property
    def verdict(self) -> Verdict | None:
        """As last heard. `wait`, `status`, `stop` and `events` bring it up to date."""
        verdict = self.record.verdict
        return interpret(self.id, verdict) if verdict else None

    def events(
        self,
        *,
        follow: bool = True,
        ranks: Collection[int] = (),
        nodes: Collection[str] = (),
        tail: int | None = None,
        quiet: float = QUIET,
    ) -> Generator[Event, None, None]:
        """The run from its beginning, or from each rank's last `tail` lines, to its end or to now.

        Whatever is fetched is also saved in the record, filtered or not.
        """

        def wanted(node: str, head: dict[str, Any]) -> bool:
            source = head.get("source")
            if source is None:
                return True
            by_rank = not ranks or (source.isdigit() and int(source) in ranks)
            return source != "torchrun" and by_rank and (not nodes or node in nodes)

        with SavedLogs(self.record) as saved:
            caught_up = saved.saving and not self._agents and not self.record.complete
            if caught_up:  # Fetch first, so that the nodes' backlogs can be shown in one order.
                yield from self._fetch(saved, False, lambda *_: False, quiet, warn=not follow)
            for node, frame in saved.replay(wanted, tail):
                yield from _events(node, frame)
            if not self.record.complete and (follow or not (caught_up and saved.saving)):
                yield from self._fetch(saved, follow, wanted, quiet, warn=True)

    def wait(self) -> Verdict:
        """Save the logs until the run ends."""
        for _ in self.events(tail=0):
            pass
        return self._final_verdict()

    def status(self) -> Status:
        answers = self.ask(lambda agent, key: agent.call(node_status.status, key, self.id))
        verdict = self._conclude(answers)
        if not verdict and all(isinstance(answer, Error) for answer in answers.values()):
            raise ClusterError(*_problems(answers))
        return summarise(self.record, answers, verdict)

    def sample(self) -> Sample:
        """The status, with the load on every node and GPU."""
        return self._sample(
            self.ask(lambda agent, key: agent.call(load.measure, key, self.id, FIRST_WINDOW))
        )

    def samples(self, interval: float = 1.0) -> Generator[Sample, None, None]:
        """One every `interval` seconds until the run ends. No node can hold them up."""
        with closing(watch(self._cluster, self.record, interval)) as moments:
            for sample in map(self._sample, moments):
                yield sample
                if sample.verdict:
                    return

    def stacks(self) -> tuple[StackGroup, ...]:
        """Where every rank is now, with the odd one out first. The job goes on."""
        from ddplaunch.diagnosis.stacks import RankStack, fold_stacks

        answers = self.ask(lambda agent, key: agent.call(node_status.stacks, key, self.id))
        stacks = [s for answer in answers.values() if isinstance(answer, list) for s in answer]
        problems = _problems(answers)
        if not stacks:
            over = Problem("", f"Run {self.id} has no ranks now.", "See `ddplaunch status`.")
            raise ClusterError(*problems or [over])
        for problem in problems:
            self._cluster.listener(replace(problem, warning=True))
        return fold_stacks([RankStack(**stack) for stack in stacks])

    def stop(self, kill: bool = False, replaced: bool = False) -> Verdict:
        """End the run everywhere, after `stop_grace` at most, or with `kill` at once.

        Raises ClusterError for the nodes where it cannot be shown that nothing is left.
        """
        word = "kill" if kill else "replace" if replaced else "stop"
        answers = self.ask(lambda agent, key: agent.call(stop, key, self.id, word))
        self._conclude(answers)
        if problems := _problems(answers):
            timeout = self.record.spec.longest_silence
            lease = f"Cut off from the others, it stops its ranks by itself after {timeout:g} s."
            hint = lease if len(problems) < len(answers) else "The run may still be going."
            raise ClusterError(*(replace(p, fix=f"{hint} {p.fix}") for p in problems))
        return self._final_verdict()

    def ask(self, question: Callable[[Agent, str], R]) -> dict[str, R | Error]:
        """Put a question to every node, with the key of its state there."""
        machines = self.record.spec.machines
        answers = attempt_each(
            lambda node: self._cluster.visit(
                node, lambda a: question(a, self.record.key(node.name))
            ),
            machines,
        )
        return {node.name: answer for node, answer in zip(machines, answers, strict=True)}

    def close(self) -> None:
        self._cluster.close()

    def __enter__(self) -> Run:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _fetch(
        self,
        saved: SavedLogs,
        wait: bool,
        wanted: Callable[[str, dict[str, Any]], bool],
        quiet: float,
        warn: bool,
    ) -> Iterator[Event]:
        agents, self._agents = self._agents, {}
        fetch = Fetch(self._cluster, self.record, dict(saved.offsets), agents, wait)
        head = self.record.spec.nodes[0].name
        spoke: float | None = time.monotonic()
        for item in fetch:
            if isinstance(item, Batch):
                frames = item.frames
                if item.skipped:
                    frames = [Frame({"skipped": item.skipped, "at": frames[0].head["at"]}), *frames]
                try:
                    saved.save(item.node, frames, item.end, item.skew)
                except OSError as error:
                    what = f"The logs are no longer being saved here: {error.strerror}."
                    yield Problem("", what, "Make room, then run `ddplaunch logs`.", warning=True)
                for frame in frames:
                    if wanted(item.node, frame.head):
                        yield from _events(item.node, frame)
                spoke = time.monotonic()
            elif item:
                yield item
            elif wait and spoke and head not in fetch.down and time.monotonic() - spoke > quiet:
                spoke = None
                with suppress(ClusterError):
                    yield Quiet(quiet, self.stacks())
        missing = [n.name for n in self.record.spec.machines if n.name not in fetch.ended]
        for name in missing if warn else ():
            why = fetch.down[name].error.problems[0].what if name in fetch.down else "It was lost."
            yield Problem(name, f"Its last lines may be missing. {why}", warning=True)
        for name, status in fetch.ended.items() if warn else ():
            if lost := status["state"].get("dropped"):
                what = f"In all, {lost} lines of output were lost because the disk was full."
                yield Problem(name, what, warning=True)
        over = not missing and all(status["live"] is None for status in fetch.ended.values())
        if fetch.verdict:
            self._conclude(fetch.ended, complete=over and saved.saving)

    def _sample(self, readings: Mapping[str, load.Reading | Error]) -> Sample:
        answers = {n: r if isinstance(r, Error) else r["status"] for n, r in readings.items()}
        status = summarise(self.record, answers, self._conclude(answers))
        return make_sample(status, self.record.spec.machines, readings)

    def _conclude(
        self, answers: Mapping[str, node_status.Status | Error], complete: bool = False
    ) -> outcome.Verdict | None:
        statuses = {name: a for name, a in answers.items() if not isinstance(a, Error)}
        known = self.record.verdict
        verdict = conclude(self.record.spec, statuses)
        no_news = not verdict and all(status["live"] is None for status in statuses.values())
        if no_news or (known and known["from_head"]):
            verdict = known
        if verdict or known:  # A live node disproves what was concluded without the head.
            self.record.save_verdict(verdict, complete)
        return verdict

    def _final_verdict(self) -> Verdict:
        if verdict := self.verdict:
            return verdict
        what = f"No node knows run {self.id}: it never started, or its files were removed."
        raise ClusterError(Problem("", what, "Start it again with `ddplaunch up`."))


def _problems(answers: Mapping[str, object]) -> list[Problem]:
    return [p for answer in answers.values() if isinstance(answer, Error) for p in answer.problems]


def _events(node: str, frame: Frame) -> Iterator[Event]:
    head = frame.head
    if "source" in head:
        yield Output(node, head["source"], head["stream"], frame.body, head["attempt"])
    elif "running" in head:
        yield Running(head["running"], head["nodes"], head["ranks"])
    elif "failure" in head:
        yield Restart(diagnose(head["failure"]))
    elif "notice" in head:
        yield Notice(head["notice"])
    elif "dropped" in head:
        what = f"{head['dropped']} lines of output were lost, because the disk was full."
        yield Problem(node, what, "Free some space under ~/.local/state.", warning=True)
    elif "skipped" in head:
        what = f"{head['skipped'] / 1e6:.1f} MB of older output had passed the spool's limit."
        yield Problem(node, what, "Run `ddplaunch logs` more often to keep all.", warning=True)
