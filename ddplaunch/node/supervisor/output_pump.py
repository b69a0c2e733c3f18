"""Moves output from the job's pipes to the recorder, on a thread of its own."""

from __future__ import annotations

import json
import os
import select
import socket
import threading
import time
from contextlib import suppress
from typing import Callable

from ..core.entries import OutputEntry
from ..state.recorder import Recorder
from ..system import pipes, sockets

TAIL = 16 << 10
PIPE_SIZE = 256 << 10
PAUSE = 0.01  # Unbuffered workers write a line at a time. Let some gather.


class Source:
    """A rank, torchrun, `launch` or `on_exit`."""

    def __init__(self, name: str, attempt: int) -> None:
        self.name = name
        self.attempt = attempt
        self.tail = b""
        self.last_output_at = time.monotonic()
        self.watch: Callable[[bytes], None] = lambda data: None
        # It is called on the pump's thread.
        self.edit: Callable[[str, bytes], bytes] = lambda stream, data: data


class OutputPump:
    """The guard gets a copy of each pipe, so a successor can read what the ranks wrote last."""

    def __init__(
        self, recorder: Recorder, guard: socket.socket, inherited: dict[int, bytes]
    ) -> None:
        self._recorder = recorder
        self._guard = guard
        self._pipes: dict[int, tuple[Source, str]] = {}
        self._ready = select.epoll()
        self._lock = threading.Lock()
        for reader, label in inherited.items():
            name, attempt, stream = json.loads(label)
            self._watch(reader, Source(name, attempt), stream)
        self.flush()
        threading.Thread(target=self._run, daemon=True).start()

    def pipe(self, source: Source, stream: str) -> int:
        """The writing end, which the caller closes."""
        reader, writer = os.pipe()
        os.set_blocking(reader, False)
        pipes.resize(reader, PIPE_SIZE)
        with suppress(OSError):  # The job can do without its guard.
            label = json.dumps([source.name, source.attempt, stream]).encode()
            sockets.send_descriptors(self._guard, label, [reader])
        self._watch(reader, source, stream)
        return writer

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
        entry: OutputEntry = {
            "kind": "source",
            "source": source.name,
            "stream": stream,
            "attempt": source.attempt,
        }
        if stream == "stderr":
            source.watch(data)
        if text := source.edit(stream, data):
            self._recorder.log(entry, text)
            source.tail = (source.tail + text[-TAIL:])[-TAIL:]
        if data:
            source.last_output_at = time.monotonic()
        else:
            self._recorder.log(entry, b"")
            self._ready.unregister(reader)
            os.close(reader)
            del self._pipes[reader]
        return len(data)
