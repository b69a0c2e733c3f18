"""While a launcher fetches `results`, `on_exit` and the next run wait: they may delete them."""

from __future__ import annotations

import time
from contextlib import contextmanager
from typing import Callable, Iterator

from ..core.timing import ON_EXIT_TIMEOUT, RESULTS_LEASE
from ..state.control import Word
from ..system.condition import Condition


class Fetchers:
    def __init__(self) -> None:
        self._attached = 0
        self._busy_until = 0.0
        self._are_done = False

    @contextmanager
    def attached(self) -> Iterator[None]:
        self._attached += 1
        try:
            yield
        finally:
            self._attached -= 1

    def expect(self) -> None:
        """The run has ended. A launcher that is following it will soon call."""
        if self._attached:
            self.hear("fetching")

    def hear(self, word: Word) -> None:
        if word == "fetched":
            self._are_done = True
        elif word in ("fetching", "not-fetched"):
            patience = RESULTS_LEASE if word == "fetching" else ON_EXIT_TIMEOUT
            self._busy_until = max(self._busy_until, time.monotonic() + patience)

    async def wait(self, cut_short: Callable[[], bool]) -> None:
        await Condition().until(
            lambda: self._are_done or cut_short() or time.monotonic() > self._busy_until, tick=0.05
        )
