"""Deadlines that stand still while the user types."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from typing import TypeVar

T = TypeVar("T")


class Clock:
    def __init__(self) -> None:
        self._one_at_a_time = threading.Lock()
        self._reading: tuple[float, float | None] = (0.0, None)  # Time lost; when it stopped.

    def now(self) -> float:
        lost, stopped = self._reading
        return (time.monotonic() if stopped is None else stopped) - lost

    @contextmanager
    def stopped(self) -> Iterator[None]:
        """Wait for the user, one thread at a time."""
        with self._one_at_a_time:
            lost, stopped = self._reading[0], time.monotonic()
            self._reading = (lost, stopped)
            try:
                yield
            finally:
                self._reading = (lost + time.monotonic() - stopped, None)


class Deadline:
    def __init__(self, clock: Clock, seconds: float) -> None:
        self._clock = clock
        self._end = clock.now() + seconds

    def extend(self, seconds: float) -> None:
        self._end += seconds

    def allows(self, seconds: float) -> bool:
        return self._clock.now() + seconds < self._end

    def left(self) -> float:
        """The seconds that remain. Raises TimeoutError if none do."""
        if (seconds := self._end - self._clock.now()) <= 0:
            raise TimeoutError
        return seconds


def within(seconds: float, call: Callable[[], T]) -> T:
    """Bound a call that has no timeout of its own. It is left to end by itself."""
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(call())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=run, name="ssh-wait", daemon=True).start()
    if not wait([outcome], seconds).done:
        raise TimeoutError
    return outcome.result()
