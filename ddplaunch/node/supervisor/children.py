"""The supervisor's child processes: starting them, learning their exits, and sweeping up."""

from __future__ import annotations

import asyncio
import os
import signal
import subprocess
import time
from contextlib import suppress
from typing import Callable, Collection, NamedTuple

from ..system import processes

COURTESY = 0.3  # From SIGTERM to SIGKILL, for what outlives the ranks.


class Command(NamedTuple):
    argv: list[str]
    variables: dict[str, str]
    folder: str
    stdout: int
    stderr: int
    stdin: int = subprocess.DEVNULL


class Children:
    """Orphans become our children too, so nothing escapes by leaving its process group."""

    def __init__(self) -> None:
        self.resident: set[int] = set()  # Pids whose trees serve the whole run, and are not swept.
        self._on_exit: dict[int, Callable[[int], None]] = {}
        processes.prctl(processes.PR_SET_CHILD_SUBREAPER, 1)
        asyncio.get_running_loop().add_signal_handler(signal.SIGCHLD, self.reap)

    async def start(self, command: Command, on_exit: Callable[[int], None]) -> int:
        """Returns the pid. `on_exit` gets the exit code, or minus the signal. Raises OSError."""
        child = subprocess.Popen(
            command.argv,
            env=command.variables,
            cwd=command.folder,
            stdin=command.stdin,
            stdout=command.stdout,
            stderr=command.stderr,
            start_new_session=True,
            preexec_fn=lambda: processes.prctl(processes.PR_SET_PDEATHSIG, signal.SIGKILL),
        )
        child.returncode = 0  # Or `subprocess` would reap it behind our back.
        self._on_exit[child.pid] = on_exit
        return child.pid

    def watch(self, pid: int, on_exit: Callable[[int], None]) -> None:
        """For an orphan that has come to us. Raises OSError if it has been reaped already."""
        os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        self._on_exit[pid] = on_exit

    def reap(self) -> None:
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                pid, status = ended
                self.resident.discard(pid)
                if on_exit := self._on_exit.pop(pid, None):
                    signalled = os.WIFSIGNALED(status)
                    on_exit(-os.WTERMSIG(status) if signalled else os.WEXITSTATUS(status))

    async def sweep(self, spare: Collection[int] = (), courtesy: float = COURTESY) -> bool:
        """End every descendant outside `spare`. False if one would not die."""
        began, signalled = time.monotonic(), False
        while found := processes.descendants(os.getpid(), {*spare, *self.resident}):
            waited = time.monotonic() - began
            if waited > 30:
                return False
            if waited >= courtesy or not signalled:
                processes.send(found, signal.SIGKILL if waited >= courtesy else signal.SIGTERM)
                signalled = True
            await asyncio.sleep(0.01 if waited < 1 else 0.2)
        self.reap()
        return True
