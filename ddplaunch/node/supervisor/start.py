"""The launcher's two calls that begin a run: `reserve` its ports, then `start` it."""

from __future__ import annotations

import os
import socket
from typing import TYPE_CHECKING, TypedDict

from ..core.plan import Job, NodePlan
from ..core.timing import Timing
from ..relay import keys, supervisor_channel
from ..rpc.session import Refusal, Session
from ..shell.environment import job_environment, job_limits
from ..state import locks, queue
from ..state.journal import Journal, State
from ..state.layout import Layout
from ..state.recorder import make_folder
from ..system import machine, processes
from ..system.sockets import listen_everywhere, reserve_port
from . import guard
from .context import Context
from .job import script_hooks
from .shared import Shared

if TYPE_CHECKING:  # Naming them is what brings their sources to the node.
    from ..in_job import (  # noqa: F401
        catch,
        debugger,
        fork_server,
        interpreter,
        rich_bars,
        shim,
        sitecustomize,
    )

HOOK_FILES = {
    "shim.py": "shim",
    "sitecustomize.py": "sitecustomize",
    "ddplaunch_catch.py": "catch",
    "ddplaunch_debugger.py": "debugger",
    "ddplaunch_rich_bars.py": "rich_bars",
    "ddplaunch_fork_server.py": "fork_server",
    "ddplaunch_interpreter.py": "interpreter",
}


class Ports(TypedDict):
    link: int
    copies: int
    rendezvous: int


def reserve(session: Session, copies: bool) -> Ports:
    """`copies` is whether checkpoints will be copied."""

    def listen(name: str) -> int:
        relayed = supervisor_channel.NAME in session.sockets
        made = (
            socket.create_server(("127.0.0.1", 0), backlog=4096) if relayed else listen_everywhere()
        )
        return int(session.sockets.setdefault(name, made).getsockname()[1])

    rendezvous = session.sockets["rendezvous"] = reserve_port()
    return {
        "link": listen("link"),
        "copies": listen("copies") if copies else 0,
        "rendezvous": rendezvous.getsockname()[1],
    }


def start(session: Session, job: Job, plan: NodePlan, secret: str, credentials: str) -> None:
    """Returns once the guard has left this session, and holds its locks and sockets."""
    layout = Layout(plan["key"], job["run"])
    token = str(int.from_bytes(os.urandom(16), "big"))
    peers = [peer["name"] for peer in job["peers"]]
    state: State = {"entry": job["entry"], "labels": job["labels"], "peers": peers, "attempt": 0}
    try:
        make_folder(layout, token)
        _write_journal(layout, state)
    except OSError as error:
        raise Refusal(
            f"Cannot write the run's files under ~/.local/state/ddplaunch: {error.strerror}.",
            "Free some space there, or make that folder a link to a disk that has some.",
        ) from error
    if job["checkpoints"]:
        os.makedirs(os.path.join(session.workdir, ".ddplaunch", "checkpoints"), exist_ok=True)
    keys.revoke(plan["key"])
    reservation = None
    if plan["queued"]:
        state["is_queued"] = True
        reservation = queue.Reservation(session, job["run"], plan["queued"]["place"])
    else:
        locks.mark(session, job["run"], locks.workdir_lock(session))
    # A queued run's `setup` has yet to run, so its `activate` may fail now.
    is_prepared = not (plan["queued"] and plan["queued"]["setup"])
    session.sockets["control"] = control = socket.socket(socket.AF_UNIX)
    control.bind("\0" + layout.control)
    control.listen(128)
    to_guard, from_supervisor = socket.socketpair(type=socket.SOCK_SEQPACKET)
    session.sockets.update(to_guard=to_guard, from_supervisor=from_supervisor)
    hooks = {file: session.sources[f"ddplaunch.node.in_job.{m}"] for file, m in HOOK_FILES.items()}
    context = Context(
        session=session,
        job=job,
        plan=plan,
        timing=Timing.of(job),
        layout=layout,
        variables={},
        limits=job_limits(session, is_prepared),
        hook_files={**hooks, **script_hooks.FILES},
        secret=secret.encode(),
        credentials=credentials,
        token=token,
        first_state=state,
        shared=Shared.allocate(),
        pipes_to_guard=to_guard,
        reservation=reservation,
    )
    context.renew(job_environment(session, is_prepared).variables, None)
    detached, tell = os.pipe()
    if os.fork() == 0:
        try:
            processes.detach()
            identity = list(processes.identify(os.getpid()) or ())
            state.update({"boot": machine.identity("pid"), "guard": identity})
            _write_journal(layout, state)
            os.close(detached)
            os.close(tell)
            guard.run(context, from_supervisor)
        finally:
            os._exit(0)
    os.close(tell)
    os.read(detached, 1)
    os.close(detached)
    session.strays.clear()
    while session.sockets:
        session.sockets.popitem()[1].close()


def _write_journal(layout: Layout, state: State) -> None:
    journal = Journal(layout.journal)
    journal.write(state)
    journal.close()
