"""What every part of a supervisor knows, and the timing that they must agree on."""

from __future__ import annotations

import socket
from typing import NamedTuple

from ..core.plan import Job, NodePlan
from ..rpc.session import Session
from ..state.layout import Layout


class Context(NamedTuple):
    session: Session
    job: Job
    plan: NodePlan
    layout: Layout
    variables: dict[str, str]
    secret: bytes
    vault: tuple[socket.socket, socket.socket]  # See `OutputPump`.

    @property
    def name(self) -> str:
        return self.session.settings["name"]

    @property
    def beat(self) -> float:
        """The time between a supervisor's pings to the head."""
        return min(2.0, self.job["node_timeout"] / 10)

    @property
    def overdue(self) -> float:
        """The silence after which a link is taken for broken, and dialled again."""
        return max(3 * self.beat, 2.0)

    @property
    def lease(self) -> float:
        """The silence after which both ends give up: `node_timeout`, and time to dial again."""
        return self.job["node_timeout"] + self.beat + 1.5


def reserve_port() -> socket.socket:
    """A free port that the kernel gives to nobody else, yet torch can bind with SO_REUSEADDR."""
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("", 0))
    return holder
