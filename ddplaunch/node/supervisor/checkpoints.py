"""Keeps the checkpoint service, and on the head the copier, in step with the state machine."""

from __future__ import annotations

import asyncio
from typing import Callable

from ..checkpoints.copier import Copier
from ..checkpoints.service import Service
from ..core import events
from ..core.machine import Machine
from ..core.order import lineup_id
from .context import Context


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

    def prepare(self, action: events.Prepare, machine: Machine) -> None:
        assert machine.head
        loop = asyncio.get_running_loop()

        def tell(news: events.Event | events.Log) -> None:
            loop.call_soon_threadsafe(lambda: self._tell(news) if self._copier is copier else None)

        job, credentials = self._context.job, self._context.credentials
        copier = self._copier = Copier(job, credentials, action, machine.head.reachable, tell)

    def follow(self, machine: Machine) -> None:
        """After every event, and before its actions are carried out."""
        order = machine.order
        self.service.snapshots = order["snapshots"]
        self.service.waiting_in = lineup_id(order) if machine.waits_to_start else None
        if copier := self._copier:
            is_current = copier.lineup["attempt"] == order["lineup"]["attempt"]
            if machine.head and is_current and order["phase"] in ("prepare", "run"):
                copier.see(machine.head.reachable)
            else:
                copier.cancel()
                self._copier = None
