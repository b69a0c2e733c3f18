"""The supervisor's parent, which covers for one that is frozen and cleans up after one that dies.

It adopts every orphan below it, and holds the run's locks and sockets until they are all gone.
"""

from __future__ import annotations

import os
import select
import signal
import socket
import time
from contextlib import suppress

from ..core.outcome import ended_by
from ..core.timing import NEVER, Clock
from ..relay import supervisor_channel
from ..state import scratch
from ..system import pipes, processes, sockets
from .context import Context

SUCCESSORS = 3  # Besides one for each restart.
WAKE_AFTER = 1.0  # Without a heartbeat.
RELIEVE_AFTER = 2.0


class PipeCopies:
    """The supervisor sends us a copy of each pipe that the job writes to, with a label."""

    def __init__(self, channel: socket.socket) -> None:
        self.labels: dict[int, bytes] = {}
        self._channel = channel
        self._poll = select.poll()

    def update(self) -> None:
        with suppress(BlockingIOError):
            while True:
                label, (pipe,) = sockets.receive_descriptors(self._channel, 256)
                self.labels[pipe] = label
                self._poll.register(pipe, select.POLLIN)
        for pipe, state in self._poll.poll(0):
            if state == select.POLLHUP:  # Closed, and read to its end.
                self._poll.unregister(pipe)
                del self.labels[pipe]
                os.close(pipe)

    def relieve(self) -> int:
        """Empty the pipes that are half full, so that no rank blocks. Returns the lines lost."""
        lines = 0
        for pipe in self.labels:
            if (size := pipes.unread(pipe)) > pipes.capacity(pipe) // 2:
                with suppress(BlockingIOError):
                    lines += os.read(pipe, size).count(b"\n")
        return lines


def run(context: Context, pipes_channel: socket.socket) -> None:
    processes.prctl(processes.PR_SET_NAME, b"ddplaunch-guard")
    processes.prctl(processes.PR_SET_CHILD_SUBREAPER, 1)
    processes.survive(signal.SIGHUP, signal.SIGINT, signal.SIGTERM)
    copies = PipeCopies(pipes_channel)
    crash: str | None = None
    for _ in range(1 + SUCCESSORS + min(context.job["restarts"], 100)):
        crash = _run_supervisor(context, copies, crash)
        processes.kill(lambda: processes.descendants(os.getpid()))
        if not crash or context.shared.has_verdict:
            break
    processes.send(context.session.strays, signal.SIGKILL)
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    if relay := context.session.sockets.get(supervisor_channel.NAME):
        relay.close()
        supervisor_channel.await_relay_exit(context.layout)
    scratch.remove(context.layout)


def _run_supervisor(context: Context, copies: PipeCopies, crash: str | None) -> str | None:
    """It reports the `crash` of the one before. Returns its own, if any."""
    copies.update()
    context.shared.lease_end = NEVER
    errors, errors_in = os.pipe()
    if (pid := os.fork()) == 0:
        os.close(errors)
        _become_supervisor(context, copies, crash, errors_in)
    os.close(errors_in)
    with open(errors, "rb") as last_words:
        if not _watch(context, copies, pid, errors):
            return "stopped answering"
        bug = last_words.read().decode(errors="replace")
    status = os.waitpid(pid, 0)[1]
    if os.WIFSIGNALED(status):
        return f"was {ended_by(-os.WTERMSIG(status))}"
    return f"hit a bug in ddplaunch:\n{bug}" if status else None


def _watch(context: Context, copies: PipeCopies, supervisor: int, errors: int) -> bool:
    """True when the supervisor ends; False once the other nodes must have given it up."""
    shared, timing = context.shared, context.timing
    patience = max(timing.lease, 10) if context.job["peers"][1:] else NEVER
    clock = Clock(time.monotonic(), 1.0)
    heartbeat, heartbeat_seen_at, silence = shared.heartbeat_at, 0.0, 0.0
    paused: set[processes.Identity] = set()
    while not select.select([errors], [], [], 0.01 if silence > RELIEVE_AFTER else timing.tick)[0]:
        clock.advance(time.monotonic())
        if clock.now > shared.lease_end:
            paused |= _pause_job(supervisor)
        else:
            processes.send(paused, signal.SIGCONT)
            paused.clear()
        copies.update()
        if shared.heartbeat_at != heartbeat:
            heartbeat, heartbeat_seen_at = shared.heartbeat_at, clock.awake
        silence = clock.awake - heartbeat_seen_at
        if silence > WAKE_AFTER:
            os.kill(supervisor, signal.SIGCONT)
        if silence > RELIEVE_AFTER:
            shared.dropped += copies.relieve()
        if silence > patience:
            return False
    return True


def _pause_job(supervisor: int) -> set[processes.Identity]:
    job = (
        processes.look_up(p.pid) for p in processes.descendants(os.getpid()) if p.pid != supervisor
    )
    running = {process.identity for process in job if process and not process.is_stopped}
    processes.send(running, signal.SIGSTOP)
    return running


def _become_supervisor(
    context: Context, copies: PipeCopies, crash: str | None, errors: int
) -> None:
    try:
        from .main import supervise  # Here, so that the guard stays small.

        supervise(context, copies.labels, crash)
        os._exit(0)
    except BaseException:
        import traceback

        os.write(errors, context.session.redact(traceback.format_exc()).encode()[-4000:])
    finally:
        os._exit(1)
