"""The launcher's calls: `inspect` a node, `start` its relay, then `ask` that to connect."""

from __future__ import annotations

import os
import resource
import shutil
import signal
import socket
from contextlib import suppress
from typing import TYPE_CHECKING, Any, cast

from ..rpc.protocol import Answer, Decoder, encode
from ..rpc.session import Refusal, Session
from ..state import locks
from ..state.layout import Layout
from ..system import processes
from . import keys, ports, supervisor_channel
from .listeners import listener
from .supervisor_channel import Fault

if TYPE_CHECKING:
    from .main import Role

LOCK = "relay"
SPARE_FILES = 2000  # For connections, besides the ports.
TIMEOUT = 120.0


def inspect(session: Session) -> None:
    if not shutil.which("ssh"):
        raise Refusal(
            "`network: ssh` needs the `ssh` command on every node.",
            "Install OpenSSH's client, as with `setup: apt-get install -y openssh-client`.",
        )
    keys.check_writable()
    needed = len(ports.first_choices(*ports.kernel_range())) + SPARE_FILES
    if (limit := resource.getrlimit(resource.RLIMIT_NOFILE)[1]) < needed:
        raise Refusal(
            f"`network: ssh` needs {needed} open files, and the hard limit is {limit}.",
            "Raise `nofile` in /etc/security/limits.conf, or with the container's `--ulimit`.",
        )
    with suppress(OSError), socket.create_server((ports.LOOPBACK, 0)) as trial:
        if listener(trial.getsockname()[1]):
            return
    raise Refusal(
        "`network: ssh` asks the kernel who listens on a port, and this one does not tell.",
        "Load its tcp_diag module. A sandbox may have none.",
    )


def start(session: Session, key: str, run: str, role: Role) -> ports.Holding:
    for conflict in locks.claim(session, run, [LOCK]):
        raise in_use(conflict)
    session.sockets[supervisor_channel.NAME], theirs = socket.socketpair()
    with theirs:
        # A launcher that leaves now must find the clean-up in place, and the child must not run it.
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP])
        if (pid := os.fork()) == 0:
            _become_relay(session, Layout(key, run), role, theirs)
        session.cleanup.callback(_end_unless_handed_over, session, pid, key)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGHUP])
    holding: ports.Holding = ask(session, "hold")
    return holding


def in_use(holder: locks.Conflict) -> Refusal:
    what = f"{locks.who(holder)} uses `network: ssh` here, which only one run can at a time."
    return Refusal(what, f"{locks.how_to_free(holder)}.")


def ask(session: Session, request: str, *args: object) -> Any:
    """Call a method of the `Relay`."""
    channel, decoder = session.sockets[supervisor_channel.NAME], Decoder()
    channel.settimeout(TIMEOUT)
    channel.sendall(encode({"do": request, "with": args}))
    while data := channel.recv(1 << 16):
        for head, _ in decoder.feed(data):
            answer = cast("Answer | Fault", head)
            if answer["kind"] == "fault":
                raise Refusal(f"For `network: ssh`, {answer['what']}.")
            if answer["kind"] == "refusal":
                raise Refusal(answer["what"], answer["fix"])
            return answer["value"]
    raise Refusal("The relay for `network: ssh` was killed.", "Check the node's memory, and retry.")


def _end_unless_handed_over(session: Session, relay: int, key: str) -> None:
    """Before our locks go, so that the next launch finds the ports free."""
    if supervisor_channel.NAME in session.sockets:
        os.kill(relay, signal.SIGKILL)
        os.waitpid(relay, 0)
        keys.revoke(key)


def _become_relay(session: Session, where: Layout, role: Role, channel: socket.socket) -> None:
    for_errors = channel.dup()
    try:
        import asyncio

        from .main import Relay

        async def main() -> None:
            await Relay(where, role).run(channel)

        for inherited in session.sockets.values():
            inherited.close()
        processes.detach()
        processes.prctl(processes.PR_SET_NAME, b"ddplaunch-relay")
        # At a shutdown, the supervisor still needs us to tell the head.
        processes.survive(signal.SIGHUP, signal.SIGINT, signal.SIGTERM)
        asyncio.new_event_loop().run_until_complete(main())
    except Exception as error:
        what = f"the relay on {session.settings['name']} failed: {error}"
        for_errors.send(encode(Fault(kind="fault", what=what, since=supervisor_channel.FOR_GOOD)))
    finally:
        try:
            keys.revoke(where.key)
        finally:
            os._exit(0)
