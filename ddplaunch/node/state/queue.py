"""The order in which runs get a node's locks. It is the same on every node, so none can deadlock.

This is Lamport's bakery: a run announces on all its nodes that it is choosing, and takes a ticket
above all that it has seen there. No run goes ahead while another is choosing. Tickets are marks
(see `locks`), so they go with their run.
"""

from __future__ import annotations

import os
import socket
from contextlib import suppress
from typing import NamedTuple

from ..core.plan import Place
from ..rpc.session import Session
from . import locks, sockets
from .layout import CONTROL

_CHOOSING, _TICKETS, _WAITED, _STARTED = "choosing", "tickets", "waited", "started"


class Ticket(NamedTuple):
    number: int
    run: str
    code: str

    def __str__(self) -> str:
        return f"{self.number}_{self.run}_{self.code[:8]}"


def choose(session: Session, run: str) -> int:
    """The highest ticket here. Nobody goes ahead until `enter` or `withdraw`."""
    locks.mark(session, run, _CHOOSING)
    return max((ticket.number for ticket in _tickets(_TICKETS, locks.bound())), default=0)


def withdraw(session: Session) -> None:
    locks.release(session, [_CHOOSING])


def enter(session: Session, run: str, place: Place) -> list[str]:
    """Returns the runs that are in the way, or that use the workdir."""
    if place["code"]:
        os.makedirs(session.workdir, exist_ok=True)
    workdir = [locks.workdir_lock(session)] if place["code"] else []
    for lock in (_TICKETS, *(f"queue {lock}" for lock in (*place["locks"], *workdir))):
        locks.mark(session, str(Ticket(place["ticket"], run, place["code"])), lock)
    withdraw(session)
    return sorted(ahead(session, run, place) | workdir_users(session, run, place))


def ahead(session: Session, run: str, place: Place) -> set[str]:
    """The runs that hold one of our locks, or are to get it first."""
    found = {one["run"] for one in locks.everyones_runs(_CHOOSING)}
    bound, ours = locks.bound(), Ticket(place["ticket"], run, place["code"][:8])
    for lock in place["locks"]:
        found.update(one["run"] for one in locks.conflicts(lock, bound))
        is_shared = not lock.startswith(locks.spec_lock(""))
        found.update(one.run for one in _tickets(f"queue {lock}", bound, is_shared) if one < ours)
    if place["code"]:
        tickets = _tickets(f"queue {locks.workdir_lock(session)}", bound)
        found.update(one.run for one in tickets if one < ours and one.code != ours.code)
    return found - {run}


def workdir_users(session: Session, run: str, place: Place) -> set[str]:
    """Those that have no ticket for it, so that `ahead` cannot tell their code."""
    if not place["code"]:
        return set()
    lock, bound = locks.workdir_lock(session), locks.bound()
    ticketed = {ticket.run for ticket in _tickets(f"queue {lock}", bound)}
    return {one["run"] for one in locks.everyones_runs(lock, bound)} - ticketed - {run}


def count_waiting() -> int:
    waited, started = ({one["run"] for one in locks.everyones_runs(m)} for m in (_WAITED, _STARTED))
    return len(waited - started)


def count_others(run: str) -> int:
    """The runs here besides this one: queued, running, or about to replace another."""
    controls = (name.split("/") for name in locks.bound() if name.startswith(CONTROL))
    replacing = (one["run"] for one in locks.everyones_runs(_CHOOSING))
    return len({*(parts[-1] for parts in controls), *replacing} - {run})


class Reservation:
    """Sockets for the locks, made before the guard forks so that it holds them once they bind."""

    def __init__(self, session: Session, run: str, place: Place) -> None:
        locks.mark(session, run, _WAITED)
        marks = [*place["locks"], locks.workdir_lock(session), _STARTED]
        names = [
            *map(locks.lock_address, place["locks"]),
            *(locks.mark_address(run, m) for m in marks),
        ]
        self._sockets = {name: socket.socket(socket.AF_UNIX) for name in names}
        session.sockets.update(self._sockets)

    def take(self) -> bool:
        """False if a plain `up` was quicker."""
        with suppress(OSError):
            for name, holder in self._sockets.items():
                if not holder.getsockname():
                    holder.bind("\0" + name)
            return True
        return False


def _tickets(lock: str, bound: sockets.Owners, of_everyone: bool = True) -> list[Ticket]:
    marks = (one for one in locks.everyones_runs(lock, bound) if of_everyone or not one["user"])
    parts = (one["run"].split("_") for one in marks)
    return [Ticket(int(p[0]), p[1], p[2]) for p in parts if len(p) == 3 and p[0].isdigit()]
