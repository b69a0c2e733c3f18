"""Which runs of a spec this node knows."""

from __future__ import annotations

from typing import TypedDict

from ..relay import keys
from ..rpc.session import Session
from ..state import control, layout, locks
from ..state.journal import read_state
from ..state.layout import Layout


class Found(TypedDict):
    run: str
    running: bool
    peers: list[str]  # Empty while a launcher is still preparing the run.
    entry: list[str]


def find(session: Session, key: str, run: str | None) -> Found | None:
    """The run that is going, or else the latest; with `run`, among those whose id fits it."""
    keys.revoke(key)

    def fits(name: str) -> bool:
        return name.startswith(run or "") or name.endswith(run or "")

    known = layout.runs(key)
    for holder in filter(fits, locks.holders(locks.spec_lock(key))):
        if Layout(key, holder) not in known:
            return {"run": holder, "running": True, "peers": [], "entry": []}
    fitting = [(control.is_running(where), where) for where in known if fits(where.run)]
    for running, where in sorted(fitting, reverse=True):
        if "peers" in (state := read_state(where.journal)):
            peers, entry = state["peers"], state["entry"]
            return {"run": where.run, "running": running, "peers": peers, "entry": entry}
    return None
