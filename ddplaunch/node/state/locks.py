"""Who holds a spec, a GPU or a workdir on this machine.

A lock is a socket bound to a name in Linux's abstract namespace. The kernel frees it with its last
holder, so no crash or reboot leaves it stale, and there is no file to leave behind or to share by
NFS. A mark is a second socket, whose name adds the holder's run and pid.

Any user can bind any name, so a socket counts only together with its owner.
"""

from __future__ import annotations

import hashlib
import os
import pwd
import re
import signal
import socket
import time
from contextlib import suppress
from typing import TypedDict

from ..rpc.session import Refusal, Session
from . import sockets

UID_VARIABLE = "DDPLAUNCH_UID"  # Set in an image's container: rootless podman makes everyone root.
_NOBODY = 65534  # Every other user, seen from there.
_PREFIX = "ddplaunch/"
_SUPERVISOR = b"ddplaunch-super"  # Its name in `ps`.


class Conflict(TypedDict):
    lock: str
    run: str  # Empty if it cannot be told.
    user: str  # Empty for ourselves.


def claim(session: Session, run: str, locks: list[str]) -> list[Conflict]:
    """Take whichever of `locks` are free, for as long as this session or its supervisor lives."""
    owners = bound()
    taken = []
    for lock in locks:
        if all(holder == run for holder, _ in _marks(lock, owners, os.getuid())):
            with suppress(OSError):
                _bind(session, lock_address(lock))
                mark(session, run, lock)
                taken.append(lock)
    refused = [lock for lock in locks if lock not in taken]
    # A holder that has just left is reported too, so that the caller tries again.
    return [
        conflict
        for lock in refused
        for conflict in peek(session, [lock]) or [{"lock": lock, "run": "", "user": ""}]
    ]


def release(session: Session, locks: list[str]) -> None:
    """Give up those of `locks` that this session holds, with their marks."""
    for address in list(session.sockets):
        if address.startswith(tuple(map(_address, locks))):
            session.sockets.pop(address).close()


def peek(session: Session, locks: list[str]) -> list[Conflict]:
    """Who holds each of `locks`."""
    owners = bound()
    return [conflict for lock in locks for conflict in conflicts(lock, owners)]


def conflicts(lock: str, owners: sockets.Owners) -> list[Conflict]:
    owner = owners.get(lock_address(lock), os.getuid())
    runs = sorted({run for run, _ in _marks(lock, owners, owner)})
    if not runs and lock_address(lock) in owners:
        runs = [""]
    return [{"lock": lock, "run": run, "user": user_name(owner)} for run in runs]


def bound() -> sockets.Owners:
    return sockets.owners(_PREFIX)


def mark(session: Session, run: str, lock: str) -> None:
    """Appear among the `holders` of `lock`, without excluding anyone."""
    _bind(session, mark_address(run, lock))


def mark_address(run: str, lock: str) -> str:
    return f"{_address(lock)}/{run}/{os.getpid()}"


def holders(lock: str) -> list[str]:
    """This user's runs that have marked `lock`."""
    return sorted({run for run, _ in _marks(lock, bound(), os.getuid())})


def everyones_runs(lock: str, owners: sockets.Owners | None = None) -> list[Conflict]:
    """The runs that have marked `lock`. Another user's count only while they have a supervisor."""
    owners = bound() if owners is None else owners
    return [
        {"lock": lock, "run": run, "user": user_name(user)}
        for user in sorted(set(owners.values()))
        for run in sorted({run for run, _ in _marks(lock, owners, user)})
        if user == os.getuid() or _has_supervisor(user)
    ]


def who(holder: Conflict) -> str:
    """The beginning of a sentence."""
    run = f"Run {holder['run']}" if holder["run"] else "Another run"
    return f"{run} of {holder['user']}" if holder["user"] else run


def how_to_free(holder: Conflict) -> str:
    if holder["run"] and not holder["user"]:
        return f"Stop it with `ddplaunch down --run {holder['run']}`"
    return "Ask them to stop it" if holder["user"] else "Wait for it to end"


def evict(session: Session, lock: str, run: str) -> None:
    """End the agent that is preparing `run`, as if its launcher had hung up."""
    for holder, pid in _marks(lock, bound(), os.getuid()):
        with suppress(OSError), open(f"/proc/{pid}/cmdline", "rb") as words:
            # The pid may be from another container, and mean another process here.
            if holder == run and words.read().endswith(b"\0ddplaunch\0"):
                os.kill(int(pid), signal.SIGHUP)
    deadline = time.monotonic() + 10
    while run in holders(lock):
        if time.monotonic() > deadline:
            fix = f"Run `ddplaunch down --run {run}` again."
            raise Refusal("The launch could not be ended.", fix)
        time.sleep(0.05)


def spec_lock(key: str) -> str:
    return f"spec {key}"


def origin_lock(origin: str) -> str:
    """What a run marks to show where it was launched from, even before it has started."""
    return f"origin {origin}"


def workdir_lock(session: Session) -> str:
    """What a running job marks, so that `sync` leaves its code alone."""
    status = os.stat(session.workdir)
    return f"workdir {status.st_dev} {status.st_ino}"


def _marks(lock: str, bound: dict[str, int], user: int) -> list[tuple[str, str]]:
    """The run and the pid in each of `user`'s marks."""
    pattern = re.compile(rf"{_address(lock)}/([\w-]+)/(\d+)", re.ASCII)
    matches = (pattern.fullmatch(name) for name, owner in bound.items() if owner == user)
    return [(match[1], match[2]) for match in matches if match]


def _has_supervisor(user: int) -> bool:
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError), open(f"/proc/{pid}/comm", "rb") as name:
            if name.read().strip() == _SUPERVISOR:
                owner = os.stat(f"/proc/{pid}").st_uid
                if owner == user or (user == sockets.UNKNOWN_USER and owner != os.getuid()):
                    return True
    return False


def _address(lock: str) -> str:
    return _PREFIX + hashlib.sha256(lock.encode()).hexdigest()[:32]


def lock_address(lock: str) -> str:
    """Users share a GPU's lock. A spec's is each user's own, since `~` is."""
    user = os.environ.get(UID_VARIABLE) or os.getuid()
    return _address(f"{lock} of {user}" if lock.startswith(spec_lock("")) else lock)


def user_name(user: int) -> str:
    if user == os.getuid():
        return ""
    if user in (sockets.UNKNOWN_USER, _NOBODY):
        return "another user"
    with suppress(KeyError):
        return f"user {pwd.getpwuid(user).pw_name}"
    return f"user {user}"


def _bind(session: Session, address: str) -> None:
    if address not in session.sockets:
        holder = socket.socket(socket.AF_UNIX)
        try:
            holder.bind("\0" + address)
        except OSError:
            holder.close()
            raise
        session.sockets[address] = holder
