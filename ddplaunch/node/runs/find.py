"""Which runs of a spec this node knows."""

from __future__ import annotations

from typing import Any, TypedDict

from ..relay import keys
from ..rpc.session import Session
from ..state import control, layout, locks
from ..state.journal import read_state
from ..state.layout import Layout
from .status import status


class Found(TypedDict):
    run: str
    key: str
    phase: str  # "preparing" (a launcher has yet to start it), "queued", "running" or "ended".
    peers: list[str]
    entry: list[str]
    labels: dict[str, Any]


class Findings(TypedDict):
    runs: list[Found]
    from_origin: list[str]  # The live runs that were launched from there, with whatever key.


def find(session: Session, key: str, origin: str, run: str | None) -> Findings:
    """The live runs, or else the latest; with `run`, those whose id begins or ends with it."""
    keys.revoke(key)
    locked = locks.holders(locks.spec_lock(key))
    ids = {*locked, *(where.run for where in layout.runs(key))}
    places = [
        Layout(key, id) for id in sorted(ids) if id.startswith(run or "") or id.endswith(run or "")
    ]
    live = [where for where in places if where.run in locked or control.is_running(where)]
    if run and not places:  # It may be another spec's run, whose id an error showed.
        every_key = layout.keys()
        live = list(filter(control.is_running, (Layout(other, run) for other in every_key)))
    found = [_describe(session, where, is_live=True) for where in live]
    for where in reversed(places):
        if where not in live and (run or not found):
            ended = _describe(session, where, is_live=False)
            found += [ended] if ended["peers"] else []
    return {"runs": found, "from_origin": locks.holders(locks.origin_lock(origin))}


def _describe(session: Session, where: Layout, is_live: bool) -> Found:
    state, phase = read_state(where.journal), "running" if is_live else "ended"
    if is_live and "peers" not in state:
        if control.is_running(where):  # Its folder was removed, but its supervisor still knows.
            state = status(session, where.key, where.run)["state"]
        else:
            phase = "preparing"
    return {
        "run": where.run,
        "key": where.key,
        "phase": "queued" if phase == "running" and state.get("is_queued") else phase,
        "peers": state.get("peers", []),
        "entry": state.get("entry", []),
        "labels": state.get("labels", {}),
    }
