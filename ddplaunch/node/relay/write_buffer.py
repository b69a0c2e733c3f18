"""Writing to a descriptor without ever waiting for it."""

from __future__ import annotations

import asyncio
import os
from collections import deque
from itertools import islice
from typing import Callable


class WriteBuffer:
    """`progress` gets the size of each batch that leaves the backlog, written or dropped."""

    def __init__(self, progress: Callable[[int], None]) -> None:
        self.backlog: deque[bytes] = deque()
        self.broken = False
        self._progress = progress
        self._descriptor: int | None = None
        self._loop = asyncio.get_running_loop()

    def attach(self, descriptor: int) -> None:
        """Start writing, beginning with what `write` has buffered so far."""
        self._descriptor = descriptor
        os.set_blocking(descriptor, False)
        if self.backlog:
            self._loop.add_writer(descriptor, self._flush)

    def detach(self) -> None:
        if self._descriptor is not None:
            self._loop.remove_writer(self._descriptor)
        self._descriptor = None

    def write(self, data: bytes | memoryview) -> int:
        """Returns how much was written at once, which is not reported to `progress`."""
        sent = 0
        if self._descriptor is not None and not self.backlog:
            sent = self._send([data])
            if sent < len(data):
                self._loop.add_writer(self._descriptor, self._flush)
        if sent < len(data):
            self.backlog.append(bytes(data[sent:]))
        return sent

    def _flush(self) -> None:
        assert self._descriptor is not None
        left = sent = self._send(list(islice(self.backlog, 64)))
        while self.backlog and left >= len(self.backlog[0]):
            left -= len(self.backlog.popleft())
        if self.backlog:
            self.backlog[0] = self.backlog[0][left:]
        else:
            self._loop.remove_writer(self._descriptor)
        self._progress(sent)

    def _send(self, pieces: list[bytes | memoryview]) -> int:
        assert self._descriptor is not None
        try:
            return os.writev(self._descriptor, pieces)
        except BlockingIOError:
            return 0
        except OSError:
            self.broken = True
            return sum(map(len, pieces))
