"""The open connections to a spec's nodes, and doing one thing on all of them at once."""

from __future__ import annotations

import queue
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, TypeVar

from ddplaunch.errors import ClusterError, Error, Problem, problems_in
from ddplaunch.events import Listener, Notice, Step, ignore
from ddplaunch.remote.agent import Agent, LinkLost
from ddplaunch.remote.local import LocalConnection
from ddplaunch.remote.transport import Connection, SessionRefused
from ddplaunch.spec.resolved import Node

if TYPE_CHECKING:
    from ddplaunch.remote.ssh.dialer import Dialer

T = TypeVar("T")
R = TypeVar("R")
Ask = Callable[[str], str]


def as_they_end(
    work: Callable[[T], R], items: Iterable[T], enough: Callable[[], bool] = bool
) -> Iterator[tuple[int, R | Error]]:
    """Run `work` on all items at once. Yields each one's index, with its result or its error.

    Once `enough()` is true, those that have not ended are no longer waited for.
    """
    ended: queue.SimpleQueue[tuple[int, R | BaseException]] = queue.SimpleQueue()

    def run(index: int, item: T) -> None:
        try:
            ended.put((index, work(item)))
        except BaseException as error:
            ended.put((index, error))

    # Daemons, so that Ctrl-C need not wait for a slow node.
    threads = [threading.Thread(target=run, args=pair, daemon=True) for pair in enumerate(items)]
    for thread in threads:
        thread.start()
    waiting = len(threads)
    while waiting:
        try:
            index, result = ended.get(timeout=0.1)
        except queue.Empty:
            if enough():
                return
            continue
        if isinstance(result, BaseException) and not isinstance(result, Error):
            raise result
        waiting -= 1
        yield index, result


def attempt_each(work: Callable[[T], R], items: Iterable[T]) -> list[R | Error]:
    """In the order of the items. An item's error takes the place of its result."""
    results = dict(as_they_end(work, items))
    return [results[index] for index in range(len(results))]


def each(work: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Run `work` on all items at once, and raise every item's problems together."""
    results = attempt_each(work, items)
    if errors := [result for result in results if isinstance(result, Error)]:
        raise ClusterError(*problems_in(errors))
    return [result for result in results if not isinstance(result, Error)]


class Cluster:
    """Connects to a node when it is first needed, and again after the connection breaks."""

    def __init__(self, listener: Listener = ignore, ask: Ask | None = None) -> None:
        self.listener = listener
        self._ask = ask
        self._dialer: Dialer | None = None
        self._connections: defaultdict[str, list[Connection]] = defaultdict(list)
        self._node_locks: dict[str, threading.Lock] = {}
        self._failures: dict[str, tuple[float, ClusterError]] = {}
        self._agents: set[Agent] = set()
        self._lock = threading.Lock()
        self._closed = False

    def agent(self, node: Node, secrets: dict[str, str] | None = None) -> Agent:
        """A new agent on `node`, outside any `image`. It lasts until dismissed, or we close."""
        with self._node_locks.setdefault(node.name, threading.Lock()):
            # sshd's `MaxSessions` limits the agents on one connection. More take another.
            for connection in self._connections[node.name][:]:
                with suppress(SessionRefused):
                    return self._start_agent(node, connection, secrets or {})
            connection = self._connect_unless_just_failed(node)
            self._connections[node.name].append(connection)
            try:
                return self._start_agent(node, connection, secrets or {})
            except SessionRefused:
                self._drop(node, connection)
                what = "The login works, but its sshd runs no command."
                raise ClusterError(Problem(node.name, what, "Raise `MaxSessions` there.")) from None

    def agents(self, nodes: Iterable[Node], secrets: dict[str, str] | None = None) -> list[Agent]:
        """An agent where the job runs on each node, or an error that names all that fail."""
        agents = each(lambda node: self.agent(node, secrets), nodes)
        self.enter_images(agents)
        return agents

    def enter_images(self, agents: Iterable[Agent]) -> None:
        """Move each agent whose node has an `image` into a new container of it."""
        if moving := [agent for agent in agents if agent.node.image]:
            from ddplaunch.remote import images

            found = zip(moving, each(images.find, moving), strict=True)
            contents = each(lambda pair: images.enter(*pair, self.listener), found)
            for warning in images.differences(moving, contents):
                self.listener(warning)

    def visit(self, node: Node, work: Callable[[Agent], R]) -> R:
        """Do `work` with an agent of its own, outside any `image`."""
        agent = self.agent(node)
        try:
            return work(agent)
        except LinkLost:
            self._drop(node, agent.connection)
            raise
        finally:
            self.dismiss(agent)

    def dismiss(self, agent: Agent) -> None:
        self._agents.discard(agent)
        agent.close()

    def disconnect(self, node: Node) -> None:
        for connection in self._connections.pop(node.name, ()):
            connection.close()

    def close(self) -> None:
        self._closed = True
        for agent in list(self._agents):
            self.dismiss(agent)
        while self._connections:
            for connection in self._connections.popitem()[1]:
                connection.close()
        if self._dialer:
            self._dialer.close()

    def __enter__(self) -> Cluster:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _start_agent(self, node: Node, connection: Connection, secrets: dict[str, str]) -> Agent:
        if secrets and (distrust := connection.distrust):
            what = f"{distrust.what} The values of `pass_env` are not sent to it."
            raise ClusterError(Problem(node.name, what, distrust.fix))
        try:
            if self._closed:
                raise ClusterError(Problem(node.name, "The connection was closed."))
            agent = Agent(node, connection, secrets)
        except ClusterError:
            self._drop(node, connection)
            raise
        self._agents.add(agent)
        return agent

    def _drop(self, node: Node, connection: Connection) -> None:
        with suppress(ValueError):  # Another thread was first.
            self._connections[node.name].remove(connection)
        connection.close()

    def _connect_unless_just_failed(self, node: Node) -> Connection:
        # A command that asks two questions should not wait twice for a dead node.
        when, error = self._failures.get(node.name, (0.0, None))
        if error and time.monotonic() - when < 1:
            raise error
        try:
            return self._connect(node)
        except ClusterError as failure:
            self._failures[node.name] = time.monotonic(), failure
            raise

    def _connect(self, node: Node) -> Connection:
        self.listener(Step(node.name, "connecting"))
        if node.local:
            if sys.platform != "linux":
                what = "Nodes must run Linux, and this machine does not."
                raise ClusterError(Problem(node.name, what, "List SSH hosts in place of `local`."))
            return LocalConnection()
        with self._lock:
            if not self._dialer:
                # Slow to import, and `local` can do without.
                from ddplaunch.remote.ssh.dialer import Dialer

                self._dialer = Dialer(self._ask, lambda text: self.listener(Notice(text)))
        return self._dialer.connect(node)
