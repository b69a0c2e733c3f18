"""An attempt of a spec with `run`: we start torchrun, and each rank runs that command."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from typing import Callable

from ...core import plan
from ...core.messages import Progress
from ...system.condition import Condition
from ..context import Context
from .attempt import Attempt, Watcher
from .children import Children, Command
from .fork_client import ForkClient
from .own_launcher import OwnLauncher
from .rank import Rank
from .stage import Stage

_DEFAULTS_PYTHONPATH = re.compile(rb'\$\{PYTHONPATH:?[-=][^}]|-[zn] +"?\$\{?PYTHONPATH')


class RunAttempt(Attempt):
    _stage: RunStage

    def __init__(
        self,
        context: Context,
        lineup: plan.Lineup,
        children: Children,
        changed: Condition,
        watcher: Watcher | None,
        forks: ForkClient,
    ) -> None:
        super().__init__(context, lineup, children, changed, watcher)
        self._stage = RunStage(context, lineup, children, changed, forks)
        self._forks = forks

    async def run(self) -> None:
        self._forks.prepare()
        await super().run()

    @property
    def progress(self) -> Progress:
        stage = self._stage
        return {**super().progress, "finished": stage.finished, "own_launcher": stage.trains_alone}

    @property
    def _is_ready(self) -> bool:
        return self._may_start and self._forks.is_settled

    async def _work(self) -> None:
        children, stage = self._children, self._stage
        stage.lineup = self._lineup  # It has its ports now.
        await stage.run(lambda: self._ending)
        if stage.finished:
            # Other nodes' ranks may be using the leftovers, so their grace begins after those.
            await self._changed.until(
                lambda: self._ending or not children.leftovers(self._torchrun)
            )
            await children.await_leftovers(
                "the job", self._torchrun, lambda: self._ending != "finish"
            )
        elif self._ending:
            await stage.stop(self._is_killing)


class RunStage(Stage):
    def __init__(
        self,
        context: Context,
        lineup: plan.Lineup,
        children: Children,
        changed: Condition,
        forks: ForkClient,
    ) -> None:
        super().__init__(context, context.plan, lineup, children, changed)
        self._forks = forks
        # One rank may well launch something for the others. It takes two to train apart.
        self._ranks_to_watch = 1 if lineup["members"][1:] else 2
        self._launchers: list[OwnLauncher] = []

    @property
    def trains_alone(self) -> bool:
        return [launcher.found for launcher in self._launchers] == [True] * self._ranks_to_watch

    def _look(self) -> None:
        for launcher in self._launchers:
            launcher.look()

    async def _start_torchrun(self) -> None:
        variables = {**self._context.variables, **self._torchrun_variables}
        variables = self._children.scratch.hooked(variables)
        command = Command(self._torchrun_command, variables, self._context.session.workdir)
        if pid := await self._start(self._torchrun_output, command, self._torchrun_exited):
            self.torchrun.append(pid)

    async def _start_worker(self, rank: Rank, variables: dict[str, str]) -> int | None:
        argv = plan.worker_command(self._node, rank.local_rank, self.lineup["attempt"])
        if not self._hook_would_mislead(argv[0], variables):
            variables = self._children.scratch.hooked(variables)
        command = Command(argv, variables, self._context.session.workdir)
        pid = await self._start(rank.output, command, self._on_exit_of(rank))
        if pid and rank.local_rank < self._ranks_to_watch:
            self._launchers.append(OwnLauncher(pid, variables))
        return pid

    async def _spawn(self, command: Command, on_exit: Callable[[int], None]) -> int | None:
        pid = await self._forks.fork(command, on_exit, lambda: self.admitting)
        return pid if pid or not self.admitting else self._children.start(command, on_exit)

    def _hook_would_mislead(self, program: str, variables: dict[str, str]) -> bool:
        """A wrapper that sets PYTHONPATH only if it is unset would find our hook there."""
        if not self._node["is_python"] and not variables.get("PYTHONPATH"):
            path = os.path.join(self._context.session.workdir, program)
            with suppress(OSError), open(path, "rb") as wrapper:
                return bool(_DEFAULTS_PYTHONPATH.search(wrapper.read(1 << 16)))
        return False
