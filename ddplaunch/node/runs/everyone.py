"""Every live run on this node, of any spec and any user."""

from __future__ import annotations

from typing import Any, TypedDict

from ..rpc.session import Session
from ..state import locks
from ..state.layout import Layout
from .status import status


class Live(TypedDict):
    run: str
    user: str  # Empty for our own login, whose runs alone we can read.
    labels: dict[str, Any]
    is_queued: bool


def live_runs(session: Session) -> list[Live]:
    found: list[Live] = []
    for name, owner in locks.bound().items():
        parts = name.split("/")
        if len(parts) == 4 and name == (where := Layout(*parts[2:])).control:
            user = locks.user_name(owner)
            state = {} if user else status(session, *where)["state"]
            labels, is_queued = state.get("labels", {}), state.get("is_queued", False)
            found.append({"run": where.run, "user": user, "labels": labels, "is_queued": is_queued})
    return found
