"""Moves output from the job's pipes to the spool, on a thread of its own."""

from __future__ import annotations

import fcntl
import json
import os
import select
import socket
import struct
import threading
import time
from contextlib import suppress
from typing import Any, Iterator

from ..state.spool import Spool

TAIL = 16 << 10
PIPE_SIZE = 256 << 10
F_SETPIPE_SZ = 1031
PAUSE = 0.01  # Unbuffered workers write a line at a time. Let some gather.
_DESCRIPTOR = struct.Struct("i")


class Source:
    """A rank, torchrun or `on_exit`."""

    def __init__(self, name: str, attempt: int) -> None:
        self.name = name
        self.attempt = attempt
        self.tail = b""
        self.last_output_at = time.monotonic()


class OutputPump:
    """A copy of each pipe waits unread in `vault`, a pair of sockets that the guard holds too.

    So when a supervisor is killed, its successor still gets what the ranks wrote last.
    """

    def __init__(self, spool: Spool, vault: tuple[socket.socket, socket.socket]) -> None:
        self._spool = spool
        self._vault = vault
        self._pipes: dict[int, tuple[Source, str]] = {}
        self._ready = select.epoll()
        self._lock = threading.Lock()
        for reader, (name, attempt, stream) in self._empty_vault():
            self._watch(reader, Source(name, attempt), stream)
        self.flush()
        threading.Thread(target=self._run, daemon=True).start()

    def pipe(self, source: Source, stream: str) -> int:
        """The writing end, which the caller closes."""
        reader, writer = os.pipe()
        os.set_blocking(reader, False)
        with suppress(OSError):
            fcntl.fcntl(reader, F_SETPIPE_SZ, PIPE_SIZE)
        with suppress(OSError):
            label = json.dumps([source.name, source.attempt, stream]).encode()
            copy = socket.SOL_SOCKET, socket.SCM_RIGHTS, _DESCRIPTOR.pack(reader)
            self._vault[0].sendmsg([label], [copy], socket.MSG_DONTWAIT)
        self._watch(reader, source, stream)
        return writer

    def begin_attempt(self) -> None:
        self.flush()
        for reader, _ in self._empty_vault():
            os.close(reader)

    def flush(self, source: Source | None = None) -> None:
        """Take in what has been written so far, and the end of each stream that has one."""
        with self._lock:
            for reader, (owner, _) in list(self._pipes.items()):
                if source in (None, owner) and self._read(reader):
                    self._read(reader)

    def _watch(self, reader: int, source: Source, stream: str) -> None:
        with self._lock:
            self._pipes[reader] = source, stream
            self._ready.register(reader, select.EPOLLIN)

    def _empty_vault(self) -> Iterator[tuple[int, Any]]:
        with suppress(BlockingIOError):
            while True:
                label, copies, *_ = self._vault[1].recvmsg(256, 64, socket.MSG_DONTWAIT)
                yield _DESCRIPTOR.unpack(copies[0][2])[0], json.loads(label)

    def _run(self) -> None:
        while True:
            ready = sorted(self._ready.poll())
            with self._lock:
                most = max((self._read(fd) for fd, _ in ready if fd in self._pipes), default=0)
            # Even a busy pump lets go of the lock for a moment, or `flush` would starve.
            time.sleep(PAUSE if most < PIPE_SIZE // 8 else 0.0001)

    def _read(self, reader: int) -> int:
        source, stream = self._pipes[reader]
        try:
            data = os.read(reader, PIPE_SIZE)
        except BlockingIOError:
            return 0
        self._spool.append(
            {"source": source.name, "stream": stream, "attempt": source.attempt}, data
        )
        if data:
            source.tail = (source.tail + data[-TAIL:])[-TAIL:]
            source.last_output_at = time.monotonic()
        else:
            self._ready.unregister(reader)
            os.close(reader)
            del self._pipes[reader]
        return len(data)
