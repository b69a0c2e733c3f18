"""The socket on which an attempt's shims and hooks call. See `in_job/`.

A caller sends the token, a word and its local rank on one line, then the word's text, and then
shuts its side.
"""

from __future__ import annotations

import asyncio
import hmac
import os
import socket
from contextlib import suppress
from typing import Callable, NamedTuple

from ...system import sockets

LONGEST = 8 << 20  # More than a process's variables can take.
_WAITING = ("shim", "launch")  # These callers exit when their connection ends.


class Call(NamedTuple):
    word: str
    local_rank: int
    text: bytes
    pid: int
    descriptors: list[int]  # The receiver's to close.
    connection: socket.socket  # Still open only for the words in `_WAITING`.


class JobSocket:
    def __init__(self, token: str, deliver: Callable[[Call], None]) -> None:
        self._token = token
        self._deliver = deliver
        self._loop = asyncio.get_running_loop()
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind("")  # The kernel picks a free name in the abstract namespace.
        self._listener.listen(4096)
        self._listener.setblocking(False)
        self._calls: dict[socket.socket, tuple[bytearray, list[int]]] = {}
        self._waiting: list[socket.socket] = []
        self.ticket = f"{self._listener.getsockname()[1:].decode()} {token}"
        self._loop.add_reader(self._listener, self.catch_up)

    def catch_up(self) -> None:
        """Deliver every call that is complete, in the order in which they were made."""
        with suppress(OSError):
            while True:
                connection = self._listener.accept()[0]
                self._calls[connection] = bytearray(), []
                self._loop.add_reader(connection, self.catch_up)
        for connection in list(self._calls):
            with suppress(BlockingIOError):
                self._read(connection)

    def close(self) -> None:
        for connection in (self._listener, *self._calls):
            self._loop.remove_reader(connection)
        for connection in (self._listener, *self._calls, *self._waiting):
            connection.close()

    def _read(self, connection: socket.socket) -> None:
        data, descriptors = self._calls[connection]
        with suppress(ConnectionError):
            while len(data) < LONGEST:
                more, sent = sockets.receive_descriptors(connection, 1 << 16)
                data += more
                descriptors += sent
                if not more:
                    break
        del self._calls[connection]
        self._loop.remove_reader(connection)
        line, _, text = bytes(data).partition(b"\n")
        token, _, rest = line.partition(b" ")
        pid = sockets.caller(connection)[0]
        if not hmac.compare_digest(token, self._token.encode()):
            for descriptor in descriptors:
                os.close(descriptor)
            connection.close()
            return
        word, local_rank = rest.decode().split()
        if word in _WAITING:
            self._waiting.append(connection)
        else:
            connection.close()
        self._deliver(Call(word, int(local_rank), text, pid, descriptors, connection))
