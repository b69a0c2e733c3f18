"""One attempt on one node, from the head's order to start until none of its processes is left."""

from __future__ import annotations

import asyncio
import time
from typing import Protocol

from ...core.events import Ending
from ...core.messages import Progress, no_progress
from ...core.outcome import End, Stack, fault
from ...core.plan import Lineup
from ...system.condition import Condition
from ..context import Context
from .children import Children
from .rank import Rank
from .stage import Stage


class Watcher(Protocol):
    """Of the files that the ranks write."""

    def ranks_starting(self) -> None: ...

    def ranks_ended(self, first_end: float, orderly: bool, finished: bool) -> None: ...


class Attempt:
    """`RunAttempt` and `LaunchAttempt` say what is done in it."""

    def __init__(
        self,
        context: Context,
        lineup: Lineup,
        children: Children,
        changed: Condition,
        watcher: Watcher | None,
    ) -> None:
        self._context = context
        self._lineup = lineup
        self._children = children
        self._changed = changed
        self._watcher = watcher
        self._stage: Stage | None = None
        self._may_start = False
        self._may_reach = 0  # See `Progress.step`.
        self._faults: list[End] = []
        self._ending: Ending = ""
        self._busy = True  # Until nothing but torchrun is left.
        self._kept_stacks: list[Stack] | None = None
        self._tasks: list[asyncio.Task[None]] = []

    async def run(self) -> None:
        """Returns when nothing but torchrun is left."""
        if has_begun := await self._await_start():
            if self._watcher:
                self._watcher.ranks_starting()
            await self._work()
        if not await self._children.sweep(self._torchrun):
            name = self._context.name
            message = f"a process on {name} survived SIGKILL"
            self._faults.append(fault("lost", name, time.monotonic(), message))
        self._children.pump.flush()
        if self._watcher and has_begun:
            self._watcher.ranks_ended(*self._how_it_ended())
        self._busy = False
        self._changed.notify()

    def start(self, lineup: Lineup) -> None:
        self._lineup, self._may_start = lineup, True
        self._changed.notify()

    def advance(self, step: int) -> None:
        self._may_reach = step
        self._changed.notify()

    def end(self, how: Ending) -> None:
        self._ending = how
        self._changed.notify()

    def close(self) -> None:
        if self._stage:
            self._stage.close()

    @property
    def ranks(self) -> list[Rank]:
        return self._stage.ranks if self._stage else []

    @property
    def progress(self) -> Progress:
        progress = no_progress(self._lineup["attempt"], self._busy)
        progress["started"] = bool(self._stage and self._stage.started)
        progress["ends"] = [*self._faults, *(self._stage.ends if self._stage else ())]
        progress["stacks"] = self._kept_stacks
        return progress

    @property
    def activity(self) -> str:
        """What the node is doing, where its ranks do not tell."""
        return ""

    @property
    def last_output_at(self) -> float:
        """Quiet counts from the start of the ranks, and not while one is at a breakpoint."""
        if not (self._stage and self._stage.started) or any(r.breakpoints for r in self.ranks):
            return time.monotonic()
        return max(rank.output.last_output_at for rank in self.ranks)

    async def stacks(self) -> list[Stack]:
        return await self._stage.stacks() if self._stage else []

    def keep_stacks(self) -> None:
        async def keep() -> None:
            self._kept_stacks = await self.stacks()
            self._changed.notify()

        self._tasks.append(asyncio.ensure_future(keep()))

    async def _work(self) -> None:
        raise NotImplementedError

    @property
    def _is_ready(self) -> bool:
        return self._may_start

    @property
    def _torchrun(self) -> list[int]:
        """It is spared, since it holds the store that another node's rank may still need."""
        return self._stage.torchrun if self._stage else []

    def _is_killing(self) -> bool:
        return self._ending == "kill"

    async def _await_start(self) -> bool:
        await self._changed.until(lambda: self._ending or self._is_ready)
        return not self._ending and await self._renew_scratch()

    async def _renew_scratch(self) -> bool:
        try:
            await asyncio.get_running_loop().run_in_executor(None, self._children.scratch.renew)
        except OSError as error:
            where = "/tmp, /dev/shm or ~/.local/state"
            self._fail(
                self._fault(f"{self._context.name} cannot write to {where}: {error.strerror}")
            )
        return not self._faults

    def _how_it_ended(self) -> tuple[float, bool, bool]:
        first_end = min(rank.ended_at or time.monotonic() for rank in self.ranks)
        orderly = all(rank.left_in_order for rank in self.ranks)
        return first_end, orderly, orderly and not any(rank.signals for rank in self.ranks)

    def _fault(self, message: str) -> End:
        return fault("node", self._context.name, time.monotonic(), message)

    def _fail(self, end: End) -> None:
        if not self._faults:
            self._faults.append(end)
            self._changed.notify()
