"""A supervisor: it tells the state machine what happens, and does what the machine decides."""

from __future__ import annotations

import asyncio
import os
import signal
import socket
import time
from collections import deque
from functools import partial
from typing import TYPE_CHECKING, Awaitable, Callable, Iterator

from ..core import events
from ..core.entries import warning
from ..core.machine import Machine, Memory
from ..core.outcome import Verdict
from ..core.plan import Lineup
from ..relay import supervisor_channel
from ..state import control, retention, scratch
from ..state.journal import overview_of, read_state
from ..state.recorder import Recorder
from ..system import processes, sockets
from ..system.condition import Condition
from . import control_server
from .context import Context
from .fetchers import Fetchers
from .job import on_exit, sampling
from .job.attempt import Attempt
from .job.children import Children
from .job.fork_client import ForkClient
from .job.with_launch import LaunchAttempt
from .job.with_run import RunAttempt
from .links import Links
from .output_pump import OutputPump

if TYPE_CHECKING:
    from .checkpoints import Checkpoints
    from .turn import Turn


def supervise(context: Context, pipes: dict[int, bytes], crash: str | None) -> None:
    """`pipes` and `crash` are what a supervisor before this one has left."""

    async def main() -> None:
        await Supervisor(context, pipes, crash, turn).run()

    processes.prctl(processes.PR_SET_NAME, b"ddplaunch-super")
    turn = None
    if context.plan["queued"]:
        from .turn import Turn

        turn = Turn(context)
    asyncio.new_event_loop().run_until_complete(main())


