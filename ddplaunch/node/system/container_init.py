"""The first process of an image's container. When it ends, the engine removes the container."""

from __future__ import annotations

import os
import signal

from . import processes


def fork() -> None:
    """Returns in the child. The parent stays while that or a fork of it, such as a guard, lives."""
    processes.prctl(processes.PR_SET_CHILD_SUBREAPER, 1)
    if os.fork() == 0:
        return
    processes.prctl(processes.PR_SET_NAME, b"ddplaunch-init")
    pid = os.getpid()

    def forks() -> list[processes.Identity]:
        ours = processes.command_line(pid)
        return [
            one for one in processes.descendants(pid) if processes.command_line(one.pid) == ours
        ]

    processes.survive(signal.SIGHUP, signal.SIGINT)
    signal.signal(signal.SIGTERM, lambda *_: processes.send(forks(), signal.SIGTERM))
    os.wait()
    while forks():
        os.wait()
    # The kernel would do this only for a pid namespace, and the engine only with a cgroup.
    processes.kill(lambda: processes.descendants(pid))
    os._exit(0)
