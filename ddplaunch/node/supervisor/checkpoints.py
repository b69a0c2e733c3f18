"""Keeps the checkpoint service, and on the head the copier, in step with the state machine."""

from __future__ import annotations

import asyncio
from typing import Callable, TypeVar

from ..checkpoints.copier import Copier
from ..checkpoints.last_save import LastSave
from ..checkpoints.peers import Reach
from ..checkpoints.service import Service
from ..core import events
from ..core.machine import Machine
from ..core.order import lineup_id
from .context import Context

T = TypeVar("T")


class Checkpoints:
    def __init__(self, context: Context, tell: Callable[[events.Event | events.Log], None]) -> None:
        self.service = Service(
            context.job,
            context.plan["index"],
            context.session.workdir,
            context.credentials,
            context.session.sockets["copies"],
        )
        self._context = context
        self._tell = tell
        self._copier: Copier | None = None
        self._last_save: LastSave | None = None

    def prepare(self, action: events.Prepare, machine: Machine) -> None:
        job, credentials = self._context.job, self._context.credentials
        tell = _in_loop(self._tell, lambda: self._copier is copier)
        copier: Copier = Copier(job, credentials, action, _reach(machine), tell)
        self._copier = copier

    def share(self, done: Callable[[str], None]) -> None:
        """Take a snapshot now, and bring every member to it. For the head, while no ranks run.

        `done` gets the problem, or an empty text. It is not called if the attempt ends first.
        """
        if copier := self._copier:
            copier.share(_in_loop(done, lambda: self._copier is copier))

    def keep_last(self, action: events.KeepLast, machine: Machine) -> None:
        job, credentials = self._context.job, self._context.credentials
        tell = _in_loop(self._tell, lambda: self._last_save is not None)
        if machine.head:
            self._last_save = LastSave(job, credentials, action, _reach(machine), tell)

    def follow(self, machine: Machine) -> None:
        """After every event, and before its actions are carried out."""
        order = machine.order
        self.service.see(order["snapshots"])
        self.service.waiting_in = lineup_id(order) if machine.waits_to_start else None
        self.service.running_in = lineup_id(order) if order["phase"] == "run" else None
        if copier := self._copier:
            is_current = copier.lineup["attempt"] == order["lineup"]["attempt"]
            if machine.head and is_current and order["phase"] in ("prepare", "run"):
                copier.see(_reach(machine))
            else:
                copier.cancel()
                self._copier = None
        if last_save := self._last_save:
            if machine.head and order["phase"] != "end":
                last_save.see(_reach(machine))
            else:
                last_save.cancel()
                self._last_save = None


def _reach(machine: Machine) -> Reach:
    assert machine.head
    return Reach(machine.head.reachable, machine.head.leaving)


def _in_loop(hear: Callable[[T], None], is_wanted: Callable[[], bool]) -> Callable[[T], None]:
    """`hear`, for another thread to call."""
    loop = asyncio.get_running_loop()

    def tell(news: T) -> None:
        loop.call_soon_threadsafe(lambda: hear(news) if is_wanted() else None)

    return tell
