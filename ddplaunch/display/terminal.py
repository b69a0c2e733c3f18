"""The two output streams, and on a terminal the rows at the bottom that are redrawn in place."""

from __future__ import annotations

import errno
import os
import select
import shutil
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TextIO

from ddplaunch.display.style import COLOUR, is_colourful, is_terminal

REDRAW = 0.08


class Terminal:
    def __init__(self, rows: Callable[[], list[str]]) -> None:
        self.is_live = is_terminal(sys.stdout) and is_terminal(sys.stderr)
        self.reader_left = False  # As `head` does. That is no reason to stop a job.
        self.draws_rows = True  # Not while the user is typing.
        self.lock = threading.RLock()
        self._is_losing_output = False
        self._rows = rows
        self._drawn: list[str] = []
        self._closed = threading.Event()
        self._painter = threading.Thread(target=self._keep_drawing, daemon=True)
        if self.is_live:
            self._painter.start()

    def out(self, text: str) -> None:
        with self.cleared():
            error = None if self.reader_left else _write(sys.stdout, text)
            if isinstance(error, ConnectionError) or (error and error.errno == errno.EIO):
                self.reader_left = True
            elif error and not self._is_losing_output:
                self._is_losing_output = True
                self.err(f"! Output is being lost, since stdout takes no more: {error.strerror}.\n")

    def err(self, text: str) -> None:
        with self.cleared():
            _write(sys.stderr, plain_unless_colourful(text, sys.stderr))

    @contextmanager
    def cleared(self) -> Iterator[None]:
        with self.lock:
            self._draw([])
            yield

    def close(self) -> None:
        self._closed.set()
        if self.is_live:
            self._painter.join()
            self._draw([])

    def _keep_drawing(self) -> None:
        while not self._closed.wait(REDRAW):
            with self.lock:
                rows = self._rows() if self.draws_rows else []
                self._draw(rows[: max(shutil.get_terminal_size().lines - 2, 1)])

    def _draw(self, rows: list[str]) -> None:
        if rows != self._drawn:
            erase = f"\r\x1b[{len(self._drawn)}A\x1b[J" if self._drawn else ""
            # With wrapping off, a row takes one line whatever its width, and so can be erased.
            text = "".join(f"\x1b[?7l{row}\x1b[?7h\n" for row in rows)
            _write(sys.stdout, erase + plain_unless_colourful(text, sys.stdout))
            self._drawn = rows


def plain_unless_colourful(text: str, stream: TextIO) -> str:
    return text if is_colourful(stream) else COLOUR.sub("", text)


def _write(stream: TextIO, text: str) -> OSError | None:
    """Unbuffered, so that nothing is late, and a closed pipe has nothing to flush at exit."""
    data = memoryview(text.encode(errors="replace"))
    while data:
        try:
            data = data[os.write(stream.fileno(), data) :]
        except BlockingIOError:
            select.select([], [stream], [])
        except OSError as error:
            return error
    return None
