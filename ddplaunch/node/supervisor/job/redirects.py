"""For `torchrun ... | tee log` or `> log` in a script: the ranks' lines go there as well."""

from __future__ import annotations

import os
import queue
import stat
import threading
from collections import Counter, defaultdict
from contextlib import suppress

BACKLOG = 64 << 20  # For a reader that is slow. More is dropped, so that no rank waits for it.
LONGEST_LINE = 1 << 20
REMEMBERED = 200_000


class WholeLines:
    def __init__(self) -> None:
        self._rests: defaultdict[object, bytes] = defaultdict(bytes)

    def take(self, stream: object, data: bytes) -> list[bytes]:
        """Those that `data` completes. Empty `data` ends the stream."""
        lines = (self._rests.pop(stream, b"") + data).splitlines(keepends=True)
        if data and lines[-1][-1:] not in b"\r\n" and len(lines[-1]) < LONGEST_LINE:
            self._rests[stream] = lines.pop()
        return lines


class Echoes:
    """Keeps the ranks' lines from being shown again when `tee` prints them as the script's."""

    def __init__(self) -> None:
        self._expected: Counter[int] = Counter()
        self._lines = WholeLines()
        self._is_filtering = False

    def expect(self, lines: list[bytes]) -> None:
        if len(self._expected) > REMEMBERED:  # They do not come back.
            self._expected.clear()
        self._expected.update(hash(line.rstrip(b"\r\n")) for line in lines)
        self._is_filtering = True

    def remove(self, stream: str, data: bytes) -> bytes:
        if not self._is_filtering:
            return data
        return b"".join(line for line in self._lines.take(stream, data) if self._is_new(line))

    def _is_new(self, line: bytes) -> bool:
        count = self._expected.pop(key := hash(line.rstrip(b"\r\n")), 0)
        if count > 1:
            self._expected[key] = count - 1
        return not count


class Redirects:
    """Owns `targets`, a descriptor for each stream that the script has redirected."""

    def __init__(self, targets: dict[str, int], echoes: Echoes) -> None:
        self.has_dropped = False
        self._targets = targets
        self._piped = {s for s, fd in targets.items() if stat.S_ISFIFO(os.fstat(fd).st_mode)}
        self._echoes = echoes
        self._lines = WholeLines()
        self._queue: queue.SimpleQueue[tuple[int, bytes] | None] = queue.SimpleQueue()
        self._queued = self._written = 0
        self._writer = threading.Thread(target=self._write, daemon=True)
        self._writer.start()

    def copy(self, rank: int, stream: str, data: bytes) -> bytes:
        """Returns `data`."""
        if stream in self._targets and (lines := self._lines.take((rank, stream), data)):
            if self._queued - self._written > BACKLOG:
                self.has_dropped = True
                return data
            if stream in self._piped:
                self._echoes.expect(lines)
            text = b"".join(lines)
            self._queued += len(text)
            self._queue.put((self._targets[stream], text))
        return data

    def close(self) -> None:
        self._queue.put(None)

    @property
    def is_closed(self) -> bool:
        return not self._writer.is_alive()

    def _write(self) -> None:
        while item := self._queue.get():
            with suppress(OSError), open(item[0], "wb", closefd=False) as target:
                target.write(item[1])
            self._written += len(item[1])
        for descriptor in self._targets.values():
            os.close(descriptor)
