"""Writes all that a supervisor keeps on disk, on a thread of its own.

A state folder that is full, stalled or deleted so costs lines of output, and nothing else.
"""

from __future__ import annotations

import os
import threading
import time
from collections import deque
from contextlib import suppress

from ..core.entries import Entry
from ..rpc.protocol import encode
from .journal import Journal, State, add_update
from .layout import Layout
from .spool import Spool

BACKLOG = 4 << 20  # Output beyond this waits for a disk that is working, but not for a stalled one.
STALL = 1.0
CHECK = 0.5  # Between looks at whether the folder is still there.


def make_folder(layout: Layout, token: str) -> None:
    os.makedirs(os.path.dirname(layout.folder), exist_ok=True)
    for folder in (layout.folder, layout.spool):
        os.makedirs(folder, 0o700, exist_ok=True)
    with open(os.open(layout.token, os.O_WRONLY | os.O_CREAT, 0o600), "w") as file:
        file.write(token)


class Recorder:
    """Any thread may call it."""

    def __init__(self, layout: Layout, token: str, state: State) -> None:
        self.state = state  # What the journal holds, or would.
        self.dropped = 0  # Lines.
        self._layout = layout
        self._token = token
        self._journal: Journal | None = None
        self._spool = Spool(layout.spool)
        self._changed = threading.Condition()
        self._updates: deque[State] = deque()
        self._frames: deque[tuple[bytes, int | None]] = deque()  # With their lines, if output.
        self._backlog = 0
        self._unwritten: deque[bytes] = deque(maxlen=100)  # Entries to try again.
        self._announced = 0  # Of `dropped`.
        self._closing = False
        self._working_since: float | None = None
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def note(self, update: State) -> None:
        with self._changed:
            self.state = add_update(self.state, update)
            self._updates.append(update)
            self._changed.notify_all()

    def log(self, entry: Entry, body: bytes = b"") -> None:
        frame = encode({**entry, "at": time.time()}, body)
        lines = body.count(b"\n") if entry["kind"] == "source" else None
        with self._changed:
            while body and self._backlog > BACKLOG:
                if self.is_stalled:
                    self.dropped += lines or 0
                    return
                self._changed.wait(STALL / 10)
            self._frames.append((frame, lines))
            self._backlog += len(frame)
            self._changed.notify_all()

    def count_dropped(self, lines: int) -> None:
        with self._changed:
            self.dropped += lines

    def close(self) -> None:
        """Returns at once. See `is_closed`."""
        with self._changed:
            self._closing = True
            self._changed.notify_all()

    @property
    def is_closed(self) -> bool:
        return not self._thread.is_alive()

    @property
    def is_stalled(self) -> bool:
        since = self._working_since
        return since is not None and time.monotonic() - since > STALL

    def _run(self) -> None:
        while not self._closing or self._frames or self._updates:
            with self._changed:
                self._changed.wait_for(
                    lambda: self._closing or self._frames or self._updates, CHECK
                )
                frame, lines = self._frames.popleft() if self._frames else (b"", None)
                self._backlog -= len(frame)
                self._changed.notify_all()
            self._working_since = time.monotonic()
            with suppress(OSError):
                self._restore()
            self._write_updates()
            self._write_frame(frame, lines)
            self._working_since = None
        self._working_since = time.monotonic()
        if self._journal:
            self._journal.write({"dropped": self.dropped})
            self._journal.close(trim=True)
        self._spool.close()

    def _restore(self) -> None:
        layout = self._layout
        if all(map(os.path.exists, (layout.token, layout.journal, layout.spool))):
            self._journal = self._journal or Journal(layout.journal)
            return
        make_folder(layout, self._token)
        self._spool.close()
        if not os.path.exists(layout.journal):
            if self._journal:
                self._journal.close()
            self._journal = None
            self._journal = Journal(layout.journal)
            with self._changed:
                self._updates = deque([self.state])

    def _write_updates(self) -> None:
        while self._updates:
            update = self._updates.popleft()
            if self._journal:
                self._journal.write(update)

    def _write_frame(self, frame: bytes, lines: int | None) -> None:
        if frame and lines is None:
            self._unwritten.append(frame)
            frame = b""
        dropped = self.dropped
        gap = {"kind": "dropped", "dropped": dropped - self._announced, "at": time.time()}
        data = b"".join([encode(gap) if gap["dropped"] else b"", *self._unwritten, frame])
        try:
            self._spool.append(data)
        except OSError:
            self.count_dropped(lines or 0)
        else:
            self._announced = dropped
            self._unwritten.clear()
