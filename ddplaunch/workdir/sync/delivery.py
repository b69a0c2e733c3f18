"""Gets archives to nodes, over the launcher's uplink only once where nodes reach each other."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from functools import partial

from ddplaunch.errors import ClusterError, Error, Problem
from ddplaunch.events import Listener, Step
from ddplaunch.node.files.sync import install
from ddplaunch.node.files.sync.install import Receipt
from ddplaunch.remote.agent import Agent, Call
from ddplaunch.remote.cluster import each
from ddplaunch.workdir.sync.archive import Archive
from ddplaunch.workdir.sync.changes import Changes, union

WORTH_RELAYING = 256 << 10  # Saving less of the uplink than this would not repay the round trips.
_WINDOW = 32  # How many chunks may be sent before the node acknowledges the first.


class Delivery:
    """`resume` adds to a node's changes what has arrived there. Progress is shown as `step`."""

    def __init__(
        self,
        changes: dict[Agent, Changes],
        pack: Callable[[Changes], Archive],
        resume: Callable[[Agent, Changes], Changes],
        listener: Listener,
        step: str,
    ) -> None:
        self.receipts: dict[Agent, Receipt] = {}
        self.uploads: list[int] = []  # The size of each chunk that left the launcher.
        self._changes = changes
        self._pack = pack
        self._resume = resume
        self._listener = listener
        self._step = step

    def run(self) -> None:
        remote = [agent for agent in self._changes if not agent.node.local]
        local = [partial(self._directly, agent) for agent in self._changes if agent.node.local]
        _run_at_once(partial(self._spread, remote), *local)

    def _spread(self, agents: list[Agent], tries: int = 2) -> None:
        """The first node seeds those that reach it, while the rest look for another seed.

        A seed that nobody reaches uses up one of the `tries`.
        """
        if not (tries and self._worth_relaying(agents)):
            each(self._directly, agents)
            return
        from ddplaunch.node.files.sync import seeding
        from ddplaunch.workdir.credentials import make_credentials  # Slow to import.

        seed, *others = agents
        credentials = make_credentials()
        if not (offer := seed.call(seeding.listen, credentials)):
            _run_at_once(partial(self._directly, seed), partial(self._spread, others, tries))
            return
        if seed.node.address != "auto":
            offer["addresses"].append(seed.node.address)
        reached = each(lambda agent: agent.call(seeding.dial, credentials, offer), others)
        followers = [agent for agent, ok in zip(others, reached, strict=True) if ok]
        rest = [agent for agent in others if agent not in followers]

        def lead() -> None:
            try:
                self._upload(seed, seed.begin(seeding.seed, len(followers)), [seed, *followers])
            except Error:
                seed.close()  # So that the followers stop waiting for it.
                raise

        def follow(agent: Agent) -> None:
            if receipt := agent.call(seeding.follow):
                self.receipts[agent] = receipt
            else:
                self._changes[agent] = self._resume(agent, self._changes[agent])

        def through_the_seed() -> None:
            _run_at_once(lead, *(partial(follow, agent) for agent in followers))
            self._spread([agent for agent in followers if agent not in self.receipts], tries - 1)

        _run_at_once(through_the_seed, partial(self._spread, rest, tries - (not followers)))

    def _worth_relaying(self, agents: list[Agent]) -> bool:
        others = len(agents) - 1
        return others > 0 and self._archive_for(agents).size * others > WORTH_RELAYING

    def _archive_for(self, agents: list[Agent]) -> Archive:
        return self._pack(union(self._changes[agent] for agent in agents))

    def _directly(self, agent: Agent) -> None:
        self._upload(agent, agent.begin(install.receive), [agent])

    def _upload(self, agent: Agent, call: Call[Receipt | None], served: list[Agent]) -> None:
        archive = self._archive_for(served)
        replies = iter(call)
        unacknowledged: deque[int] = deque()

        def report(done: int) -> None:
            for member in served:
                self._listener(Step(member.node.name, self._step, done, archive.size))

        report(0)
        try:
            for chunk, done in archive.chunks():
                agent.send({}, chunk)
                self.uploads.append(len(chunk))
                unacknowledged.append(done)
                if len(unacknowledged) == _WINDOW:
                    if next(replies).head["stop"]:
                        break
                    report(unacknowledged.popleft())
        finally:
            agent.send({})
        for done, _ in zip(unacknowledged, replies, strict=False):
            report(done)
        if not (receipt := call.result()):
            raise ClusterError(Problem(agent.node.name, "The upload was cut short.", "Sync again."))
        self.receipts[agent] = receipt


def _run_at_once(*jobs: Callable[[], object]) -> None:
    each(lambda job: job(), jobs)
