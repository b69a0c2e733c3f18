"""A node's output on its disk: one stream of frames, addressed by offset and kept in segments.

Each segment is named for the offset at which it starts. Past the limit the oldest one goes.
"""

from __future__ import annotations

import os
import threading
import time
from contextlib import suppress
from typing import Any

from ..rpc.protocol import Decoder, encode

LIMIT = 2 << 30
SEGMENTS = 16


def segments(folder: str) -> list[int]:
    with suppress(FileNotFoundError):
        return sorted(int(name) for name in os.listdir(folder) if name.isdigit())
    return []


def end(folder: str) -> int:
    last = segments(folder)[-1:]
    return last[0] + os.path.getsize(os.path.join(folder, str(last[0]))) if last else 0


class Spool:
    """The writing end. What the disk refuses is counted, and told when it can be."""

    def __init__(self, folder: str, limit: int = LIMIT) -> None:
        self.dropped = 0
        self._untold = 0
        self._folder = folder
        self._lock = threading.RLock()
        self._file: int | None = None
        self._starts = segments(folder)
        # A successor begins a new segment, since the last one may end with a torn frame.
        self._end = end(folder)
        disk = os.statvfs(folder)
        # The rest of a small disk belongs to the job's checkpoints.
        self._segment_size = max(
            min(limit, disk.f_bavail * disk.f_frsize // 4) // SEGMENTS, 1 << 16
        )

    def append(self, head: dict[str, Any], body: bytes = b"") -> None:
        with self._lock:
            now = time.time()
            gap = encode({"dropped": self._untold, "at": now}) if self._untold else b""
            try:
                self._write(gap + encode({**head, "at": now}, body))
                self._untold = 0
            except OSError:
                self.dropped += body.count(b"\n")
                self._untold += body.count(b"\n")

    def close(self) -> None:
        with self._lock:
            if self._file is not None:
                os.close(self._file)
                self._file = None

    def _write(self, data: bytes) -> None:
        if self._file is None or self._end - self._starts[-1] >= self._segment_size:
            self._rotate()
        assert self._file is not None
        position = self._end - self._starts[-1]
        if os.pwrite(self._file, data, position) < len(data):
            os.ftruncate(self._file, position)
            raise OSError("the disk is full")
        self._end += len(data)

    def _rotate(self) -> None:
        file = os.open(self._path(self._end), os.O_WRONLY | os.O_CREAT, 0o600)
        self.close()
        self._file = file
        if self._end not in self._starts:
            self._starts.append(self._end)
        while len(self._starts) > SEGMENTS:
            os.unlink(self._path(self._starts.pop(0)))

    def _path(self, start: int) -> str:
        return os.path.join(self._folder, str(start))


def read(folder: str, offset: int, size: int = 1 << 19) -> tuple[int, bytes]:
    """Whole frames from `offset` on, and where they begin: later, if older ones are gone."""
    starts = segments(folder)
    for start in starts[max(sum(start <= offset for start in starts) - 1, 0) :]:
        offset = max(offset, start)
        with suppress(FileNotFoundError), open(os.path.join(folder, str(start)), "rb") as file:
            file.seek(offset - start)
            decoder, data = Decoder(), b""
            while more := file.read(size):
                data += more
                if decoder.feed(more):
                    return offset, data[: len(data) - decoder.pending]
    return offset, b""
