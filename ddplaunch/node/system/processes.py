"""Finding, following and ending processes, never by a bare pid that may have been reused."""

from __future__ import annotations

import os
import select
import signal
import subprocess
import time
from contextlib import suppress
from typing import Callable, Collection, Iterator, NamedTuple

PR_SET_PDEATHSIG = 1
PR_SET_NAME = 15
PR_SET_CHILD_SUBREAPER = 36


class Identity(NamedTuple):
    pid: int
    started: int  # In clock ticks since boot.


class Process(NamedTuple):
    identity: Identity
    parent: int
    session: int
    state: str

    @property
    def is_stopped(self) -> bool:
        return self.state in "Tt"


def prctl(option: int, value: int | bytes) -> None:
    import ctypes

    ctypes.CDLL(None).prctl(option, value, 0, 0, 0)


def look_up(pid: int) -> Process | None:
    """The process, unless it has ended."""
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            fields = file.read().rpartition(b")")[2].split()
    except OSError:
        return None
    # A leader that has ended shows as a zombie while its other threads still run.
    if not fields or (fields[0] in b"ZX" and int(fields[17]) <= 1):
        return None
    return Process(
        Identity(pid, int(fields[19])), int(fields[1]), int(fields[3]), fields[0].decode()
    )


def everyone() -> list[Process]:
    found = (look_up(int(entry)) for entry in os.listdir("/proc") if entry.isdigit())
    return [process for process in found if process]


def descendants(root: int, spare: Collection[int] = ()) -> list[Identity]:
    """Everything below `root`, except the trees of the pids in `spare`."""
    children: dict[int, list[Identity]] = {}
    for process in everyone():
        if process.identity.pid not in spare:
            children.setdefault(process.parent, []).append(process.identity)
    found = children.pop(root, [])
    for identity in found:
        found.extend(children.pop(identity.pid, []))
    return found


class Tree:
    """A process and its descendants, for asking again and again: others are looked up only once."""

    def __init__(self, root: int) -> None:
        self._inside = {root}
        self._seen = {str(root)}

    def pids(self) -> set[int]:
        listed = set(filter(str.isdigit, os.listdir("/proc")))
        new = filter(None, (look_up(int(pid)) for pid in listed - self._seen))
        for process in sorted(new, key=lambda process: process.identity[::-1]):  # Parents first.
            if process.parent in self._inside:
                self._inside.add(process.identity.pid)
        self._seen, self._inside = listed, {pid for pid in self._inside if str(pid) in listed}
        return self._inside


def command_line(pid: int) -> list[str]:
    with suppress(OSError), open(f"/proc/{pid}/cmdline", "rb") as file:
        return os.fsdecode(file.read()).rstrip("\0").split("\0")
    return []


def variables(pid: int) -> dict[str, str]:
    """As they were when it started. Empty for another user's process."""
    with suppress(OSError), open(f"/proc/{pid}/environ", "rb") as file:
        if os.fstat(file.fileno()).st_uid == os.getuid():
            return parse_variables(file.read())
    return {}


def parse_variables(text: bytes) -> dict[str, str]:
    pairs = (os.fsdecode(entry).partition("=") for entry in text.split(b"\0") if entry)
    return {name: value for name, _, value in pairs}


def sockets(pid: int) -> set[str]:
    """Each as "socket:[INODE]"."""
    links = set()
    with suppress(OSError):
        for descriptor in os.listdir(f"/proc/{pid}/fd"):
            with suppress(OSError):
                links.add(os.readlink(f"/proc/{pid}/fd/{descriptor}"))
    return {link for link in links if link.startswith("socket:")}


def alive(identity: Identity) -> bool:
    process = look_up(identity.pid)
    return process is not None and process.identity == identity


def send(identities: Collection[Identity], number: int) -> None:
    for identity in identities:
        if alive(identity):
            with suppress(OSError):
                os.kill(identity.pid, number)


def kill(find: Callable[[], list[Identity]], timeout: float = 10) -> list[Identity]:
    """Kill until `find` finds nothing, since a victim may fork. Returns what would not die."""
    deadline = time.monotonic() + timeout
    while (victims := find()) and time.monotonic() < deadline:
        send(victims, signal.SIGKILL)
        time.sleep(0.01)
    return victims


def output(process: subprocess.Popen[bytes], timeout: float | None = None) -> Iterator[bytes]:
    """The stdout of a session leader until it exits, even if a daemon keeps the pipe open.

    Raises TimeoutError. A process that is abandoned half way is killed with its group.
    """
    assert process.stdout
    try:
        yield from read_until_exit(process, process.stdout.fileno(), timeout)
    finally:
        if process.poll() is None:
            with suppress(OSError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        process.stdout.close()


def read_until_exit(
    process: subprocess.Popen[bytes], descriptor: int, timeout: float | None = None
) -> Iterator[bytes]:
    deadline = time.monotonic() + (timeout or float("inf"))
    while time.monotonic() < deadline:
        if process.poll() is not None:
            if select.select([descriptor], [], [], 0)[0]:
                yield os.read(descriptor, 1 << 20)
            return
        if select.select([descriptor], [], [], 0.05)[0]:
            if data := os.read(descriptor, 1 << 16):
                yield data
            else:
                with suppress(subprocess.TimeoutExpired):
                    process.wait(0.05)
    raise TimeoutError


def identify(pid: int) -> Identity | None:
    process = look_up(pid)
    return process.identity if process else None


def detach() -> None:
    """Leave the SSH session, and raise the limits that a job runs into."""
    import resource

    os.setsid()
    os.chdir("/")
    nothing = os.open(os.devnull, os.O_RDWR)
    for stream in (0, 1, 2):
        os.dup2(nothing, stream)
    os.close(nothing)
    for limit in (resource.RLIMIT_NOFILE, resource.RLIMIT_MEMLOCK):
        hard = resource.getrlimit(limit)[1]
        # Some programs close every possible descriptor, and containers may allow a billion.
        soft = min(hard, 1 << 20) if limit == resource.RLIMIT_NOFILE else hard
        with suppress(ValueError, OSError):
            resource.setrlimit(limit, (soft, hard))


def survive(*numbers: int) -> None:
    """Ignore these signals. With SIG_IGN, our children would ignore them too."""
    for number in numbers:
        signal.signal(number, lambda *_: None)
