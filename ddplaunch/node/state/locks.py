"""Who holds a spec, a GPU or a workdir on this machine.

A lock is a socket bound to a name in Linux's abstract namespace. The kernel frees it with its last
holder, so no crash or reboot leaves it stale, and there is no file to leave behind or to share by
NFS. A second socket, whose name adds the run's id, tells others who the holder is.
"""

from __future__ import annotations

import hashlib
import os
import signal
import socket
import time
from contextlib import suppress
from typing import TypedDict

from ..rpc.session import Refusal, Session


class Conflict(TypedDict):
    lock: str
    run: str  # Empty if the holder cannot be told.


def claim(session: Session, run: str, locks: list[str]) -> list[Conflict]:
    """Take whichever of `locks` are free, for as long as this session or its supervisor lives."""
    conflicts: list[Conflict] = []
    for lock in locks:
        try:
            _bind(session, _address(lock))
        except OSError:
            conflicts.append({"lock": lock, "run": next(iter(holders(lock)), "")})
        else:
            mark(session, run, lock)
    return conflicts


def peek(session: Session, locks: list[str]) -> list[Conflict]:
    return [{"lock": lock, "run": run} for lock in locks for run in holders(lock)]


def mark(session: Session, run: str, lock: str) -> None:
    """Appear among the `holders` of `lock`, without excluding anyone."""
    _bind(session, f"{_address(lock)}/{run}/{os.getpid()}")


def holders(lock: str) -> list[str]:
    return sorted({run for run, _ in _marks(lock)})


def evict(session: Session, lock: str) -> None:
    """End the visit of a launcher that holds `lock`, as if it had hung up."""
    for _, pid in _marks(lock):
        with suppress(OSError), open(f"/proc/{pid}/cmdline", "rb") as words:
            if words.read().endswith(b"\0ddplaunch\0"):  # The pid may be from another container.
                os.kill(int(pid), signal.SIGHUP)
    deadline = time.monotonic() + 10
    while holders(lock):
        if time.monotonic() > deadline:
            raise Refusal("The launch could not be ended.", "Run `ddplaunch down` again.")
        time.sleep(0.05)


def spec_lock(key: str) -> str:
    return f"spec {key}"


def workdir_lock(session: Session) -> str:
    """What a running job marks, so that `sync` leaves its code alone."""
    status = os.stat(session.workdir)
    return f"workdir {status.st_dev} {status.st_ino}"


def _marks(lock: str) -> list[list[str]]:
    """Each holder's run and pid."""
    prefix = f"@{_address(lock)}/"
    with open("/proc/net/unix", errors="replace") as table:
        return [line.split()[-1][len(prefix) :].split("/") for line in table if prefix in line]


def _address(lock: str) -> str:
    return "ddplaunch/" + hashlib.sha256(lock.encode()).hexdigest()[:32]


def _bind(session: Session, address: str) -> None:
    if address not in session.sockets:
        holder = socket.socket(socket.AF_UNIX)
        try:
            holder.bind("\0" + address)
        except OSError:
            holder.close()
            raise
        session.sockets[address] = holder
