"""The supervisor's child processes: starting them, learning their exits, and ending them."""

from __future__ import annotations

import asyncio
import os
import signal
import subprocess
from contextlib import suppress
from typing import Callable, Collection, NamedTuple

from ...core.entries import notice, warning
from ...core.outcome import seconds_text
from ...shell.limits import Limits
from ...state.recorder import Recorder
from ...state.scratch import Scratch
from ...system import processes
from ...system.condition import Condition
from ..context import Context
from ..output_pump import OutputPump

COURTESY = 0.3  # From SIGTERM to SIGKILL, for what outlives the ranks.
UNKILLABLE = 30.0
UNREMARKABLE = 1.0  # Many libraries have a helper process that ends just after its parent.


class Command(NamedTuple):
    argv: list[str]
    variables: dict[str, str]
    folder: str
    stdout: int = subprocess.DEVNULL
    stderr: int = subprocess.DEVNULL
    stdin: int = subprocess.DEVNULL
    limits: Limits | None = None  # By default, the login's.


def shell() -> str:
    return "/bin/bash" if os.path.exists("/bin/bash") else "/bin/sh"


class Children:
    """Orphans become our children too, so nothing escapes by leaving its process group."""

    def __init__(self, context: Context, recorder: Recorder, pump: OutputPump) -> None:
        self.recorder = recorder
        self.pump = pump
        self.scratch = Scratch(context.layout, context.hook_files)
        self.permanent: set[int] = set()  # Pids whose trees serve the whole run, and are not swept.
        self._context = context
        self._on_exit: dict[int, Callable[[int], None]] = {}
        processes.prctl(processes.PR_SET_CHILD_SUBREAPER, 1)
        asyncio.get_running_loop().add_signal_handler(signal.SIGCHLD, self.reap)

    def start(self, command: Command, on_exit: Callable[[int], None]) -> int:
        """Returns the pid. `on_exit` gets the exit code, or minus the signal. Raises OSError."""

        def prepare() -> None:
            processes.prctl(processes.PR_SET_PDEATHSIG, signal.SIGKILL)
            (command.limits or self._context.limits).apply()

        child = subprocess.Popen(
            command.argv,
            env=command.variables,
            cwd=command.folder,
            stdin=command.stdin,
            stdout=command.stdout,
            stderr=command.stderr,
            start_new_session=True,
            preexec_fn=prepare,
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
                self.permanent.discard(pid)
                if on_exit := self._on_exit.pop(pid, None):
                    signalled = os.WIFSIGNALED(status)
                    on_exit(-os.WTERMSIG(status) if signalled else os.WEXITSTATUS(status))

    def leftovers(self, spare: Collection[int] = ()) -> list[processes.Identity]:
        """Every descendant outside the trees of `spare`."""
        return processes.descendants(os.getpid(), {*spare, *self.permanent})

    async def await_leftovers(
        self, owner: str, spare: Collection[int], cut_short: Callable[[], bool]
    ) -> None:
        """Give what `owner` has left running, such as an upload, `stop_grace` to finish."""

        def over() -> bool:
            return cut_short() or not self.leftovers(spare)

        def names() -> str:
            found = self.leftovers(spare)
            words = (" ".join(processes.command_line(process.pid)) for process in found[:3])
            shown = ", ".join(f"`{self._context.session.redact(text)[:100]}`" for text in words)
            return shown + (f" and {len(found) - 3} more" if found[3:] else "")

        node, grace = self._context.name, self._context.timing.grace
        if await Condition().until(over, min(grace, UNREMARKABLE), tick=0.02):
            return
        what = f"Waiting up to {seconds_text(grace)} for what {owner} left running on {node}"
        self.recorder.log(notice(f"{what}: {names()}."))
        if not await Condition().until(over, grace - UNREMARKABLE, tick=0.1):
            fix = "If it needs longer, raise `stop_grace`, or wait for it in the script."
            self.recorder.log(warning(node, f"Ending {names()}, which had not finished.", fix))

    async def sweep(self, spare: Collection[int] = (), courtesy: float = COURTESY) -> bool:
        """End the leftovers. False if one would not die."""

        def killed() -> bool:
            processes.send(found := self.leftovers(spare), signal.SIGKILL)
            return not found

        gone = False
        if courtesy:
            processes.send(found := self.leftovers(spare), signal.SIGTERM)
            gone = not found or await Condition().until(
                lambda: not self.leftovers(spare), courtesy, tick=0.01
            )
        gone = gone or await Condition().until(killed, UNKILLABLE, tick=0.01)
        self.reap()
        return gone
