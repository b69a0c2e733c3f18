"""One rank of one attempt: its process, what its hook has told us, and how it ended."""

from __future__ import annotations

import ast
import os
import signal
import threading
import time
from typing import Any, NamedTuple

from ...state.control import RankStatus, Stop
from ...system import processes, python_stack
from ...system.processes import Identity
from ..output_pump import Source
from .job_socket import Call

# How long a rank that is exiting by itself is spared our SIGTERM, by what its hook said last. So
# its own exit code stands, and exit handlers that save something have the whole grace.
SPARED = {"exception": 1.0, "dying": 1.0, "handlers": float("inf"), "finalizing": 1.0}
# An exit handler can still change the exit code of a dying rank, and a thread can hold it up for
# ever. It has failed once its handlers have run, or after this long.
LAST_CHANCE = 5.0
_WATCHDOG = b"aught collective operation timeout"


class Python(NamedTuple):
    """A process that has run our hook: the rank itself, or what a wrapper script started."""

    identity: Identity
    memory: int | None  # Its /proc/PID/mem.
    layout: Any  # For `python_stack.read`.


class Rank:
    def __init__(self, rank: int, local_rank: int, attempt: int) -> None:
        self.rank = rank
        self.local_rank = local_rank
        self.output = Source(str(rank), attempt)
        self.output.watch = self._watch_output
        self.pid: int | None = None
        self.code: int | None = None
        self.ended_at: float | None = None  # When it raised, began to exit, or exited.
        self.signals: list[int] = []  # What we sent before then.
        self.evidence: list[str] = []
        self.last_stack = ""  # See `End.stack`.
        self.has_timed_out = False
        self._stops: dict[str, tuple[Identity | None, str]] = {}  # By ticket: who, and where.
        self._exception = ""
        self._fails_at = float("inf")
        self._process: Identity | None = None
        self._pythons: list[Python] = []
        self._others: list[Identity] = []
        self._terminated: set[Identity] = set()
        self._spared_until = 0.0

    def started(self, pid: int) -> None:
        self.pid = pid
        self._process = processes.identify(pid)

    def hear(self, call: Call) -> None:
        # Older gVisor gives our own pid as the caller's.
        pid = (self.pid or 0) if call.pid == os.getpid() else call.pid
        if call.word == "hello":
            self._forget(
                [python for python in self._pythons if not processes.alive(python.identity)]
            )
            memory = call.descriptors[0] if call.descriptors else None
            identity = processes.identify(pid) or Identity(pid, -1)
            self._pythons.append(Python(identity, memory, ast.literal_eval(call.text.decode())))
        elif call.word == "raised-at":
            self.last_stack = self.last_stack or call.text.decode(errors="replace")
        elif call.word == "continued":
            self._stops.pop(call.text.decode(), None)
        elif call.word == "breakpoint":
            ticket, _, place = call.text.decode(errors="replace").partition(" ")
            self._stops[ticket] = processes.identify(pid), place
        elif pid == self.pid:  # A wrapper script may survive the death of a Python that it runs.
            now = time.monotonic()
            self._spared_until = now + SPARED[call.word]
            self.ended_at = self.ended_at or now
            if call.word == "exception":
                self._exception = call.text.decode(errors="replace").strip()
            elif call.word == "dying":
                self._fails_at = now + LAST_CHANCE
            elif call.word == "finalizing" and self._fails_at < float("inf"):
                self._fails_at = min(self._fails_at, now)

    def exited(self, code: int) -> None:
        if time.monotonic() < self._fails_at:
            self._fails_at = float("inf")
        self.code = code
        self.ended_at = self.ended_at or time.monotonic()

    def close(self) -> None:
        self._forget(self._pythons[:])

    @property
    def message(self) -> str:
        """The exception that has ended it, if one has."""
        failed = self.code and -self.code not in self.signals
        return self._exception if failed or time.monotonic() >= self._fails_at else ""

    @property
    def breakpoints(self) -> list[Stop]:
        return [
            {"rank": self.rank, "place": place, "ticket": ticket}
            for ticket, (process, place) in self._stops.items()
            if process and processes.alive(process)
        ]

    @property
    def has_ended(self) -> bool:
        return self.code is not None or bool(self.message)

    @property
    def has_finished(self) -> bool:
        return self.code == 0 and not self.message and not self.signals

    @property
    def left_in_order(self) -> bool:
        """It has succeeded, or a handler has answered our SIGTERM with an exit."""
        exited = self.code is not None and self.code >= 0 and not self._exception
        return exited and (self.code == 0 or bool(self.signals))

    @property
    def living(self) -> set[Identity]:
        pythons = (python.identity for python in self._pythons)
        return {p for p in (self._process, *pythons, *self._others) if p and processes.alive(p)}

    def include_session(self) -> None:
        """For a wrapper whose real worker never met our hook: any of its processes may be it."""
        if not self._latest_python:
            self._others = [p.identity for p in processes.everyone() if p.session == self.pid]

    def terminate(self) -> None:
        """SIGTERM, once to each process. Its DataLoader workers are not ours to signal yet."""
        process = processes.look_up(self.pid) if self.pid and self._spared_until else None
        if process and process.state in "RD":
            # Still at work on its exit, whose code may be all that we ever learn of the cause.
            self._spared_until = time.monotonic() + SPARED["finalizing"]
        if time.monotonic() >= self._spared_until:
            targets = self.living - self._terminated
            self._signal(targets, signal.SIGTERM)
            processes.send(targets, signal.SIGCONT)  # A stopped one would sit out the grace.
            self._terminated |= targets

    def kill(self) -> None:
        self._signal(self.living, signal.SIGKILL)

    def read_stack(self) -> str:
        """Empty if there is none. It can block on a process that is stuck in the kernel."""
        python = self._latest_python
        if not python or python.memory is None:
            return ""
        return python_stack.read(python.memory, python.layout)

    @property
    def state(self) -> str:
        if self.pid is None:
            return "starting"
        found = [processes.look_up(identity.pid) for identity in self.living]
        if not found:
            return "exited"
        return "stopped" if any(p and p.is_stopped for p in found) else "running"

    @property
    def status(self) -> RankStatus:
        return {
            "rank": self.rank,
            "local_rank": self.local_rank,
            "pid": self.pid,
            "state": "breakpoint" if self.breakpoints else self.state,
            "code": self.code,
            "silent": time.monotonic() - self.output.last_output_at,
        }

    @property
    def _latest_python(self) -> Python | None:
        return next((p for p in reversed(self._pythons) if processes.alive(p.identity)), None)

    def _watch_output(self, data: bytes) -> None:
        """NCCL's watchdog will abort the process, which leaves no traceback."""
        if _WATCHDOG in data and not self.has_timed_out:
            self.has_timed_out = True
            threading.Thread(target=self._keep_stack, daemon=True).start()

    def _keep_stack(self) -> None:
        self.last_stack = self.read_stack() or self.last_stack

    def _forget(self, pythons: list[Python]) -> None:
        for python in pythons:
            self._pythons.remove(python)
            if python.memory is not None:
                os.close(python.memory)

    def _signal(self, targets: set[Identity], number: int) -> None:
        if targets and not self.message and self.code is None and number not in self.signals:
            self.signals.append(number)
        processes.send(targets, number)
