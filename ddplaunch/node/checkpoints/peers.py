"""Calling the checkpoint service of other nodes."""

from __future__ import annotations

import json
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any, Callable, Collection, Iterable, Iterator, Mapping, NamedTuple, TypeVar

from ..core.plan import Job
from ..files import transfer

T = TypeVar("T")
DIAL_TIMEOUT = 10.0
LONGEST_CALL = 6 * 3600.0  # A call to a node that falls silent is broken off much sooner.
SPARE_PATIENCE = 20.0  # For a question that the run can do without, to a node with a stalled disk.


class Trouble(Exception):
    """Why the checkpoints cannot be copied now, in words for the user."""


class Silent(Trouble):
    """The head does not hear a node that is needed."""


class Reach(NamedTuple):
    """The nodes that the head hears."""

    staying: list[int]
    leaving: list[int]  # They are shutting down, but may hold the only copy of the last save.

    @property
    def all(self) -> list[int]:
        return self.staying + self.leaving


class Peers:
    """One call to a node at a time."""

    def __init__(self, job: Job, credentials: str, members: Collection[int] = ()) -> None:
        self._members = members
        self._job = job
        self._credentials = credentials
        self._connections: dict[int, transfer.Connection] = {}
        self._allowed: Collection[int] = range(len(job["peers"]))
        self._relied_on: Collection[int] = ()

    def name(self, index: int) -> str:
        return self._job["peers"][index]["name"]

    def allow_only(self, nodes: Collection[int]) -> None:
        """Any thread may call this. It breaks off the calls to other nodes."""
        self._allowed = nodes
        for index, connection in list(self._connections.items()):
            if self._silent(index):
                connection.interrupt()

    @contextmanager
    def relying_on(self, nodes: Collection[int]) -> Iterator[None]:
        """Meanwhile all calls are broken off if one of these falls silent."""
        self._relied_on = nodes
        try:
            yield
        finally:
            self._relied_on = ()

    def close(self) -> None:
        for index in list(self._connections):
            self.hang_up(index)

    def hang_up(self, index: int) -> None:
        if connection := self._connections.pop(index, None):
            connection.close()

    def send(
        self, index: int, method: str, *arguments: object, timeout: float
    ) -> transfer.Connection:
        if index not in self._connections and not self._silent(index):
            peer = self._job["peers"][index]
            offer = transfer.Offer(
                addresses=[peer["address"]], port=peer["copy_port"], id=str(index)
            )
            self._connections[index] = transfer.dial(self._credentials, offer, DIAL_TIMEOUT)
        if self._silent(index):
            raise ConnectionError("It is silent")
        self._connections[index].set_timeout(timeout)
        self._connections[index].send(json.dumps([method, arguments]).encode())
        return self._connections[index]

    def call(
        self, index: int, method: str, *arguments: object, timeout: float = LONGEST_CALL
    ) -> Any:
        try:
            result, error = json.loads(
                self.send(index, method, *arguments, timeout=timeout).receive()
            )
        except OSError as failure:
            self.hang_up(index)
            if silent := self._silent(index):
                raise Silent(f"{self.name(silent[0])} is silent") from failure
            raise Trouble(f"{self.name(index)} cannot be reached ({failure})") from failure
        if error:
            raise Trouble(f"on {self.name(index)}: {error}")
        return result

    def call_each(self, method: str, arguments: Mapping[int, Iterable[object]]) -> dict[int, Any]:
        return at_once(lambda index: self.call(index, method, *arguments[index]), arguments)

    def call_any(self, nodes: Iterable[int], method: str, *arguments: object) -> dict[int, Any]:
        """The answers of those that give one."""

        def attempt(index: int) -> Any:
            timeout = LONGEST_CALL if index in self._members else SPARE_PATIENCE
            try:
                return self.call(index, method, *arguments, timeout=timeout)
            except Trouble as trouble:
                return trouble

        answers = at_once(attempt, nodes).items()
        return {index: answer for index, answer in answers if not isinstance(answer, Trouble)}

    def _silent(self, index: int) -> list[int]:
        """Among the nodes that a call to this one needs."""
        return [node for node in (*self._relied_on, index) if node not in self._allowed]


def at_once(work: Callable[[int], T], nodes: Iterable[int]) -> dict[int, T]:
    """Waits for all of them, and then raises the first one's error."""
    nodes = list(nodes)
    with ThreadPoolExecutor(len(nodes) or 1) as pool:
        futures = {index: pool.submit(work, index) for index in nodes}
    return {index: future.result() for index, future in futures.items()}


def in_background(work: Callable[..., None], *arguments: object) -> threading.Thread:
    """At a low priority, which the threads that it starts inherit, to leave the job its CPU."""

    def run() -> None:
        with suppress(PermissionError):  # It is lower already.
            os.setpriority(os.PRIO_PROCESS, threading.get_native_id(), 10)
        work(*arguments)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    return thread
