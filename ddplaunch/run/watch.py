"""Keeps one agent on every node measuring its load, and hands out the latest that each has said."""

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
LATE = load.GPU_PATIENCE + 2  # Beyond the interval. An older reading would pass for the present.
REDIAL = 2.0


def watch(
    cluster: Cluster, record: Record, interval: float
) -> Generator[dict[str, load.Reading | Error], None, None]:
    """Yields every `interval` seconds, whatever the nodes do."""
    machines = record.spec.machines
    latest: dict[str, tuple[float, load.Reading | Error]] = {}
    bugs: list[Exception] = []
    all_heard, closed = threading.Event(), threading.Event()

    def hear(node: Node, answer: load.Reading | Error) -> None:
        latest[node.name] = time.monotonic(), answer
        if len(latest) == len(machines):
            all_heard.set()

    def measure(node: Node, agent: Agent) -> None:
        seconds = FIRST_WINDOW
        while not closed.is_set():
            hear(node, agent.call(load.measure, record.key(node.name), record.id, seconds))
            seconds = interval

    def keep_measuring(node: Node) -> None:
        while not closed.is_set():
            try:
                cluster.visit(node, partial(measure, node))
            except Error as error:
                hear(node, error)
            except Exception as bug:
                bugs.append(bug)
            closed.wait(REDIAL)

    def present(name: str) -> load.Reading | Error:
        if name not in latest:
            return ClusterError(Problem(name, "No answer yet."))
        heard, answer = latest[name]
        age = time.monotonic() - heard
        if age > interval + LATE and not isinstance(answer, Error):
            return ClusterError(Problem(name, f"No answer for {age:.0f} s."))
        return answer

    for node in machines:
        threading.Thread(target=keep_measuring, args=(node,), daemon=True).start()
    try:
        all_heard.wait(LATE)
        while not bugs:
            yield {node.name: present(node.name) for node in machines}
            time.sleep(interval)
        raise bugs[0]
    finally:
        closed.set()
