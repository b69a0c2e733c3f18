"""What the guard and every part of a supervisor know."""

from __future__ import annotations

import socket
from typing import NamedTuple

from ..core.plan import Job, NodePlan
from ..core.timing import Timing
from ..rpc.session import Session
from ..shell.limits import Limits
from ..state.journal import State
from ..state.layout import Layout
from ..state.queue import Reservation
from .shared import Shared


class Context(NamedTuple):
    session: Session
    job: Job
    plan: NodePlan
    timing: Timing
    layout: Layout
    variables: dict[str, str]
    limits: Limits
    hook_files: dict[str, str]  # Source text by file name.
    secret: bytes  # Shared by the run's nodes.
    credentials: str  # Likewise, for copying checkpoints.
    token: str  # For callers on this node.
    first_state: State
    shared: Shared
    pipes_to_guard: socket.socket  # See `guard.PipeCopies`.
    reservation: Reservation | None  # For a queued run.

    def renew(self, variables: dict[str, str], python: str | None) -> None:
        """Take on the job's environment as it is now."""
        self.variables.clear()
        self.variables.update({**variables, **self.plan["env"], **self.layout.marks})
        self.plan["python"] = python or self.plan["python"]
        if self.plan["is_python"]:
            self.plan["program"][0] = self.plan["python"]

    @property
    def name(self) -> str:
        return self.session.settings["name"]
