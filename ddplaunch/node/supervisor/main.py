"""A supervisor's life: obey the head's orders, attempt after attempt, until there is a verdict."""

from __future__ import annotations

import asyncio
import os
import signal
import time
from contextlib import suppress
from functools import partial
from typing import Awaitable

from ..core import outcome
from ..core.outcome import End, Stack, Verdict
from ..core.plan import Lineup
from ..relay import supervisor_channel
from ..rpc.connection import BROKEN, Connection
from ..state import retention
from ..state.journal import Journal, read_state
from ..state.spool import Spool
from ..system import processes
from ..system.condition import Condition
from . import control_server, link, on_exit
from .attempt import Attempt
from .children import Children
from .context import Context
from .coordinator import Coordinator
from .fork_client import ForkClient
from .output_pump import OutputPump


def supervise(context: Context, crash: str | None, heart: int) -> None:
    async def main() -> None:
        await Supervisor(context, crash).live(heart)

    processes.prctl(processes.PR_SET_NAME, b"ddplaunch-super")
    asyncio.new_event_loop().run_until_complete(main())


class Supervisor:
    def __init__(self, context: Context, crash: str | None) -> None:
        self.changes = Condition()
        self.spool = Spool(context.layout.spool)
        self.attempt: Attempt | None = None
        self._context = context
        self._journal = Journal(context.layout.journal)
        self._pump = OutputPump(self.spool, context.vault)
        self._children = Children()
        self._resident = ForkClient(context, self._children, self._pump, self.spool, self.changes)
        self._uplink = link.Uplink(context, self.changes)
        self._is_head = context.plan["index"] == 0
        self._coordinator = (
            Coordinator(context, self._journal, self.spool) if self._is_head else None
        )
        self._nonces: set[bytes] = set()
        self._number = -1  # Of the last attempt that we acted on.
        self._stacks: list[Stack] = []
        self._began = 0.0
        self._breaks: list[End] = []  # Of the relay, in this attempt.
        self._request = ""
        self._killed_at = 0.0
        self._leaving: list[End] = []  # Once the machine is shutting down.
        self._orphaned = False
        self._verdict: Verdict | None = None
        self._crash: End | None = None
        if crash:
            state = read_state(context.layout.journal)
            self._number, self._verdict = state["attempt"], state.get("verdict")
            who = f"the head, {context.name}," if self._is_head else context.name
            # The guard took a moment to clear up, in which other ranks may have failed.
            self._crash = outcome.fault(
                "lost" if self._is_head else "node",
                context.name,
                time.monotonic() - 1,
                f"the supervisor on {who} {crash}",
            )

    async def live(self, heart: int) -> None:
        if self._verdict:  # The supervisor before us died in its last moments.
            return
        sockets, loop = self._context.session.sockets, asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGTERM, self._leave)
        await asyncio.start_unix_server(
            partial(control_server.attend, self), sock=sockets["control"]
        )
        await asyncio.start_server(self._answer, sock=sockets["link"], backlog=4096)
        ports = [peer["link_port"] for peer in self._context.job["peers"]]
        supervisor_channel.watch(self._context.session, ports, self._relay_failed)
        loop.run_in_executor(None, retention.prune)
        duties = (self._serve(), self._uplink.keep(), self._keep_reporting(heart))
        tasks = [loop.create_task(duty) for duty in duties]
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        done.pop().result()

    def ask_to_stop(self, word: str) -> None:
        self._request = max(self._request, word, key=outcome.REQUESTS.index)
        if word == "kill":
            self._killed_at = time.monotonic()
        self.changes.notify()

    async def _serve(self) -> None:
        duties: list[Awaitable[object]] = [self._take_part(), self._watch_lease()]
        if self._coordinator and self._crash:
            duties.append(self._coordinator.abandon(self._number, self._crash))
        elif self._coordinator:
            duties.append(self._coordinator.lead())
        _, inherited, *_ = await asyncio.gather(*duties)
        assert self._verdict
        if self._context.job["on_exit"] and (self._is_head or inherited):
            began = time.monotonic()
            trouble = await on_exit.run_on_exit(
                self._context,
                self._verdict,
                self._children,
                self._pump,
                lambda: self._killed_at > began + 2,  # Not by the kill that was meant for the job.
            )
            if trouble:
                self.spool.append({"notice": trouble})
            await self._children.sweep()
        self._pump.flush()
        self.spool.close()
        self._journal.write({"dropped": self.spool.dropped})
        self._journal.close(trim=True)

    async def _take_part(self) -> None:
        self._resident.prepare()
        while True:
            await self.changes.until(lambda: self._over or self._next)
            if self._over:
                self._resident.retire()
            await self._children.sweep(courtesy=0)  # torchrun ends last.
            if self._over or not (lineup := self._next):
                break
            await self._play(lineup)
        order = self._uplink.order
        self._verdict = order["verdict"] if order and order["verdict"] else self._own_verdict()
        self._pump.flush()
        self._journal.write({"verdict": self._verdict})
        self.spool.append({"verdict": self._verdict})
        self._report()
        self.changes.notify()

    def _own_verdict(self) -> Verdict:
        job = self._context.job
        head = job["peers"][0]["name"]
        message = f"the head, {head}, was lost: silent for {job['node_timeout']:g} s"
        loss = outcome.fault("lost", head, 0, message)
        return outcome.headless("stopped" if self._request else "lost", max(self._number, 0), loss)

    async def _play(self, lineup: Lineup) -> None:
        context = self._context
        self._number, self._crash, self._stacks = lineup["attempt"], None, []
        self._journal.write({"attempt": self._number})
        self.attempt, self._began, self._breaks = None, time.monotonic(), []
        self._pump.begin_attempt()
        if context.plan["index"] in lineup["members"]:
            self._resident.prepare()
            self.attempt = Attempt(
                context, lineup, self._children, self._resident, self._pump, self.changes
            )
            await asyncio.gather(self.attempt.run(self._halt), self._take_stacks(self.attempt))
        self.changes.notify()

    async def _take_stacks(self, attempt: Attempt) -> None:
        await self.changes.until(lambda: not attempt.busy or self._owes_stacks)
        if attempt.busy:
            self._stacks = await attempt.stacks()
            self.changes.notify()

    async def _watch_lease(self) -> bool:
        """Notice the loss of the head. Returns whether `on_exit` then falls to this node."""
        context = self._context

        def expired() -> bool:
            patience = context.overdue if self._request or self._leaving else context.lease
            return not self._is_head and self._uplink.unheard > patience

        await self.changes.until(lambda: self._over or expired(), tick=min(0.5, context.beat))
        if self._over:
            return False
        self._orphaned = True
        self.changes.notify()
        lost = self._uplink.order["lost"] if self._uplink.order else []
        return bool(context.job["on_exit"]) and await on_exit.call_the_roll(context, lost)

    async def _answer(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(*BROKEN):
            index = await link.answer(self._context, self._nonces, reader, writer)
            line = Connection(reader, writer)
            if self._coordinator:
                await self._coordinator.serve(index, line)
            else:
                line.send({"orphaned": self._uplink.unheard > self._context.overdue})
        writer.close()

    async def _keep_reporting(self, heart: int) -> None:
        pulsed = 0.0

        def report() -> bool:
            nonlocal pulsed
            if time.monotonic() - pulsed > 1:
                pulsed = time.monotonic()
                with suppress(OSError):  # The job can do without its guard.
                    os.write(heart, b"\0")
            self._report()
            return False

        await self.changes.until(report)

    def _report(self) -> None:
        attempt = self.attempt
        ends = attempt.ends if attempt else [self._crash] if self._crash else []
        self._uplink.last_output_at = attempt.last_output_at if attempt else time.monotonic
        self._uplink.report(
            {
                "attempt": self._number,
                "started": bool(attempt and attempt.started),
                "busy": bool(attempt and attempt.busy),
                "ends": self._leaving + self._breaks + ends,
                "stacks": self._stacks,
                "request": self._request,
                "done": self._verdict is not None,
            }
        )

    def _relay_failed(self, what: str, since: float) -> None:
        if since == supervisor_channel.FOR_GOOD:
            self.spool.append({"notice": f"{self._context.name} is cut off: {what}."})
        if self.attempt and self.attempt.busy and since > self._began and not self._breaks:
            self._breaks = [outcome.fault("node", self._context.name, time.monotonic(), what)]
            self.changes.notify()

    def _leave(self) -> None:
        message = f"{self._context.name} is shutting down: its supervisor got SIGTERM"
        self._leaving = [outcome.fault("lost", self._context.name, time.monotonic(), message)]
        self.changes.notify()

    def _halt(self) -> str:
        order = self._uplink.order
        phase = order["phase"] if order and order["lineup"]["attempt"] == self._number else "kill"
        if "kill" in (phase, self._request):
            return "kill"
        if self._request or self._leaving or self._orphaned:
            return "stop"
        return "" if phase == "run" or self._owes_stacks else "stop"

    @property
    def _owes_stacks(self) -> bool:
        return bool(self._uplink.order and self._uplink.order["stacks"] and not self._stacks)

    @property
    def _over(self) -> bool:
        order = self._uplink.order
        # A node that has been given up waits only to learn whether the run goes on without it.
        dismissed = order and self._next and self._context.plan["index"] in order["lost"]
        return bool(self._orphaned or dismissed or (order and order["verdict"]))

    @property
    def _next(self) -> Lineup | None:
        order = self._uplink.order
        return order["lineup"] if order and order["lineup"]["attempt"] > self._number else None
