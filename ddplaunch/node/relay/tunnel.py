"""Many TCP connections in one byte stream. Only the end that dialled opens them.

Each has a window of its own, so a rank that does not read holds up no other.
"""

from __future__ import annotations

import asyncio
import itertools
import os
import socket
import struct
import time
from collections import deque
from contextlib import suppress
from typing import Callable

from .write_buffer import WriteBuffer

CHUNK = 1 << 18
WINDOW = 1 << 22  # Twice OpenSSH's own, so that ours is never the limit.

_FRAME = struct.Struct("!BII")  # A kind, a stream, and a number.
_OPEN = 0  # The number is the port.
_DATA = 1  # That many bytes follow.
_CREDIT = 2  # That many more may be sent.
_END = 3  # No more data will come.
_GONE = 4  # Nor will any be taken.
_PING = 5
_PONG = 6

_incoming = memoryview(bytearray(CHUNK))
_outgoing = memoryview(bytearray(_FRAME.size + CHUNK))


class Tunnel:
    def __init__(self, source: int, sink: int, on_open: Callable[[Stream], None]) -> None:
        self.streams: dict[int, Stream] = {}
        self.outlet = WriteBuffer(self._take_turns)
        self.turns: deque[Stream] = deque()  # Those that wait for the outlet to empty.
        self._loop = asyncio.get_running_loop()
        self.broken: asyncio.Future[None] = self._loop.create_future()
        self._source = source
        self._on_open = on_open
        self._numbers = itertools.count(1)
        self._pong = asyncio.Event()
        self._header = b""
        self._receiver = 0
        self._expected = 0
        self.outlet.attach(sink)
        os.set_blocking(source, False)
        self._loop.add_reader(source, self._read)

    def open(self, port: int, caller: socket.socket) -> None:
        stream = Stream(self, next(self._numbers), port)
        self.send(_OPEN, stream.number, port)
        stream.attach(caller)

    def send(self, kind: int, stream: int, number: int = 0) -> None:
        self.outlet.write(_FRAME.pack(kind, stream, number))

    async def time_to_carry(self, chunks: int) -> float:
        """The seconds until the other end has got that much filler, and has said so."""
        filler, began = _FRAME.pack(_DATA, 0, CHUNK) + bytes(CHUNK), time.monotonic()
        for _ in range(chunks):
            self.outlet.write(filler)
        self._pong.clear()
        self.send(_PING, 0)
        await self._pong.wait()
        return time.monotonic() - began

    def close(self) -> None:
        for stream in list(self.streams.values()):
            stream.close()

    def _take_turns(self, _: int) -> None:
        while self.turns and not self.outlet.backlog:
            self.turns.popleft().resume()

    def _read(self) -> None:
        size = _read_into(self._source, _incoming)
        if size == 0:
            self._loop.remove_reader(self._source)
            self.outlet.detach()
            self.broken.set_result(None)
        data = _incoming[: size or 0]
        while data:
            piece = data[: self._expected or _FRAME.size - len(self._header)]
            data = data[len(piece) :]
            if self._expected:
                self._expected -= len(piece)
                if stream := self.streams.get(self._receiver):
                    stream.deliver(piece)
            else:
                self._header += piece
                if len(self._header) == _FRAME.size:
                    header, self._header = self._header, b""
                    self._obey(*_FRAME.unpack(header))

    def _obey(self, kind: int, stream: int, number: int) -> None:
        if kind == _DATA:
            self._receiver, self._expected = stream, number
        elif kind == _OPEN:
            self._on_open(Stream(self, stream, number))
        elif kind == _PING:
            self.send(_PONG, 0)
        elif kind == _PONG:
            self._pong.set()
        elif found := self.streams.get(stream):
            if kind == _CREDIT:
                found.allow(number)
            else:
                found.end(gone=kind == _GONE)


class Stream:
    """One end of one connection."""

    def __init__(self, tunnel: Tunnel, number: int, port: int) -> None:
        self.number = number
        self.port = port
        self.opened = time.monotonic()
        self.ended = False  # The other end sends no more.
        self._tunnel = tunnel
        self._loop = asyncio.get_running_loop()
        self._socket: socket.socket | None = None
        self._outlet = WriteBuffer(self._delivered)
        self._credit = WINDOW
        self._owed = 0
        self._spent = False  # This end sends no more.
        tunnel.streams[number] = self

    @property
    def is_open(self) -> bool:
        return self.number in self._tunnel.streams

    def attach(self, connection: socket.socket) -> None:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._socket = connection
        self._outlet.attach(connection.fileno())
        self._listen()

    def deliver(self, data: memoryview) -> None:
        self._delivered(self._outlet.write(data))

    def allow(self, more: int) -> None:
        self._credit += more
        if self._credit == more:
            self._listen()

    def resume(self) -> None:
        if self._listen():
            self._read()

    def end(self, gone: bool) -> None:
        self.ended = True
        if gone:
            self._spent = True
            self._pause()
        self._settle()

    def refuse(self) -> None:
        self._tunnel.send(_GONE, self.number)
        self.close()

    def close(self) -> None:
        self.ended = self._spent = True
        self._tunnel.streams.pop(self.number, None)
        self._pause()
        self._outlet.detach()
        if self._socket:
            self._socket.close()
            self._socket = None

    def _listen(self) -> bool:
        if not self._socket or self._spent or not self._credit:
            return False
        self._loop.add_reader(self._socket.fileno(), self._read)
        return True

    def _pause(self) -> None:
        if self._socket:
            self._loop.remove_reader(self._socket.fileno())

    def _read(self) -> None:
        assert self._socket
        tunnel = self._tunnel
        if tunnel.outlet.backlog:
            self._pause()
            tunnel.turns.append(self)
            return
        size = _read_into(self._socket.fileno(), _outgoing[_FRAME.size :][: self._credit])
        if size:
            _FRAME.pack_into(_outgoing, 0, _DATA, self.number, size)
            tunnel.outlet.write(_outgoing[: _FRAME.size + size])
            self._credit -= size
            if not self._credit:
                self._pause()
        elif size == 0:
            self._spent = True
            self._pause()
            tunnel.send(_END, self.number)
            self._settle()

    def _delivered(self, size: int) -> None:
        self._owed += size
        if self._owed >= WINDOW // 4:
            self._tunnel.send(_CREDIT, self.number, self._owed)
            self._owed = 0
        self._settle()

    def _settle(self) -> None:
        if self._spent and self._outlet.broken:
            self.refuse()
        elif self.ended and self._socket and not self._outlet.backlog:
            if self._spent:
                self.close()
            else:
                with suppress(OSError):
                    self._socket.shutdown(socket.SHUT_WR)


def _read_into(descriptor: int, buffer: memoryview) -> int | None:
    """None if there is nothing yet, and 0 at the end, however that came."""
    try:
        return os.readv(descriptor, [buffer])
    except BlockingIOError:
        return None
    except OSError:
        return 0
