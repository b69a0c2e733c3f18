"""Fetches every node's spool at once, each from its own offset, through any break in the link."""

from __future__ import annotations

import queue
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from ddplaunch.errors import Error, Problem
from ddplaunch.events import Notice
from ddplaunch.node.core.entries import Entry, read_entry
from ddplaunch.node.core.outcome import Verdict
from ddplaunch.node.rpc.agent import HEARTBEAT
from ddplaunch.node.rpc.protocol import Decoder, Frame
from ddplaunch.node.runs.follow import follow
from ddplaunch.node.runs.status import Status
from ddplaunch.node.state.control import Word
from ddplaunch.remote.agent import Agent, LinkLost
from ddplaunch.remote.cluster import Cluster
from ddplaunch.run.conclude import conclude
from ddplaunch.run.record.folder import Record
from ddplaunch.spec.resolved import Node

LONGEST_PAUSE = 5.0


class Batch(NamedTuple):
    node: str
    frames: list[Frame]
    end: int
    skew: float
    skipped: int  # Bytes that the spool had dropped before we came.


class _Down(NamedTuple):
    error: Error
    since: float  # When the try that failed began.


class Fetch:
    """Iterating yields None every second in which all is quiet."""

    def __init__(
        self,
        cluster: Cluster,
        record: Record,
        offsets: dict[str, int],
        agents: dict[str, Agent],
        wait: bool,
    ) -> None:
        self.ended: dict[str, Status] = {}
        self.down: dict[str, _Down] = {}
        self._cluster = cluster
        self._record = record
        self._offsets = offsets
        self._agents = agents
        self._wait = wait
        # Small, so that a slow reader leaves the backlog on the nodes' disks.
        self._queue: queue.Queue[tuple[str, object]] = queue.Queue(8)
        self._closed = threading.Event()
        self._attempt = 0
        self._local_verdict: Verdict | None = None
        # The head's verdict, once we have it.
        self.final = known if (known := record.verdict) and known["from_head"] else None
        self._concluded: float | None = None

    def __iter__(self) -> Iterator[Batch | Problem | Notice | None]:
        for node in self._record.spec.machines:
            threading.Thread(target=self._keep_fetching, args=(node,), daemon=True).start()
        try:
            while not self._done():
                try:
                    yield from self._take(*self._queue.get(timeout=1))
                except queue.Empty:
                    yield None
        finally:
            self._closed.set()
            while self._agents:
                self._cluster.dismiss(self._agents.popitem()[1])

    @property
    def verdict(self) -> Verdict | None:
        return self.final or conclude(self._record.spec, self.ended, self._attempt)

    @property
    def news_for_nodes(self) -> Word | None:
        """That the run has ended, if some nodes could learn it only by waiting out a time-out."""
        if self.final:
            return "stop" if self.final["unconfirmed"] else None
        lacks_verdict = any("verdict" not in status["state"] for status in self.ended.values())
        return "head-gone" if lacks_verdict and self.verdict else None

    def take_local_verdict(self) -> Verdict | None:
        """Of a node that has lost the head, and has ended the run since the last call."""
        verdict, self._local_verdict = self._local_verdict, None
        return verdict

    def _take(self, node: str, item: object) -> Iterator[Batch | Problem | Notice]:
        if isinstance(item, _Down):
            if self._wait and node not in self.down and not self.final:
                fix = "The job goes on; reconnecting."
                yield Problem(node, item.error.problems[0].what, fix, warning=True)
            self.down[node] = item
            return
        if isinstance(item, BaseException):
            raise item
        if self.down.pop(node, None):
            yield Notice(f"Reconnected to {node}.")
        if isinstance(item, Batch):
            for head, _ in item.frames:
                self._note(read_entry(head))
            yield item
        elif isinstance(item, dict):
            self.ended[node] = item  # type: ignore[assignment]

    def _note(self, entry: Entry) -> None:
        if entry["kind"] == "failure":
            self._attempt = entry["failure"]["attempt"] + 1
        elif entry["kind"] == "verdict" and not entry["verdict"]["from_head"]:
            self._local_verdict = entry["verdict"]
        elif entry["kind"] == "verdict" and not self.final:
            self.final = entry["verdict"]
            self._record.save_verdict(self.final, False)  # `on_exit` may power the node off.

    def _done(self) -> bool:
        waiting = [node.name for node in self._record.spec.machines if node.name not in self.ended]
        if not waiting or not self._wait:
            return all(name in self.down for name in waiting)
        if not (verdict := self.verdict):
            return False
        # Our own link may have just come back, so each node gets one more try from now.
        self._concluded = self._concluded or time.monotonic()
        return all(
            (name in verdict["unconfirmed"] and self._is_silent(name))
            or (name in self.down and self.down[name].since > self._concluded)
            for name in waiting
        )

    def _is_silent(self, node: str) -> bool:
        """A node that the head cannot hear may still have lines for us, and ranks to stop."""
        last = agent.last_data_at if (agent := self._agents.get(node)) else None
        overdue = time.monotonic() - last > 2.5 * HEARTBEAT if last else node in self.down
        return overdue and self._queue.empty()

    def _keep_fetching(self, node: Node) -> None:
        pause = 0.0
        while not self._closed.wait(pause):
            began = time.monotonic()
            try:
                self._put(node, self._fetch(node))
                return
            except Error as error:
                if self._closed.is_set():  # We broke the call off, and the connection is sound.
                    return
                if isinstance(error, LinkLost):
                    self._cluster.disconnect(node)
                if agent := self._agents.pop(node.name, None):
                    self._cluster.dismiss(agent)
                self._put(node, _Down(error, began))
                if not self._wait:
                    return
                pause = 0.2 if agent else min(2 * pause + 0.2, LONGEST_PAUSE)
            except BaseException as bug:
                self._put(node, bug)
                return

    def _fetch(self, node: Node) -> Status:
        name, record = node.name, self._record
        agent = self._agents[name] = self._agents.get(name) or self._cluster.agent(node)
        call = agent.begin(follow, record.key(name), record.id, self._offsets[name], self._wait)
        skew = float("inf")
        for head, data in call:
            if self._closed.is_set():  # While we were connecting.
                self._cluster.dismiss(agent)
            skew = min(skew, time.time() - head["clock"])  # The quickest delivery tells the most.
            skipped = head["offset"] - self._offsets[name]
            end = self._offsets[name] = head["offset"] + len(data)
            self._put(node, Batch(name, Decoder().feed(data), end, skew, skipped))
        return call.result()

    def _put(self, node: Node, item: object) -> None:
        while not self._closed.is_set():
            with suppress(queue.Full):
                self._queue.put((node.name, item), timeout=0.2)
                return
