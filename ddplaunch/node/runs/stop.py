"""Ending a run on this node, with or without its supervisor's help."""

from __future__ import annotations

import signal
import time

from ..relay import supervisor_channel
from ..rpc.session import Refusal, Session
from ..state import control, layout, scratch
from ..state.journal import State, read_state
from ..state.layout import Layout
from ..system import machine, processes
from ..system.processes import Identity
from .status import Status, status

POLL = 0.03


def stop(
    session: Session, key: str, run: str, word: control.Word, grace: float, limit: float
) -> Status:
    """End the run here within `limit` seconds, and see that none of its processes is left.

    Only a supervisor whose ranks have ended stays, if the status says what it `waits_for`.
    """
    where = Layout(key, run)
    began = answered_at = time.monotonic()
    grace, ranks_signalled = 0 if word == "kill" else grace, False
    while (answer := control.ask(where, word)) is not None and time.monotonic() < began + limit:
        if "waits_for" in answer:
            return status(session, key, run)
        if answer:
            # A second "kill" would kill `on_exit`.
            word = word if word == "head-gone" else "stop"
            answered_at, ranks_signalled = time.monotonic(), True
        elif time.monotonic() - answered_at > control.PATIENCE + 1:
            _stop_ranks(where, grace, signal.SIGCONT if ranks_signalled else signal.SIGTERM)
            break
        elif guard := _guard(read_state(where.journal)):
            processes.send([guard], signal.SIGCONT)  # It wakes the supervisor in turn.
        time.sleep(POLL)
    clean_up(where)
    return {"state": read_state(where.journal), "live": None}


def clean_dead_runs(session: Session, key: str) -> None:
    """Clear up after this spec's runs whose supervisor and guard were both killed."""
    for where in layout.runs(key):
        state = read_state(where.journal)
        ended_in_order = "dropped" in state  # A supervisor writes that key last.
        if _guard(state) and not ended_in_order and not control.is_running(where):
            clean_up(where)


def clean_up(where: Layout) -> None:
    guard = _guard(read_state(where.journal))

    def leftovers() -> list[Identity]:
        everyone = (process.identity for process in processes.everyone())
        roots = [p for p in everyone if where.marks.items() <= processes.variables(p.pid).items()]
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
    scratch.remove(where)


def _stop_ranks(where: Layout, grace: float, number: int) -> None:
    """In place of a supervisor that does not answer."""
    state = read_state(where.journal)
    ranks = [Identity(*rank) for rank in state.get("ranks", ())] if _guard(state) else []
    processes.send(ranks, number)
    processes.send(ranks, signal.SIGCONT)
    deadline = time.monotonic() + grace
    while any(map(processes.alive, ranks)) and time.monotonic() < deadline:
        time.sleep(POLL)


def _guard(state: State) -> Identity | None:
    """None if the journal is from before a reboot, or from another machine with this home."""
    return Identity(*state["guard"]) if state.get("boot") == machine.identity("pid") else None
