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
        self.buffer = WriteBuffer(self._take_turns)
        self.turns: deque[Stream] = deque()  # Those that wait for the buffer to empty.
        self._loop = asyncio.get_running_loop()
        self.broken: asyncio.Future[None] = self._loop.create_future()
        self._source = source
        self._on_open = on_open
        self._numbers = itertools.count(1)
        self._pong = asyncio.Event()
        self._header = b""
        self._receiver = 0
        self._expected = 0
        self.buffer.attach(sink)
        os.set_blocking(source, False)
        self._loop.add_reader(source, self._read)

    def open(self, port: int, caller: socket.socket) -> None:
        stream = Stream(self, next(self._numbers), port)
        self.send(_OPEN, stream.number, port)
        stream.attach(caller)

    def send(self, kind: int, stream: int, number: int = 0) -> None:
        self.buffer.write(_FRAME.pack(kind, stream, number))

    async def time_to_carry(self, chunks: int) -> float:
        """The seconds until the other end has got that much filler, and has said so."""
        filler, began = _FRAME.pack(_DATA, 0, CHUNK) + bytes(CHUNK), time.monotonic()
        for _ in range(chunks):
            self.buffer.write(filler)
        self._pong.clear()
        self.send(_PING, 0)
        await self._pong.wait()
        return time.monotonic() - began

    def close(self) -> None:
        for stream in list(self.streams.values()):
            stream.close()

    def _take_turns(self, _: int) -> None:
        while self.turns and not self.buffer.backlog:
            self.turns.popleft().resume()

    def _read(self) -> None:
        size = _read_into(self._source, _incoming)
        if size == 0:
            self._loop.remove_reader(self._source)
            self.buffer.detach()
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
                    self._take_frame(*_FRAME.unpack(header))

    def _take_frame(self, kind: int, stream: int, number: int) -> None:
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
        self._buffer = WriteBuffer(self._delivered)
        self._credit = WINDOW
        self._uncredited = 0
        self._done_sending = False  # This end sends no more.
        tunnel.streams[number] = self

    @property
    def is_open(self) -> bool:
        return self.number in self._tunnel.streams

    def attach(self, connection: socket.socket) -> None:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._socket = connection
        self._buffer.attach(connection.fileno())
        self._listen()

    def deliver(self, data: memoryview) -> None:
        self._delivered(self._buffer.write(data))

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
            self._done_sending = True
            self._pause()
        self._close_if_done()

    def refuse(self) -> None:
        self._tunnel.send(_GONE, self.number)
        self.close()

    def close(self) -> None:
        self.ended = self._done_sending = True
        self._tunnel.streams.pop(self.number, None)
        self._pause()
        self._buffer.detach()
        if self._socket:
            self._socket.close()
            self._socket = None

    def _listen(self) -> bool:
        if not self._socket or self._done_sending or not self._credit:
            return False
        self._loop.add_reader(self._socket.fileno(), self._read)
        return True

    def _pause(self) -> None:
        if self._socket:
            self._loop.remove_reader(self._socket.fileno())

    def _read(self) -> None:
        assert self._socket
        tunnel = self._tunnel
        if tunnel.buffer.backlog:
            self._pause()
            tunnel.turns.append(self)
            return
        size = _read_into(self._socket.fileno(), _outgoing[_FRAME.size :][: self._credit])
        if size:
            _FRAME.pack_into(_outgoing, 0, _DATA, self.number, size)
            tunnel.buffer.write(_outgoing[: _FRAME.size + size])
            self._credit -= size
            if not self._credit:
                self._pause()
        elif size == 0:
            self._done_sending = True
            self._pause()
            tunnel.send(_END, self.number)
            self._close_if_done()

    def _delivered(self, size: int) -> None:
        self._uncredited += size
        if self._uncredited >= WINDOW // 4:
            self._tunnel.send(_CREDIT, self.number, self._uncredited)
            self._uncredited = 0
        self._close_if_done()

    def _close_if_done(self) -> None:
        if self._done_sending and self._buffer.broken:
            self.refuse()
        elif self.ended and self._socket and not self._buffer.backlog:
            if self._done_sending:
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
