"""Hands the keyboard to ranks that wait at a breakpoint."""

from __future__ import annotations

import os
import queue
import select
import threading
import time
from collections.abc import Iterator
from contextlib import suppress

from ddplaunch.display.screen import Screen
from ddplaunch.display.style import clean
from ddplaunch.errors import Error
from ddplaunch.run.debug import NoBreakpoint
from ddplaunch.run.handle import Run

SOON = 2.0
LEFT = "The rank still waits. Return to it with `ddplaunch debug`."


class Keyboard:
    def __init__(self, screen: Screen, run: Run) -> None:
        self.is_in_use = False
        self._screen = screen
        self._run = run
        self.is_leaving = False
        self._lines = self._read_lines()
        self._stopped: queue.SimpleQueue[int] = queue.SimpleQueue()
        self._server: threading.Thread | None = None

    def debug(self, rank: int | None) -> bool:
        """Whether the rank went on."""
        terminal = self._screen.terminal
        self.is_in_use, self.is_leaving, terminal.draws_rows = True, False, False
        try:
            went_on = self._run.debug(
                lambda text: terminal.out(clean(text)), lambda: next(self._lines, None), rank
            )
        finally:
            self.is_in_use, terminal.draws_rows = False, True
        if not went_on:
            self._screen.say(f"\n{LEFT}")
        return went_on

    def debug_while_it_stops(self, rank: int | None) -> None:
        """Also at a breakpoint that follows soon, as in a loop or in another rank."""
        went_on, deadline = self.debug(rank), time.monotonic() + SOON
        while went_on and time.monotonic() < deadline:
            try:
                went_on, deadline = self.debug(rank), time.monotonic() + SOON
            except NoBreakpoint:
                time.sleep(0.1)

    def offer(self, rank: int) -> None:
        """Debug it in the background, after those that stopped before it."""
        self._stopped.put(rank)
        if not self._server:
            self._server = threading.Thread(target=self._serve, daemon=True)
            self._server.start()

    def _serve(self) -> None:
        while True:
            try:
                with suppress(NoBreakpoint):  # Another command was quicker.
                    if not self.debug(self._stopped.get()):
                        self._stopped = queue.SimpleQueue()  # The user has had enough.
            except Error as error:
                self._screen.refuse(error.problems)

    def _read_lines(self) -> Iterator[str | None]:
        """None when the user leaves. Python's buffered stdin could not be interrupted."""
        typed = b""
        while True:
            if b"\n" in typed:
                line, _, typed = typed.partition(b"\n")
                yield os.fsdecode(line)
            elif self.is_leaving:
                yield None
            elif select.select([0], [], [], 0.1)[0]:
                data = os.read(0, 1 << 16)
                typed += data or b"\n" * bool(typed)
                self.is_leaving = not data
