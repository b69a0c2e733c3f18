"""One torchrun on one node, and its ranks. `run` has one stage; a `launch` script, one a call."""

from __future__ import annotations

import asyncio
import os
import signal
import sys
import time
from functools import partial
from typing import Callable

from ...core import plan
from ...core.entries import Entry
from ...core.outcome import End, Stack, ended_how, fault, seconds_text
from ...system import processes
from ...system.condition import Condition
from ..context import Context
from ..output_pump import Source
from .children import Children, Command
from .evidence import Evidence
from .job_socket import Call, JobSocket
from .rank import Rank

RENDEZVOUS_TIMEOUT = 900.0  # No shorter than torchrun's own.
STACKS_TIMEOUT = 1.0


class Stage:
    """A subclass says how torchrun and the ranks are started."""

    def __init__(
        self,
        context: Context,
        node: plan.NodePlan,
        lineup: plan.Lineup,
        children: Children,
        changed: Condition,
    ) -> None:
        placement = plan.place(context.job, lineup, node["index"])
        self.ranks = [Rank(rank, n, lineup["attempt"]) for n, rank in enumerate(placement.ranks)]
        self.lineup = lineup
        self.torchrun: list[int] = []  # Its pid, once it has one.
        self.admitting = True
        self._context = context
        self._node = node
        self._children = children
        self._pump = children.pump
        self._changed = changed
        self._socket = JobSocket(context.token, self._hear)
        self._evidence = Evidence(context.session.workdir)
        self._torchrun_output = Source("torchrun", lineup["attempt"])
        self._faults: list[End] = []
        self._tasks: list[asyncio.Task[None]] = []

    async def run(self, is_ending: Callable[[], object]) -> None:
        """Returns when every rank has exited, or when they are to be ended."""

        def is_over() -> bool:
            self._look()
            return bool(is_ending()) or all(rank.code is not None for rank in self.ranks)

        await self._start_torchrun()
        if not await self._changed.until(lambda: is_over() or self.started, RENDEZVOUS_TIMEOUT):
            timeout = seconds_text(RENDEZVOUS_TIMEOUT)
            self._fail(f"torchrun on {self._context.name} started no rank in {timeout}")
        await self._changed.until(is_over, tick=0.4)
        self.admitting = False

    async def stop(self, is_killing: Callable[[], bool]) -> None:
        def ended() -> bool:
            if is_killing():
                return True
            for rank in self.ranks:
                rank.terminate()
            return not any(rank.living for rank in self.ranks)

        for rank in () if self._node["is_python"] else self.ranks:
            rank.include_session()
        await self._changed.until(ended, self._context.timing.grace, tick=0.05)
        for rank in self.ranks:
            rank.kill()

    def close(self) -> None:
        self._socket.close()
        for rank in self.ranks:
            rank.close()

    @property
    def started(self) -> bool:
        return all(rank.pid for rank in self.ranks)

    @property
    def finished(self) -> bool:
        return all(rank.has_finished for rank in self.ranks)

    @property
    def ends(self) -> list[End]:
        return [*self._faults, *(self._end(rank) for rank in self.ranks if rank.has_ended)]

    async def stacks(self) -> list[Stack]:
        loop = asyncio.get_running_loop()
        reads = [loop.run_in_executor(None, rank.read_stack) for rank in self.ranks]
        await asyncio.wait(reads, timeout=STACKS_TIMEOUT)
        dumps = [read.result() if read.done() else "" for read in reads]
        stacks: list[Stack] = []
        for rank, dump in zip(self.ranks, dumps):
            state = "silent" if rank.state == "running" and not dump else rank.state
            if rank.has_timed_out and rank.last_stack:
                state, dump = "timed out", rank.last_stack
            stacks.append(
                {"rank": rank.rank, "node": self._context.name, "state": state, "dump": dump}
            )
        return stacks

    async def _start_torchrun(self) -> None:
        raise NotImplementedError

    async def _start_worker(self, rank: Rank, variables: dict[str, str]) -> int | None:
        raise NotImplementedError

    def _look(self) -> None:
        """Called now and then while the ranks run."""

    @property
    def _torchrun_command(self) -> list[str]:
        folder = self._children.scratch.folder
        torchrun = plan.torchrun_command(self._context.job, self._node, self.lineup, folder)
        return [*torchrun, sys.executable, "-IS", os.path.join(folder, "shim.py")]

    @property
    def _torchrun_variables(self) -> dict[str, str]:
        store = plan.store_to_await(self._context.job, self._node, self.lineup)
        return {"DDPLAUNCH_STORE": store, "DDPLAUNCH_SHIM": self._socket.ticket}

    def _hear(self, call: Call) -> None:
        rank = self.ranks[call.local_rank]
        if call.word == "shim":
            given = processes.parse_variables(call.text)
            del given["DDPLAUNCH_SHIM"]
            self._tasks.append(asyncio.ensure_future(self._start_rank(rank, given)))
        else:
            known = len(rank.breakpoints)
            rank.hear(call)
            for stop in rank.breakpoints[known:]:
                entry: Entry = {"kind": "breakpoint", "rank": rank.rank, "place": stop["place"]}
                self._pump.flush(rank.output)
                self._children.recorder.log(entry)
            self._changed.notify()

    async def _start_rank(self, rank: Rank, given: dict[str, str]) -> None:
        """`given` are the variables that torchrun gave the shim."""
        if not self.admitting:
            return
        try:
            variables = plan.worker_variables(self._context.job, self._node, self.lineup, given)
        except ValueError as error:
            self._fail(f"on {self._context.name}, {error}")
            return
        variables["DDPLAUNCH_HOOK"] = f"{self._socket.ticket} {rank.local_rank}"
        if not self._node["is_python"]:
            variables.setdefault("PYTHONUNBUFFERED", "1")
        if pid := await self._start_worker(rank, variables):
            rank.started(pid)
            if self.started:
                identities = [list(process) for rank in self.ranks for process in rank.living]
                self._children.recorder.note({"ranks": identities})
            self._changed.notify()

    async def _start(
        self, source: Source, command: Command, on_exit: Callable[[int], None]
    ) -> int | None:
        stdout, stderr = self._pump.pipe(source, "stdout"), self._pump.pipe(source, "stderr")
        source.last_output_at = time.monotonic()
        try:
            return await self._spawn(command._replace(stdout=stdout, stderr=stderr), on_exit)
        except OSError as error:
            program = command.argv[0]
            hint = " (check its `#!` line)" if os.path.exists(program) else ""
            self._fail(f"{program} could not start on {self._context.name}: {error.strerror}{hint}")
            return None
        finally:
            os.close(stdout)
            os.close(stderr)

    async def _spawn(self, command: Command, on_exit: Callable[[int], None]) -> int | None:
        return self._children.start(command, on_exit)

    def _on_exit_of(self, rank: Rank) -> Callable[[int], None]:
        return partial(self._rank_exited, rank)

    def _rank_exited(self, rank: Rank, code: int) -> None:
        self._socket.catch_up()  # Its last words may still be waiting.
        rank.exited(code)
        if code and -code not in rank.signals:
            self._pump.flush(rank.output)
            rank.evidence = self._evidence.gather(rank.pid, code in (-signal.SIGKILL, 137))
        self._changed.notify()

    def _torchrun_exited(self, code: int) -> None:
        if self.admitting:
            self._fail(f"torchrun on {self._context.name} {ended_how(code)}", code)

    def _fail(self, message: str, code: int | None = None) -> None:
        if not self._faults:
            self._pump.flush(self._torchrun_output)
            end = fault("node", self._context.name, time.monotonic(), message)
            end["code"], end["tail"] = code, self._text(self._torchrun_output.tail)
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
            "stack": rank.last_stack if failed else "",
        }

    def _text(self, output: bytes) -> str:
        return self._context.session.redact(output.decode(errors="replace"))
