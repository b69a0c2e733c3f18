"""Measures every node's load again and again, and yields the latest readings."""

from __future__ import annotations

import threading
import time
from collections.abc import Generator
from functools import partial

from ddplaunch.errors import ClusterError, Error, Problem
from ddplaunch.node.runs import load
from ddplaunch.remote.agent import Agent
from ddplaunch.remote.cluster import Cluster
from ddplaunch.run.record.folder import Record
from ddplaunch.spec.resolved import Node

FIRST_WINDOW = 0.3  # Short, so that the first picture comes soon.
STALE_AFTER = load.GPU_TIMEOUT + 2  # Seconds beyond the interval. Older readings are not shown.
RECONNECT_AFTER = 2.0


def watch(
    cluster: Cluster, record: Record, interval: float
) -> Generator[dict[str, load.Reading | Error], None, None]:
    """Yields every `interval` seconds, whatever the nodes do."""
    machines = record.spec.machines
    latest: dict[str, tuple[float, load.Reading | Error]] = {}
    bugs: list[Exception] = []
    all_answered, closed = threading.Event(), threading.Event()

    def store(node: Node, answer: load.Reading | Error) -> None:
        latest[node.name] = time.monotonic(), answer
        if len(latest) == len(machines):
            all_answered.set()

    def measure(node: Node, agent: Agent) -> None:
        seconds = FIRST_WINDOW
        while not closed.is_set():
            store(node, agent.call(load.measure, record.key(node.name), record.id, seconds))
            seconds = interval

    def keep_measuring(node: Node) -> None:
        while not closed.is_set():
            try:
                cluster.visit(node, partial(measure, node))
            except Error as error:
                store(node, error)
            except Exception as bug:
                bugs.append(bug)
            closed.wait(RECONNECT_AFTER)

    def current(name: str) -> load.Reading | Error:
        if name not in latest:
            return ClusterError(Problem(name, "No answer yet."))
        answered_at, answer = latest[name]
        age = time.monotonic() - answered_at
        if age > interval + STALE_AFTER and not isinstance(answer, Error):
            return ClusterError(Problem(name, f"No answer for {age:.0f} s."))
        return answer

    for node in machines:
        threading.Thread(target=keep_measuring, args=(node,), daemon=True).start()
    try:
        all_answered.wait(STALE_AFTER)
        while not bugs:
            yield {node.name: current(node.name) for node in machines}
            time.sleep(interval)
        raise bugs[0]
    finally:
        closed.set()
