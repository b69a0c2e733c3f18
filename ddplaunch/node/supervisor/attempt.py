"""One attempt on one node: torchrun, the ranks, and their end."""

from __future__ import annotations

import asyncio
import os
import signal
import sys
import time
from typing import Callable

from ..core.outcome import End, Stack, ended_by, fault
from ..core.plan import (
    Lineup,
    place,
    store_to_await,
    torchrun_command,
    worker_command,
    worker_variables,
)
from ..system.condition import Condition
from .children import Children, Command
from .context import Context
from .evidence import Evidence
from .fork_client import ForkClient
from .output_pump import OutputPump, Source
from .rank import Rank

RENDEZVOUS_TIMEOUT = 300.0
STACKS_TIMEOUT = 1.0


class Attempt:
    def __init__(
        self,
        context: Context,
        lineup: Lineup,
        children: Children,
        resident: ForkClient,
        pump: OutputPump,
        changes: Condition,
    ) -> None:
        ranks = place(context.job, lineup, context.plan["index"]).ranks
        self.ranks = [Rank(rank, local, lineup["attempt"]) for local, rank in enumerate(ranks)]
        self.busy = True  # Until nothing but torchrun is left.
        self._context = context
        self._lineup = lineup
        self._children = children
        self._resident = resident
        self._pump = pump
        self._changes = changes
        self._evidence = Evidence(context.session.workdir)
        self._torchrun = Source("torchrun", lineup["attempt"])
        self._faults: list[End] = []
        self._admitting = True
        self._dumping = asyncio.Lock()

    async def run(self, halt: Callable[[], str]) -> None:
        """Return when every rank has ended. `halt` says "stop" or "kill" when it is time.

        torchrun stays, since ranks on other nodes may still need its store.
        """
        context = self._context
        argv = torchrun_command(context.job, context.plan, self._lineup)
        argv += [sys.executable, "-IS", "shim.py", context.layout.control]
        await self._changes.until(lambda: halt() or self._resident.settled)
        variables = context.layout.hooked(context.variables)
        variables["DDPLAUNCH_STORE"] = store_to_await(context.job, context.plan, self._lineup)
        torchrun = await self._start(
            self._torchrun, argv, variables, context.layout.scratch, self._torchrun_exited
        )
        if not await self._changes.until(lambda: halt() or self.started, RENDEZVOUS_TIMEOUT):
            self._fail(
                f"torchrun on {context.name} started no worker in {RENDEZVOUS_TIMEOUT:.0f} s"
            )
        await self._changes.until(lambda: halt() or all(r.code is not None for r in self.ranks))
        self._admitting = False
        if halt():
            await self._stop(halt)
        if not await self._children.sweep(spare=[torchrun] if torchrun else []):
            self._faults.append(
                fault(
                    "lost",
                    context.name,
                    time.monotonic(),
                    f"a process on {context.name} survived SIGKILL",
                )
            )
        self._pump.flush()
        self.busy = False
        self._changes.notify()

    async def admit(self, given: dict[str, str]) -> None:
        """Start the worker for which a shim has brought torchrun's variables."""
        if not self._admitting:
            return
        context = self._context
        try:
            variables = worker_variables(context.job, context.plan, self._lineup, given)
        except ValueError as error:
            self._fail(f"on {context.name}, {error}")
            return
        rank = self.ranks[int(given["LOCAL_RANK"])]
        variables = context.layout.hooked(variables)
        variables["DDPLAUNCH_HOOK"] = f"{context.layout.control} {rank.local_rank}"
        if not context.plan["is_python"]:
            variables.setdefault("PYTHONUNBUFFERED", "1")
        argv = worker_command(context.plan, rank.local_rank, self._lineup["attempt"])
        workdir = context.session.workdir
        pid = await self._start(
            rank.output, argv, variables, workdir, lambda code: self._rank_exited(rank, code)
        )
        if pid:
            rank.started(pid)
            self._changes.notify()

    @property
    def started(self) -> bool:
        return all(rank.pid for rank in self.ranks)

    def last_output_at(self) -> float:
        """When a rank last printed. Silence counts from the start of the ranks."""
        return (
            max(rank.output.last_output_at for rank in self.ranks)
            if self.started
            else time.monotonic()
        )

    @property
    def ends(self) -> list[End]:
        ended = [rank for rank in self.ranks if rank.code is not None or rank.message]
        return [*self._faults, *map(self._end, ended)]

    async def stacks(self) -> list[Stack]:
        async with self._dumping:
            asked = [rank for rank in self.ranks if rank.request_stack()]
            await self._changes.until(  # A dump has no end mark, so wait for a pause.
                lambda: all(r.dump and time.monotonic() - r.dumped_at > 0.1 for r in asked),
                STACKS_TIMEOUT,
                tick=0.02,
            )
        return [
            {
                "rank": rank.rank,
                "node": self._context.name,
                "state": "silent" if rank.state == "running" and not rank.dump else rank.state,
                "dump": rank.dump.decode(errors="replace"),
            }
            for rank in self.ranks
        ]

    async def _start(
        self,
        source: Source,
        argv: list[str],
        variables: dict[str, str],
        folder: str,
        on_exit: Callable[[int], None],
    ) -> int | None:
        stdout, stderr = self._pump.pipe(source, "stdout"), self._pump.pipe(source, "stderr")
        source.last_output_at = time.monotonic()
        command = Command(argv, variables, folder, stdout, stderr)
        try:
            pid = await self._resident.fork(command, on_exit, lambda: self._admitting)
            return (
                pid if pid or not self._admitting else await self._children.start(command, on_exit)
            )
        except OSError as error:
            hint = " (check its `#!` line)" if os.path.exists(argv[0]) else ""
            self._fail(f"{argv[0]} could not start on {self._context.name}: {error.strerror}{hint}")
            return None
        finally:
            os.close(stdout)
            os.close(stderr)

    async def _stop(self, halt: Callable[[], str]) -> None:
        def ended() -> bool:
            for rank in self.ranks:
                rank.terminate()
            return halt() == "kill" or not any(rank.living for rank in self.ranks)

        for rank in () if self._context.plan["is_python"] else self.ranks:
            rank.include_session()
        await self._changes.until(ended, self._context.job["stop_grace"], tick=0.05)
        for rank in self.ranks:
            rank.kill()

    def _rank_exited(self, rank: Rank, code: int) -> None:
        rank.exited(code)
        if code and -code not in rank.signals:
            self._pump.flush(rank.output)
            rank.evidence = self._evidence.gather(rank.pid, code in (-signal.SIGKILL, 137))
        self._changes.notify()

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
            self._changes.notify()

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
