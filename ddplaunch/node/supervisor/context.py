"""What the guard and every part of a supervisor know."""

from __future__ import annotations

import ctypes
import mmap
import socket
from typing import NamedTuple

from ..core.plan import Job, NodePlan
from ..core.timing import Timing
from ..rpc.session import Session
from ..state.journal import State
from ..state.layout import Layout


class Shared(ctypes.Structure):
    """Memory that the guard shares with its supervisors. Using it can never block."""

    _fields_ = (
        ("heartbeat_at", ctypes.c_double),
        ("lease_end", ctypes.c_double),  # See `Machine.lease_end`.
        ("attempt", ctypes.c_int64),
        ("has_verdict", ctypes.c_bool),
        ("dropped", ctypes.c_int64),  # Lines that the guard has thrown away.
    )

    @classmethod
    def allocate(cls) -> Shared:
        shared = cls.from_buffer(mmap.mmap(-1, ctypes.sizeof(cls)))
        shared.attempt = -1
        return shared


class Context(NamedTuple):
    session: Session
    job: Job
    plan: NodePlan
    timing: Timing
    layout: Layout
    variables: dict[str, str]
    hook_files: dict[str, str]  # Source text by file name.
    secret: bytes  # Shared by the run's nodes.
    token: str  # For callers on this node.
    first_state: State
    shared: Shared
    pipes_to_guard: socket.socket  # See `guard.PipeCopies`.

    @property
    def name(self) -> str:
        return self.session.settings["name"]
