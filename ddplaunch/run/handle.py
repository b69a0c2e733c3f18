"""`Run`: everything that can be done with a run once it has started."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Collection, Generator, Mapping
from contextlib import closing
from dataclasses import replace
from typing import TYPE_CHECKING, TypeVar

from ddplaunch.diagnosis.verdict import Verdict, interpret
from ddplaunch.errors import ClusterError, Error, Problem, problems_in
from ddplaunch.events import Event, Notice
from ddplaunch.node.core import outcome
from ddplaunch.node.core.timing import ON_EXIT_TIMEOUT
from ddplaunch.node.runs import load
from ddplaunch.node.runs import status as node_status
from ddplaunch.node.runs.stop import stop
from ddplaunch.node.state.control import Word
from ddplaunch.remote.agent import Agent
from ddplaunch.remote.cluster import Cluster, as_they_end, attempt_each
from ddplaunch.run import debug
from ddplaunch.run.conclude import update_verdict
from ddplaunch.run.record.folder import Record
from ddplaunch.run.results import Results
from ddplaunch.run.sample import Sample, make_sample
from ddplaunch.run.status import Status, summarise
from ddplaunch.run.stream import Stream, output_filter
from ddplaunch.run.watch import FIRST_WINDOW, watch
from ddplaunch.spec.resolved import Node

if TYPE_CHECKING:
    from ddplaunch.diagnosis.profile import Profile
    from ddplaunch.diagnosis.stacks import StackGroup

R = TypeVar("R")
QUIET = 300.0
STOP_MARGIN = 45.0  # For silent nodes, and for processes that are slow to die of SIGKILL.


class Run:
    """Closing it, or losing it, stops nothing. Any thread may call `stop`."""

    def __init__(
        self, cluster: Cluster, record: Record, agents: dict[str, Agent] | None = None
    ) -> None:
        self.record = record
        self._cluster = cluster
        self._agents = agents or {}  # Left from the launch, to spare the first fetch a login.
        self._results: Results | None = None

    @property
    def lacks_results(self) -> bool:
        """Whether `wait` or `events` has had to leave some of the `results` on a node."""
        return bool(self._results and self._results.is_stuck)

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
        agents, self._agents = self._agents, {}
        results = self._results = Results(self._cluster, self.record, self._say)
        stream = Stream(self._cluster, self.record, self.stacks, self._end, agents, quiet, results)
        return stream.events(follow, output_filter(ranks, nodes), tail)

    def wait(self) -> Verdict:
        """Save the logs until the run ends."""
        for _ in self.events(tail=0):
            pass
        return self._final_verdict()

    def status(self) -> Status:
        answers = self._statuses()
        verdict = update_verdict(self.record, answers)
        if not verdict and all(isinstance(answer, Error) for answer in answers.values()):
            raise ClusterError(*problems_in(answers.values()))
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
        self._require_stacks(bool(stacks), answers)
        return fold_stacks([RankStack(**stack) for stack in stacks])

    def profile(self, seconds: float = 10) -> Profile:
        """Where the ranks' time goes, and which one the others wait for. The job goes on."""
        from ddplaunch.diagnosis.profile import make_profile

        answers = self.ask(lambda a, key: a.call(node_status.samples, key, self.id, seconds))
        sampled = {name: found for name, found in answers.items() if not isinstance(found, Error)}
        self._require_stacks(any(one["dumps"] for a in sampled.values() for one in a), answers)
        return make_profile(sampled)

    def debug(self, show: debug.Show, read: debug.Read, rank: int | None = None) -> bool:
        """Talk to pdb in a rank that waits at a breakpoint: by default, the lowest.

        Returns True when the rank continues. If `read` gives None, it is left waiting.
        """
        rank, node, ticket = debug.choose(self._statuses(), rank)
        self._cluster.listener(Notice(f"Debugging rank {rank}. `c` continues; Ctrl-D leaves."))
        answer = self.ask(lambda agent, _: debug.talk(agent, ticket, show, read), only=node)[node]
        if isinstance(answer, Error):
            raise answer
        return answer

    def stop(self, kill: bool = False, replaced: bool = False) -> Verdict:
        """End the run everywhere, after `stop_grace` at most, or with `kill` at once.

        Raises ClusterError for the nodes where it cannot be shown that nothing is left.
        """
        return self._end("kill" if kill else "replace" if replaced else "stop")

    def _end(self, word: Word) -> Verdict:
        kill, replaced = word == "kill", word == "replace"
        answers = self._tell_all(word, kill)
        problems, held = problems_in(answers.values()), _waiting_for("nodes", answers)
        if held and (replaced or not problems):
            # Each of these holds `on_exit` back for nodes that it cannot hear. One may run it now.
            for name in held:
                runs_it = name == held[0] and not problems
                answers |= self._tell_all("all-stopped" if runs_it else "replace", kill, only=name)
        update_verdict(self.record, answers)
        for name in _waiting_for("disk", answers):
            what = "The job has ended, but its supervisor stays until the stalled disk answers."
            self._cluster.listener(Problem(name, what, "Check ~/.local/state.", warning=True))
        if problems := problems_in(answers.values()):
            timeout = outcome.seconds_text(self.record.spec.longest_silence)
            hint = f"Cut off from the others, it stops its ranks by itself within {timeout}."
            hint += " `on_exit` waits for that." * bool(_waiting_for("nodes", answers))
            if len(problems) == len(answers):
                hint = "The run may still be going."
            raise ClusterError(*(replace(p, fix=f"{hint} {p.fix}") for p in problems))
        return self._final_verdict()

    def ask(
        self, question: Callable[[Agent, str], R], only: str | None = None
    ) -> dict[str, R | Error]:
        """Put a question to every node, with the key of its state there."""
        machines = [node for node in self.record.spec.machines if only in (None, node.name)]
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

    def _require_stacks(self, has_stacks: bool, answers: Mapping[str, object]) -> None:
        problems = problems_in(answers.values())
        if not has_stacks:
            over = Problem("", f"Run {self.id} has no ranks now.", "See `ddplaunch status`.")
            raise ClusterError(*problems or [over])
        for problem in problems:
            self._cluster.listener(replace(problem, warning=True))

    def _statuses(self) -> dict[str, node_status.Status | Error]:
        return self.ask(lambda agent, key: agent.call(node_status.status, key, self.id))

    def _say(self, word: Word) -> None:
        """To each node that answers soon."""

        def say(node: Node) -> None:
            key = self.record.key(node.name)
            self._cluster.visit(node, lambda a: a.call(node_status.say, key, self.id, word))

        deadline = time.monotonic() + 3
        list(as_they_end(say, self.record.spec.machines, lambda: time.monotonic() > deadline))

    def _tell_all(
        self, word: Word, kill: bool, only: str | None = None
    ) -> dict[str, node_status.Status | Error]:
        spec = self.record.spec
        grace = 0 if kill else spec.stop_grace
        limit = grace + STOP_MARGIN + (ON_EXIT_TIMEOUT if spec.on_exit else 0)

        def tell(agent: Agent, key: str) -> node_status.Status:
            # The node keeps to the limit by itself, unless its agent is stuck in the kernel.
            give_up = threading.Timer(limit + STOP_MARGIN, agent.close)
            give_up.daemon = True
            give_up.start()
            try:
                return agent.call(stop, key, self.id, word, grace, limit)
            finally:
                give_up.cancel()

        return self.ask(tell, only)

    def _sample(self, readings: Mapping[str, load.Reading | Error]) -> Sample:
        answers = {n: r if isinstance(r, Error) else r["status"] for n, r in readings.items()}
        status = summarise(self.record, answers, update_verdict(self.record, answers))
        return make_sample(status, self.record.spec.machines, readings)

    def _final_verdict(self) -> Verdict:
        if verdict := self.verdict:
            return verdict
        what = f"No node knows run {self.id}: it never started, or its files were removed."
        raise ClusterError(Problem("", what, "Start it again with `ddplaunch up`."))


def _waiting_for(what: str, answers: Mapping[str, node_status.Status | Error]) -> list[str]:
    live = {name: a["live"] for name, a in answers.items() if not isinstance(a, Error)}
    return [name for name, answer in live.items() if answer and answer.get("waits_for") == what]