class Supervisor:
    def __init__(
        self, context: Context, pipes: dict[int, bytes], crash: str | None, turn: Turn | None
    ) -> None:
        self._context = context
        self._turn = turn
        self._changed = Condition()
        state = (crash and read_state(context.layout.journal)) or context.first_state
        self._recorder = Recorder(context.layout, context.token, state)
        self._pump = OutputPump(self._recorder, context.pipes_to_guard, pipes)
        self._children = Children(context, self._recorder, self._pump)
        self._forks = ForkClient(context, self._children, self._changed)
        self._links = Links(context, lambda *sent: self._handle(events.Received(*sent)))
        self._machine = Machine(
            context.job, context.plan["index"], context.timing, time.monotonic(), _free_ports()
        )
        self._memory: Memory | None = context.shared.recall()
        if crash and self._memory:
            self._machine.recover(self._memory, crash)
        self._checkpoints: Checkpoints | None = None
        self._attempt: Attempt | None = None
        self._began_at = 0.0
        self._on_exit_killed = False
        self._fetchers = Fetchers()
        self._tasks: list[asyncio.Task[None]] = []
        self._dropped_by_guard = 0
        # What takes time is done in order, each step after the one before.
        self._steps: asyncio.Queue[Callable[[], Awaitable[None]] | None] = asyncio.Queue()
        self._bug: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    async def run(self) -> None:
        context, loop = self._context, asyncio.get_running_loop()
        listeners = context.session.sockets
        loop.add_signal_handler(signal.SIGTERM, self._handle, events.ShuttingDown())
        attend = partial(control_server.attend, context.token, self._serve, self._fetchers)
        await asyncio.start_unix_server(attend, sock=listeners["control"])
        await asyncio.start_server(self._links.answer, sock=listeners["link"], backlog=4096)
        ports = [[peer["link_port"], peer["copy_port"]] for peer in context.job["peers"]]
        supervisor_channel.watch(context.session, ports, self._relay_failed)
        loop.run_in_executor(None, retention.prune)
        if self._turn:
            self._children.permanent.add(self._turn.pid)
            self._in_background(self._turn.wait(self._handle))
        else:
            self._begin_services()
        tasks = [loop.create_task(self._observe()), loop.create_task(self._take_steps())]
        done, _ = await asyncio.wait([*tasks, self._bug], return_when=asyncio.FIRST_COMPLETED)
        done.pop().result()

    def _begin_services(self) -> None:
        """Those that read the workdir."""
        if self._context.job["checkpoints"]:
            self._copies()
        self._forks.prepare()

    def _copies(self) -> Checkpoints:
        from .checkpoints import Checkpoints  # With `ssl`, which other runs can do without.

        self._checkpoints = self._checkpoints or Checkpoints(self._context, self._hear_copier)
        return self._checkpoints

    async def _get_ready(self, turn: Turn) -> None:
        self._recorder.note({"is_queued": False})
        if not (problem := await turn.get_ready(self._children)):
            self._begin_services()
        self._handle(events.GotReady(problem))

    async def _look_for(self, path: str) -> None:
        full = os.path.join(self._context.session.workdir, path)
        looking = asyncio.get_running_loop().run_in_executor(None, os.path.exists, full)
        await asyncio.wait([looking], timeout=1)  # The disk may be stalled.
        self._handle(events.Looked(path, looking.done() and looking.result()))

    def _in_background(self, work: Awaitable[None]) -> None:
        async def run() -> None:
            try:
                await work
            except Exception as bug:
                self._bug.set_exception(bug)

        self._tasks.append(asyncio.ensure_future(run()))

    def _handle(self, event: events.Event) -> None:
        try:
            actions = self._machine.handle(event, time.monotonic())
            self._publish()
            for action in actions:
                self._act(action)
        except Exception as bug:  # In a callback, asyncio would only log it.
            self._bug.set_exception(bug)

    def _publish(self) -> None:
        machine, shared = self._machine, self._context.shared
        shared.lease_end = machine.lease_end
        if machine.memory != self._memory:
            self._memory = machine.memory
            shared.remember(self._memory)
            overview = overview_of(self._context.job, machine.order)
            if overview != self._recorder.state.get("overview"):
                self._recorder.note({"overview": overview})
        if self._checkpoints:
            self._checkpoints.follow(machine)

    def _hear_copier(self, news: events.Event | events.Log) -> None:
        if isinstance(news, events.Log):
            self._act(news)
        else:
            self._handle(news)

    def _act(self, action: events.Action) -> None:
        if isinstance(action, events.Send):
            self._links.send(*action)
        elif isinstance(action, events.Log):
            if action.entry["kind"] == "failure":
                self._recorder.note({"failures": [action.entry["failure"]]})
            self._recorder.log(action.entry)
        elif isinstance(action, events.GetReady):
            assert self._turn
            self._in_background(self._get_ready(self._turn))
        elif isinstance(action, events.Begin):
            self._begin(*action)
        elif isinstance(action, events.Prepare):
            self._copies().prepare(action, self._machine)
        elif isinstance(action, events.Share):
            self._copies().share(lambda problem: self._handle(events.Shared(action.step, problem)))
        elif isinstance(action, events.KeepLast):
            self._copies().keep_last(action, self._machine)
        elif isinstance(action, events.Start):
            assert self._attempt
            self._attempt.start(action.lineup)
        elif isinstance(action, events.Advance):
            assert self._attempt
            self._attempt.advance(action.step)
        elif isinstance(action, events.EndRanks):
            assert self._attempt
            self._attempt.end(action.how)
        elif isinstance(action, events.TakeStacks):
            assert self._attempt
            self._attempt.keep_stacks()
        elif isinstance(action, events.LookFor):
            self._in_background(self._look_for(action.path))
        elif isinstance(action, events.Conclude):
            self._context.shared.has_verdict = True
            self._fetchers.expect()
            self._recorder.note({"verdict": action.verdict})
            self._steps.put_nowait(partial(self._conclude, action.verdict))
        elif isinstance(action, events.RunOnExit):
            self._steps.put_nowait(partial(self._run_on_exit, action.verdict))
        elif isinstance(action, events.KillOnExit):
            self._on_exit_killed = True
        else:
            self._steps.put_nowait(None)

    async def _observe(self) -> None:
        shared = self._context.shared
        while True:
            attempt, shared.heartbeat_at = self._attempt, time.monotonic()
            if attempt:
                self._handle(events.Observed(attempt.progress, attempt.last_output_at))
            else:
                self._handle(events.Observed(None, 0))
            dropped = shared.dropped
            self._recorder.count_dropped(dropped - self._dropped_by_guard)
            self._dropped_by_guard = dropped
            await self._changed.wait(self._machine.tick)

    async def _take_steps(self) -> None:
        while step := await self._steps.get():
            await step()
        if self._context.job["has_results"]:  # The locks keep a queued run from the files.
            await self._fetchers.wait(lambda: self._on_exit_killed)
        if self._checkpoints:
            service = self._checkpoints.service
            service.close()
            await self._changed.until(lambda: service.is_closed, 10, tick=0.005)
        self._pump.flush()
        self._recorder.close()
        await self._changed.until(lambda: self._recorder.is_closed, tick=0.005)
        scratch.remove(self._context.layout)

    def _begin(self, lineup: Lineup, takes_part: bool) -> None:
        self._recorder.note({"attempt": lineup["attempt"], "ranks": []})
        self._steps.put_nowait(partial(self._end_torchrun, self._attempt))
        self._attempt, self._began_at = None, time.monotonic()
        if takes_part:
            watcher = self._checkpoints.service if self._checkpoints else None
            given = self._context, lineup, self._children, self._changed, watcher
            has_script = self._context.job["has_script"]
            self._attempt = LaunchAttempt(*given) if has_script else RunAttempt(*given, self._forks)
            self._steps.put_nowait(self._attempt.run)

    async def _end_torchrun(self, attempt: Attempt | None) -> None:
        """It ends last, since it holds the store that another node's rank may still need."""
        await self._children.sweep(courtesy=0)
        self._pump.flush()
        if attempt:
            attempt.close()

    async def _conclude(self, verdict: Verdict) -> None:
        for task in self._tasks:
            task.cancel()
        self._forks.retire()
        await self._end_torchrun(self._attempt)
        self._recorder.log({"kind": "verdict", "verdict": verdict})

    async def _run_on_exit(self, verdict: Verdict) -> None:
        def killed() -> bool:
            return self._on_exit_killed

        if self._context.job["has_results"]:
            await self._fetchers.wait(killed)
        if not killed():
            await on_exit.run(self._context, verdict, self._children, killed)
        self._handle(events.OnExitEnded())

    async def _serve(self, word: control.Word) -> control.Answer:
        attempt, recorder = self._attempt, self._recorder
        if word == "stacks":
            return {"stacks": await attempt.stacks() if attempt else []}
        if word == "sample":
            return {"samples": await sampling.sample(attempt.ranks) if attempt else []}
        if word == "all-stopped":
            self._handle(events.AllStopped())
        elif word == "head-gone":
            self._handle(events.HeadGone())
        elif word == "stop" or word == "replace" or word == "kill":
            self._handle(events.Requested(word))
        else:
            self._fetchers.hear(word)
        ranks = attempt.ranks if attempt else []
        answer: control.Answer = {
            "pid": os.getpid(),
            "ranks": [rank.status for rank in ranks],
            "breakpoints": [stop for rank in ranks for stop in rank.breakpoints],
            "activity": attempt.activity if attempt else "",
            "dropped": recorder.dropped,
            "silences": self._machine.silences,
        }
        if word == "status":
            answer["state"] = recorder.state
        if self._machine.stage == "holding":
            answer["waits_for"] = "nodes"
        elif self._machine.stage == "gone" and recorder.is_stalled:
            answer["waits_for"] = "disk"
        return answer

    def _relay_failed(self, what: str, since: float) -> None:
        if since == supervisor_channel.FOR_GOOD:
            self._recorder.log(warning(self._context.name, f"It is cut off: {what}."))
        if since > self._began_at:
            self._handle(events.Faulted(what))


def _free_ports() -> Iterator[int]:
    """An attempt takes two, which stay reserved until the next attempt has taken its own."""
    held: deque[socket.socket] = deque()
    while True:
        held.append(sockets.reserve_port())
        if len(held) > 2:
            held.popleft().close()
        yield held[-1].getsockname()[1]
