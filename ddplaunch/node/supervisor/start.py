"""The launcher's two calls that begin a run: `reserve` its ports, then `start` it."""

from __future__ import annotations

import os
import socket
from typing import TYPE_CHECKING, TypedDict

from ..core.plan import Job, NodePlan
from ..relay import keys, supervisor_channel
from ..rpc.session import Refusal, Session
from ..shell.environment import job_environment
from ..state import locks
from ..state.journal import Journal
from ..state.layout import Layout
from ..system import processes
from ..system.sockets import listen_everywhere
from . import guard
from .context import Context, reserve_port

if TYPE_CHECKING:  # Naming them is what brings their sources to the node.
    from ..in_job import fork_server, shim, sitecustomize  # noqa: F401

PROGRAMS = {
    "shim": "shim.py",
    "sitecustomize": "sitecustomize.py",
    "fork_server": "ddplaunch_warm.py",
}


class Ports(TypedDict):
    link: int
    rendezvous: int


def reserve(session: Session) -> Ports:
    relayed = supervisor_channel.NAME in session.sockets
    link = socket.create_server(("127.0.0.1", 0), backlog=4096) if relayed else listen_everywhere()
    rendezvous = reserve_port()
    session.sockets.update(link=link, rendezvous=rendezvous)
    return {"link": link.getsockname()[1], "rendezvous": rendezvous.getsockname()[1]}


def start(session: Session, job: Job, plan: NodePlan, secret: str) -> None:
    layout = Layout(plan["key"], job["run"])
    variables = {**job_environment(session).variables, **plan["env"], **layout.marks}
    try:
        _lay_out(session, layout, job)
    except OSError as error:
        raise Refusal(
            f"Cannot write the run's files under ~/.local/state/ddplaunch: {error.strerror}.",
            "Free some space there, or make that folder a link to a disk that has some.",
        ) from error
    keys.revoke(plan["key"])
    locks.mark(session, job["run"], locks.workdir_lock(session))
    session.sockets["control"] = control = socket.socket(socket.AF_UNIX)
    control.bind("\0" + layout.control)
    control.listen(128)
    vault = socket.socketpair(type=socket.SOCK_SEQPACKET)
    session.sockets.update(vault_in=vault[0], vault_out=vault[1])
    context = Context(session, job, plan, layout, variables, secret.encode(), vault)
    detached, tell = os.pipe()
    if os.fork() == 0:
        try:
            processes.detach()
            _sign_in(layout)
            os.close(detached)
            os.close(tell)
            guard.run(context)
        finally:
            os._exit(0)
    os.close(tell)
    os.read(detached, 1)
    os.close(detached)
    session.strays.clear()
    while session.sockets:
        session.sockets.popitem()[1].close()


def _lay_out(session: Session, layout: Layout, job: Job) -> None:
    os.makedirs(os.path.dirname(layout.folder), exist_ok=True)
    for folder in (layout.folder, layout.spool, layout.scratch):
        os.mkdir(folder, 0o700)
    for name, filename in PROGRAMS.items():
        with open(os.path.join(layout.scratch, filename), "w") as file:
            file.write(session.sources[f"ddplaunch.node.in_job.{name}"])
    journal = Journal(layout.journal)
    peers = [peer["name"] for peer in job["peers"]]
    journal.write({"entry": job["entry"], "labels": job["labels"], "peers": peers, "attempt": 0})
    journal.close()


def _sign_in(layout: Layout) -> None:
    journal = Journal(layout.journal)
    journal.write({"boot": processes.boot(), "guard": list(processes.identify(os.getpid()) or ())})
    journal.close()
