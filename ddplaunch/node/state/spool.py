"""A node's output on its disk: one stream of frames, addressed by offset and kept in segments.

Each segment is named for the offset at which it starts. Past the limit the oldest one goes.
"""

from __future__ import annotations

import os
from contextlib import suppress

from ..rpc.protocol import Decoder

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
    """The writing end."""

    def __init__(self, folder: str, limit: int = LIMIT) -> None:
        self._folder = folder
        self._limit = limit
        self._file: int | None = None
        self._start = self._end = self._segment_size = 0

    def append(self, frames: bytes) -> None:
        """All of it, or with an OSError none."""
        if not frames:
            return
        if self._file is None or self._end - self._start >= self._segment_size:
            self._begin_segment()
        assert self._file is not None
        position = self._end - self._start
        if os.pwrite(self._file, frames, position) < len(frames):
            os.ftruncate(self._file, position)
            raise OSError("the disk is full")
        self._end += len(frames)

    def close(self) -> None:
        """A later `append` begins a new segment."""
        if self._file is not None:
            os.close(self._file)
            self._file = None

    def _begin_segment(self) -> None:
        """A successor begins one too, since the last may end with a torn frame."""
        if not self._segment_size:
            disk = os.statvfs(self._folder)
            # The rest of a small disk belongs to the job's checkpoints.
            share = min(self._limit, disk.f_bavail * disk.f_frsize // 4)
            self._segment_size = max(share // SEGMENTS, 1 << 16)
        start = max(self._end, end(self._folder))
        file = os.open(os.path.join(self._folder, str(start)), os.O_WRONLY | os.O_CREAT, 0o600)
        self.close()
        self._file, self._start, self._end = file, start, start
        for oldest in segments(self._folder)[:-SEGMENTS]:
            os.unlink(os.path.join(self._folder, str(oldest)))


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
