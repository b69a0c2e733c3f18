"""Waiting for a condition over state that other tasks change."""

from __future__ import annotations

import asyncio
from typing import Callable


class Condition:
    def __init__(self) -> None:
        self._waiters: set[asyncio.Future[None]] = set()

    def notify(self) -> None:
        for waiter in self._waiters:
            if not waiter.done():
                waiter.set_result(None)

    async def until(
        self, condition: Callable[[], object], timeout: float = float("inf"), tick: float = 0.5
    ) -> bool:
        """Test `condition` after each change, and every `tick` in case it depends on time."""
        loop = asyncio.get_running_loop()
        deadline = loop.time() + timeout
        while not condition():
            if (left := deadline - loop.time()) <= 0:
                return False
            waiter = loop.create_future()
            self._waiters.add(waiter)
            try:
                await asyncio.wait([waiter], timeout=min(left, tick))
            finally:
                self._waiters.discard(waiter)
        return True
