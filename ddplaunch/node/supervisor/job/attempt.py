"""One attempt on one node: torchrun, the ranks, and their end."""

from __future__ import annotations

import asyncio
import os
import re
import signal
import sys
import time
from contextlib import suppress
from functools import partial
from typing import Callable, Protocol

from ...core import plan
from ...core.events import Ending
from ...core.messages import Progress
from ...core.outcome import End, Stack, ended_by, fault, seconds_text
from ...system import processes
from ...system.condition import Condition
from ..context import Context
from ..output_pump import Source
from .children import Children, Command
from .evidence import Evidence
from .fork_client import ForkClient
from .job_socket import Call, JobSocket
from .own_launcher import OwnLauncher
from .rank import Rank

RENDEZVOUS_TIMEOUT = 900.0  # No shorter than torchrun's own.
STACKS_TIMEOUT = 1.0
_DEFAULTS_PYTHONPATH = re.compile(rb'\$\{PYTHONPATH:?[-=][^}]|-[zn] +"?\$\{?PYTHONPATH')


class Watcher(Protocol):
    """Of the files that the ranks write."""

    def ranks_starting(self) -> None: ...

    def ranks_ended(self, first_end: float, orderly: bool, finished: bool) -> None: ...


class Attempt:
    def __init__(
        self,
        context: Context,
        lineup: plan.Lineup,
        children: Children,
        forks: ForkClient,
        changed: Condition,
        watcher: Watcher | None,
    ) -> None:
        placement = plan.place(context.job, lineup, context.plan["index"])
        self.ranks = [Rank(rank, n, lineup["attempt"]) for n, rank in enumerate(placement.ranks)]
        self._context = context
        self._lineup = lineup
        self._children = children
        self._pump = children.pump
        self._forks = forks
        self._changed = changed
        self._watcher = watcher
        self._may_start = False
        self._socket = JobSocket(context.token, self._hear)
        self._evidence = Evidence(context.session.workdir)
        self._torchrun = Source("torchrun", lineup["attempt"])
        self._faults: list[End] = []
        self._ending: Ending = ""
        self._busy = True  # Until nothing but torchrun is left.
        self._admitting = True
        self._kept_stacks: list[Stack] | None = None
        self._tasks: list[asyncio.Task[None]] = []
        # One rank may well launch something for the others. It takes two to train apart.
        self._ranks_to_watch = 1 if lineup["members"][1:] else 2
        self._launchers: list[OwnLauncher] = []

    async def run(self) -> None:
        """Returns when nothing but torchrun is left."""
        name = self._context.name
        torchrun = await self._start_torchrun()
        spare = [torchrun] if torchrun else []
        if not await self._changed.until(lambda: self._ending or self._started, RENDEZVOUS_TIMEOUT):
            self._fail(f"torchrun on {name} started no rank in {seconds_text(RENDEZVOUS_TIMEOUT)}")
        await self._changed.until(self._ranks_are_over, tick=0.4)
        self._admitting = False
        if self._finished:
            await self._await_leftovers(spare)
        elif self._ending:
            await self._stop_ranks()
        if not await self._children.sweep(spare):
            message = f"a process on {name} survived SIGKILL"
            self._faults.append(fault("lost", name, time.monotonic(), message))
        self._pump.flush()
        if self._watcher and torchrun:
            first_end = min(rank.ended_at or time.monotonic() for rank in self.ranks)
            orderly = all(rank.left_in_order for rank in self.ranks)
            unasked = not any(rank.signals for rank in self.ranks)
            self._watcher.ranks_ended(first_end, orderly, finished=orderly and unasked)
        self._busy = False
        self._changed.notify()

    def start(self, lineup: plan.Lineup) -> None:
        self._lineup, self._may_start = lineup, True
        self._changed.notify()

    def end(self, how: Ending) -> None:
        self._ending = how
        self._changed.notify()

    def close(self) -> None:
        self._socket.close()
        for rank in self.ranks:
            rank.close()

    @property
    def progress(self) -> Progress:
        launchers = [launcher.found for launcher in self._launchers]
        return {
            "attempt": self._lineup["attempt"],
            "started": self._started,
            "finished": self._finished,
            "busy": self._busy,
            "own_launcher": launchers == [True] * self._ranks_to_watch,
            "ends": [*self._faults, *(self._end(rank) for rank in self.ranks if rank.has_ended)],
            "stacks": self._kept_stacks,
        }

    @property
    def last_output_at(self) -> float:
        """Quiet counts from the start of the ranks."""
        if not self._started:
            return time.monotonic()
        return max(rank.output.last_output_at for rank in self.ranks)

    async def stacks(self) -> list[Stack]:
        loop = asyncio.get_running_loop()
        reads = [loop.run_in_executor(None, rank.read_stack) for rank in self.ranks]
        await asyncio.wait(reads, timeout=STACKS_TIMEOUT)
        dumps = [read.result() if read.done() else "" for read in reads]
        return [
            {
                "rank": rank.rank,
                "node": self._context.name,
                "state": "silent" if rank.state == "running" and not dump else rank.state,
                "dump": dump,
            }
            for rank, dump in zip(self.ranks, dumps)
        ]

    def keep_stacks(self) -> None:
        async def keep() -> None:
            self._kept_stacks = await self.stacks()
            self._changed.notify()

        self._tasks.append(asyncio.ensure_future(keep()))

    @property
    def _started(self) -> bool:
        return all(rank.pid for rank in self.ranks)

    @property
    def _finished(self) -> bool:
        return all(rank.has_finished for rank in self.ranks)

    def _ranks_are_over(self) -> bool:
        for launcher in self._launchers:
            launcher.look()
        return bool(self._ending) or all(rank.code is not None for rank in self.ranks)

    async def _start_torchrun(self) -> int | None:
        context, scratch = self._context, self._children.scratch
        self._forks.prepare()
        await self._changed.until(
            lambda: self._ending or (self._may_start and self._forks.is_settled)
        )
        if self._ending:
            return None
        try:
            await asyncio.get_running_loop().run_in_executor(None, scratch.renew)
        except OSError as error:
            where = "/tmp, /dev/shm or ~/.local/state"
            self._fail(f"{context.name} cannot write to {where}: {error.strerror}")
            return None
        argv = plan.torchrun_command(context.job, context.plan, self._lineup, scratch.folder)
        argv += [sys.executable, "-IS", os.path.join(scratch.folder, "shim.py")]
        variables = {
            **context.variables,
            "DDPLAUNCH_STORE": plan.store_to_await(context.job, context.plan, self._lineup),
            "DDPLAUNCH_SHIM": self._socket.ticket,
        }
        torchrun = await self._start(self._torchrun, argv, variables, self._torchrun_exited)
        if self._watcher and torchrun:
            self._watcher.ranks_starting()
        return torchrun

    def _hear(self, call: Call) -> None:
        if call.word == "shim":
            given = processes.parse_variables(call.text)
            del given["DDPLAUNCH_SHIM"]
            self._tasks.append(asyncio.ensure_future(self._start_rank(call.local_rank, given)))
        else:
            self.ranks[call.local_rank].hear(call)
            self._changed.notify()

    async def _start_rank(self, local_rank: int, given: dict[str, str]) -> None:
        """`given` are the variables that torchrun gave the shim."""
        context = self._context
        if not self._admitting:
            return
        try:
            variables = plan.worker_variables(context.job, context.plan, self._lineup, given)
        except ValueError as error:
            self._fail(f"on {context.name}, {error}")
            return
        variables["DDPLAUNCH_HOOK"] = f"{self._socket.ticket} {local_rank}"
        if not context.plan["is_python"]:
            variables.setdefault("PYTHONUNBUFFERED", "1")
        argv = plan.worker_command(context.plan, local_rank, self._lineup["attempt"])
        rank = self.ranks[local_rank]
        pid = await self._start(rank.output, argv, variables, partial(self._rank_exited, rank))
        if pid:
            rank.started(pid)
            if local_rank < self._ranks_to_watch:
                self._launchers.append(OwnLauncher(pid, variables))
            if self._started:
                identities = [list(process) for rank in self.ranks for process in rank.living]
                self._children.recorder.note({"ranks": identities})
            self._changed.notify()

    async def _start(
        self,
        source: Source,
        argv: list[str],
        variables: dict[str, str],
        on_exit: Callable[[int], None],
    ) -> int | None:
        stdout, stderr = self._pump.pipe(source, "stdout"), self._pump.pipe(source, "stderr")
        source.last_output_at = time.monotonic()
        if source is self._torchrun or not self._hook_would_mislead(argv[0], variables):
            variables = self._children.scratch.hooked(variables)
        command = Command(argv, variables, self._context.session.workdir, stdout, stderr)
        try:
            pid = await self._forks.fork(command, on_exit, lambda: self._admitting)
            return pid if pid or not self._admitting else self._children.start(command, on_exit)
        except OSError as error:
            hint = " (check its `#!` line)" if os.path.exists(argv[0]) else ""
            self._fail(f"{argv[0]} could not start on {self._context.name}: {error.strerror}{hint}")
            return None
        finally:
            os.close(stdout)
            os.close(stderr)

    def _hook_would_mislead(self, program: str, variables: dict[str, str]) -> bool:
        """A wrapper that sets PYTHONPATH only if it is unset would find our hook there."""
        if not self._context.plan["is_python"] and not variables.get("PYTHONPATH"):
            path = os.path.join(self._context.session.workdir, program)
            with suppress(OSError), open(path, "rb") as wrapper:
                return bool(_DEFAULTS_PYTHONPATH.search(wrapper.read(1 << 16)))
        return False

    async def _await_leftovers(self, spare: list[int]) -> None:
        """Ranks on other nodes may be using them, so their grace begins when those have ended."""
        await self._changed.until(lambda: self._ending or not self._children.leftovers(spare))
        await self._children.await_leftovers("the job", spare, lambda: self._ending != "finish")

    async def _stop_ranks(self) -> None:
        def ended() -> bool:
            if self._ending == "kill":
                return True
            for rank in self.ranks:
                rank.terminate()
            return not any(rank.living for rank in self.ranks)

        for rank in () if self._context.plan["is_python"] else self.ranks:
            rank.include_session()
        await self._changed.until(ended, self._context.timing.grace, tick=0.05)
        for rank in self.ranks:
            rank.kill()

    def _rank_exited(self, rank: Rank, code: int) -> None:
        self._socket.catch_up()  # Its last words may still be waiting.
        rank.exited(code)
        if code and -code not in rank.signals:
            self._pump.flush(rank.output)
            rank.evidence = self._evidence.gather(rank.pid, code in (-signal.SIGKILL, 137))
        self._changed.notify()

    def _torchrun_exited(self, code: int) -> None:
        if self._admitting:
            self._pump.flush(self._torchrun)
            how = f"was {ended_by(code)}" if code < 0 else f"exited with code {code}"
            self._fail(f"torchrun on {self._context.name} {how}", code)

    def _fail(self, message: str, code: int | None = None) -> None:
        if not self._faults:
            end = fault("node", self._context.name, time.monotonic(), message)
            end["code"], end["tail"] = code, self._text(self._torchrun.tail)
            self._faults.append(end)
            self._changed.notify()

    def _end(self, rank: Rank) -> End:
        failed = rank.message or (rank.code and -rank.code not in rank.signals)
        return {
            "kind": "rank",
            "node": self._context.name,
            "rank": rank.rank,
            "at": rank.ended_at or 0,
            "code": rank.code,
            "signals": list(rank.signals),
            "message": self._context.session.redact(rank.message),
            "tail": self._text(rank.output.tail) if failed else "",
            "evidence": rank.evidence,
        }

    def _text(self, output: bytes) -> str:
        return self._context.session.redact(output.decode(errors="replace"))
