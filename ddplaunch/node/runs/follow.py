"""Streams a run's spool to the launcher."""

from __future__ import annotations

import select
import time
from contextlib import suppress

from ..rpc.session import Session
from ..state import control, spool
from ..state.layout import Layout
from .status import Status, status
from .stop import clean_up

POLL = 0.03
IDLE_POLL = 0.1  # Seconds between looks at a spool that is not growing.


def follow(session: Session, key: str, run: str, offset: int, wait: bool) -> Status:
    """Stream the spool from `offset`: to the end of the run, or only what is there now."""
    session.is_over = True  # A launcher that has vanished would never tell us to leave.
    where = Layout(key, run)
    watch = control.connect(where, "watch") if wait else None
    found = status(session, key, run)  # Before the spool is read, or its last lines may be missed.
    last = float("inf") if wait else spool.end(where.spool)
    while True:
        offset, data = spool.read(where.spool, offset)
        if data:
            session.send({"offset": offset, "clock": time.time()}, data)
            offset += len(data)
            if offset < last:
                continue
        if not watch:
            break
        if select.select([watch], [], [], POLL if data else IDLE_POLL)[0]:
            watch.close()
            watch = control.connect(where, "watch")  # The guard may be starting a successor.
            found = found if watch else status(session, key, run)
    if found["live"] is None:
        with suppress(OSError):
            open(where.fetched, "w").close()
        if wait and "verdict" not in found["state"]:
            clean_up(where)
    return found
