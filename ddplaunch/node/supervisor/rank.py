"""One rank of one attempt: its process, what its hook has told us, and how it ended."""

from __future__ import annotations

import signal
import time
from typing import TYPE_CHECKING

from ..in_job.sitecustomize import STACKS_SIGNAL
from ..system import processes
from ..system.processes import Identity
from .output_pump import Source

if TYPE_CHECKING:
    from ..runs.status import RankStatus

# How long a rank that is exiting by itself is spared our SIGTERM, by what its hook said last. So
# its own exit code stands, and exit handlers that save something have the whole grace.
PATIENCE = {"raised": 1.0, "handlers": float("inf"), "finalizing": 1.0}


class Rank:
    def __init__(self, rank: int, local_rank: int, attempt: int) -> None:
        self.rank = rank
        self.local_rank = local_rank
        self.output = Source(str(rank), attempt)
        self.pid: int | None = None
        self.code: int | None = None
        self.message = ""
        self.ended_at: float | None = None  # When it raised, began to exit, or exited.
        self.signals: list[int] = []  # What we sent before then.
        self.evidence: list[str] = []
        self.dump = b""
        self.dumped_at = 0.0
        self._process: Identity | None = None
        self._pythons: list[Identity] = []  # The process itself, or what an executable started.
        self._others: list[Identity] = []
        self._terminated: set[Identity] = set()
        self._spared_until = 0.0

    def started(self, pid: int) -> None:
        self.pid = pid
        self._process = processes.identify(pid)

    def attached(self, pid: int) -> None:
        if python := processes.identify(pid):
            self._pythons = [*filter(processes.alive, self._pythons), python]

    def told(self, pid: int, word: str, text: str) -> None:
        if pid != self.pid:  # A wrapper script may survive the death of a Python that it runs.
            return
        self._spared_until = time.monotonic() + PATIENCE[word]
        self.ended_at = self.ended_at or time.monotonic()
        if word == "raised":
            self.message = text.strip()

    def exited(self, code: int) -> None:
        self.code = code
        self.ended_at = self.ended_at or time.monotonic()

    @property
    def living(self) -> set[Identity]:
        return {
            p for p in (self._process, *self._pythons, *self._others) if p and processes.alive(p)
        }

    def include_session(self) -> None:
        """For a wrapper whose real worker never met our hook: any of its processes may be it."""
        if not any(map(processes.alive, self._pythons)):
            self._others = [p.identity for p in processes.everyone() if p.session == self.pid]

    def terminate(self) -> None:
        """SIGTERM, once to each process. Its DataLoader workers are not ours to signal yet."""
        process = processes.look_up(self.pid) if self.pid and self._spared_until else None
        if process and process.state in "RD" and not self.message:
            # Still at work on its exit, whose code may be all that we ever learn of the cause.
            self._spared_until = time.monotonic() + PATIENCE["finalizing"]
        if time.monotonic() >= self._spared_until:
            targets = self.living - self._terminated
            self._signal(targets, signal.SIGTERM)
            processes.send(targets, signal.SIGCONT)  # A stopped one would sit out the grace.
            self._terminated |= targets

    def kill(self) -> None:
        self._signal(self.living, signal.SIGKILL)

    def request_stack(self) -> bool:
        """False if no answer can come."""
        self.dump = b""
        pythons = [python for python in self._pythons if processes.alive(python)][-1:]
        if self.state != "running" or not pythons:
            return False
        processes.send(pythons, STACKS_SIGNAL)
        return True

    @property
    def state(self) -> str:
        if self.pid is None:
            return "starting"
        found = [processes.look_up(identity.pid) for identity in self.living]
        if not found:
            return "exited"
        return "stopped" if any(p and p.state in "Tt" for p in found) else "running"

    @property
    def status(self) -> RankStatus:
        return {
            "rank": self.rank,
            "local_rank": self.local_rank,
            "pid": self.pid,
            "state": self.state,
            "code": self.code,
            "silent": time.monotonic() - self.output.last_output_at,
        }

    def _signal(self, targets: set[Identity], number: int) -> None:
        if targets and not self.message and self.code is None and number not in self.signals:
            self.signals.append(number)
        processes.send(targets, number)
