"""A queued run on one node: it waits for its locks, and then does what `up` would have done.

`setup` and a login wait for their own children, so they run in a process of their own.
"""

from __future__ import annotations

import asyncio
import json
import os
import socket
from contextlib import suppress
from typing import Callable

from ..core import events
from ..files.sync import frozen
from ..rpc.session import Refusal
from ..shell import commands
from ..shell.environment import forget_login, job_environment
from ..state import queue
from ..system import processes, sockets
from .context import Context
from .job.children import Children
from .output_pump import Source

POLL = 0.25  # For each run that is ahead.
LONGEST_POLL = 2.0


class Turn:
    """Make it before any thread has started, since it forks."""

    def __init__(self, context: Context) -> None:
        assert context.plan["queued"] and context.reservation
        self._context = context
        self._queued = context.plan["queued"]
        self._reservation = context.reservation
        self._channel, theirs = socket.socketpair()
        with theirs:
            if not (pid := os.fork()):
                try:
                    self._channel.close()
                    self._prepare_when_told(theirs)
                finally:
                    os._exit(0)
        self.pid = pid

    async def wait(self, tell: Callable[[events.Event], None]) -> None:
        while (count := len(self._in_the_way())) or not self._reservation.take():
            await asyncio.sleep(min(POLL * max(count, 1), LONGEST_POLL))
        tell(events.TurnCame())

    async def get_ready(self, children: Children) -> str:
        """Returns the problem, if there is one."""
        context = self._context
        output = children.pump.pipe(Source("setup", 0), "stdout")
        with suppress(OSError):
            sockets.send_descriptors(self._channel, b"g", [output])
        os.close(output)
        # The channel stays open, and so the process, as the parent of the login's daemons.
        reader, self._writer = await asyncio.open_connection(sock=self._channel, limit=1 << 24)
        problem, variables, python = json.loads(await reader.readline() or '["it was killed",0,0]')
        children.pump.flush()
        if problem:
            return f"{context.name} could not be prepared: {context.session.redact(problem)}"
        context.renew(variables, python)
        return ""

    def _in_the_way(self) -> set[str]:
        session, run, place = self._context.session, self._context.job["run"], self._queued["place"]
        if ahead := queue.ahead(session, run, place):
            return ahead
        users = queue.workdir_users(session, run, place)
        return set() if users and frozen.is_in_place(session, place["code"]) else users

    def _prepare_when_told(self, supervisor: socket.socket) -> None:
        processes.prctl(processes.PR_SET_NAME, b"ddplaunch-turn")
        supervisor.recv(1, socket.MSG_PEEK)
        (output,) = sockets.receive_descriptors(supervisor, 1)[1]
        answer: list[object]
        with open(output, "wb", buffering=0) as stream:
            try:
                answer = ["", *self._prepare(stream.write)]
            except Refusal as refusal:
                answer = [refusal.what, None, None]
            except OSError as error:
                answer = [str(error), None, None]
        supervisor.sendall(json.dumps(answer).encode() + b"\n")
        supervisor.recv(1)

    def _prepare(self, show: Callable[[bytes], object]) -> tuple[dict[str, str], str | None]:
        session, setup = self._context.session, self._queued["setup"]
        session.send = lambda head, body=b"": show(body)  # type: ignore[method-assign,assignment]
        forget_login()
        with frozen.installed(session, self._queued["place"]["code"]):
            if setup and (code := commands.set_up(session, setup)):
                raise Refusal(f"`setup` failed with exit code {code}.")
        return job_environment(session)
