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

    async def wait(self, timeout: float) -> None:
        waiter = asyncio.get_running_loop().create_future()
        self._waiters.add(waiter)
        try:
            await asyncio.wait([waiter], timeout=timeout)
        finally:
            self._waiters.discard(waiter)

    async def until(
        self, condition: Callable[[], object], timeout: float = float("inf"), tick: float = 0.5
    ) -> bool:
        """Test `condition` after each change and every `tick`. Time spent frozen does not count."""
        clock = asyncio.get_running_loop().time
        while not condition():
            if timeout <= 0:
                return False
            began = clock()
            await self.wait(min(timeout, tick))
            timeout -= min(clock() - began, tick + 0.5)
        return True
