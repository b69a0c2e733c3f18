"""Ending a run on this node, with or without its supervisor's help."""

from __future__ import annotations

import os
import shutil
import time
from contextlib import suppress

from ..relay import supervisor_channel
from ..rpc.session import Refusal, Session
from ..state import control, layout
from ..state.journal import read_state
from ..state.layout import Layout
from ..system import processes
from .status import Status

POLL = 0.03


def clean_dead_runs(session: Session, key: str) -> None:
    """Clear up after this spec's runs whose supervisor and guard were both killed."""
    for where in layout.runs(key):
        unswept = os.path.exists(where.scratch) and not control.is_running(where)
        if unswept and read_state(where.journal).get("boot") == processes.boot():
            clean_up(where)


def stop(session: Session, key: str, run: str, word: str) -> Status:
    """End the run here, and see that no process is left. `word` is one of `REQUESTS`."""
    where = Layout(key, run)
    answered = time.monotonic()
    # A supervisor that answers has deadlines of its own. One that does not is killed.
    while (answer := control.ask(where, word)) is not None:
        if answer:
            answered, word = time.monotonic(), "stop"  # More kills would cut `on_exit` short.
        elif time.monotonic() - answered > 4:
            break
        time.sleep(POLL)
    clean_up(where)
    return {"state": read_state(where.journal), "live": None}


def clean_up(where: Layout) -> None:
    state = read_state(where.journal)
    guard = processes.Identity(*state["guard"]) if state.get("boot") == processes.boot() else None
    marks = {f"{name}={value}".encode() for name, value in where.marks.items()}

    def leftovers() -> list[processes.Identity]:
        roots = [p.identity for p in processes.everyone() if marks <= _variables(p.identity.pid)]
        if guard and processes.alive(guard):
            # Last, since it holds the locks, and what it has adopted cannot be found without it.
            roots += processes.descendants(guard.pid) or [guard]
        return [found for root in roots for found in (root, *processes.descendants(root.pid))]

    if survivors := processes.kill(leftovers):
        raise Refusal(
            f"Process {', '.join(str(p.pid) for p in sorted(set(survivors)))} survived SIGKILL.",
            "It is stuck in the kernel, often in the GPU driver or NFS. Reboot the node.",
        )
    supervisor_channel.await_relay_exit(where)
    shutil.rmtree(where.scratch, ignore_errors=True)


def _variables(pid: int) -> set[bytes]:
    with suppress(OSError), open(f"/proc/{pid}/environ", "rb") as file:
        if os.fstat(file.fileno()).st_uid == os.getuid():
            return set(file.read().split(b"\0"))
    return set()
