"""The supervisor's parent. If the supervisor dies or freezes, it ends the job's processes.

It adopts every orphan below it, and holds the run's locks and sockets until they are all gone.
"""

from __future__ import annotations

import os
import select
import shutil
import signal
from contextlib import suppress

from ..core.outcome import ended_by
from ..relay import supervisor_channel
from ..system import processes
from .context import Context

SUCCESSORS = 3


def run(context: Context) -> None:
    processes.prctl(processes.PR_SET_NAME, b"ddplaunch-guard")
    processes.prctl(processes.PR_SET_CHILD_SUBREAPER, 1)
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: None)  # Unlike SIG_IGN, the job does not inherit this.
    crash: str | None = None
    for _ in range(1 + SUCCESSORS):
        crash = _watch(context, crash)
        processes.kill(lambda: processes.descendants(os.getpid()))
        if not crash:
            break
    processes.send(context.session.strays, signal.SIGKILL)
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    if line := context.session.sockets.get(supervisor_channel.NAME):
        line.close()
        supervisor_channel.await_relay_exit(context.layout)
    shutil.rmtree(context.layout.scratch, ignore_errors=True)


def _watch(context: Context, crash: str | None) -> str | None:
    """Run one supervisor, which reports the `crash` of the one before. Returns its own, if any."""
    pulse, heart = os.pipe()
    pid = os.fork()
    if pid == 0:
        os.close(pulse)
        _supervise(context, crash, heart)
    os.close(heart)
    said = b""
    # A frozen supervisor cannot honour its lease, and the head may by then start another attempt.
    while awake := select.select([pulse], [], [], max(context.lease, 10))[0]:
        if not (data := os.read(pulse, 4096)):
            break
        said += data.replace(b"\0", b"")
    os.close(pulse)
    if not awake:
        os.kill(pid, signal.SIGKILL)
    status = os.waitpid(pid, 0)[1]
    if not awake:
        return "stopped answering"
    if os.WIFSIGNALED(status):
        return f"was {ended_by(-os.WTERMSIG(status))}"
    return f"hit a bug in ddplaunch:\n{said.decode(errors='replace')}" if status else None


def _supervise(context: Context, crash: str | None, heart: int) -> None:
    try:
        from .main import supervise  # Here, so that the guard stays small.

        supervise(context, crash, heart)
        os._exit(0)
    except BaseException:
        import traceback

        os.write(heart, context.session.redact(traceback.format_exc()).encode()[-4000:])
    finally:
        os._exit(1)
