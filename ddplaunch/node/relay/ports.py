"""Sharing out the port numbers, so that a number alone tells on which node a rank listens.

Asked for any free port, Linux tries every second port of its range first, and keeps the rest for
outgoing connections. These first choices are shared out among the nodes, and each relay listens on
all but its own share. So the job can only get ports on which the other nodes already listen.
"""

from __future__ import annotations

import select
import socket
from contextlib import suppress
from typing import Iterator, Sequence, TypedDict

LOOPBACK = "127.0.0.1"


class Holding(TypedDict):
    """The ports on which one relay could listen."""

    low: int
    high: int
    busy: list[int]
    fixed: list[int]  # Held besides the range.


def kernel_range() -> tuple[int, int]:
    with open("/proc/sys/net/ipv4/ip_local_port_range") as file:
        low, high = map(int, file.read().split())
    return low, high


def first_choices(low: int, high: int) -> range:
    return range(low + 1, high + 1, 2)


def deal(holdings: Sequence[Holding]) -> dict[int, int]:
    """Each port's node. All the other nodes must hold it, so some ports go to nobody."""
    held = [{*first_choices(h["low"], h["high"]), *h["fixed"]} - {*h["busy"]} for h in holdings]
    owners = {}
    for port in set.union(*held):
        lacking = [node for node, ports in enumerate(held) if port not in ports]
        if len(lacking) <= 1:
            owners[port] = lacking[0] if lacking else port // 2 % len(held)
    return owners


class Mirrors:
    """This node's listeners for the other nodes' ports."""

    def __init__(self, is_head: bool, rendezvous: int | None) -> None:
        self.arrivals = select.epoll()
        self.owners: dict[int, int] = {}
        self._sockets: dict[int, socket.socket] = {}
        low, high = kernel_range()
        fixed = [rendezvous] if rendezvous else []
        self._missing = {*first_choices(low, high), *fixed} - {*(fixed if is_head else ())}
        busy = self.hold() + (fixed if is_head else [])
        self.holding: Holding = {"low": low, "high": high, "busy": busy, "fixed": fixed}

    def hold(self) -> list[int]:
        """Listen wherever we should and do not yet. Returns the ports that are still in use."""
        for port in list(self._missing):
            with suppress(OSError):
                mirror = socket.create_server((LOOPBACK, port), backlog=4096)
                mirror.setblocking(False)
                self._sockets[mirror.fileno()] = mirror
                self.arrivals.register(mirror, select.EPOLLIN)
                self._missing.remove(port)
        return sorted(self._missing)

    def release(self, owners: dict[int, int], me: int) -> None:
        self.owners = owners
        self._missing = {port for port in self._missing if owners.get(port) != me}
        for descriptor, mirror in list(self._sockets.items()):
            if owners.get(mirror.getsockname()[1]) == me:
                self._sockets.pop(descriptor).close()

    def next_owner(self) -> int | None:
        """Whose port the kernel would give to a listener now."""
        with socket.create_server((LOOPBACK, 0)) as trial:
            return self.owners.get(trial.getsockname()[1])

    def accept(self) -> Iterator[tuple[socket.socket, int]]:
        """The callers that are waiting, each with the port that it dialled."""
        for descriptor, _ in self.arrivals.poll(0):
            with suppress(BlockingIOError, ConnectionError):
                caller = self._sockets[descriptor].accept()[0]
                yield caller, caller.getsockname()[1]
