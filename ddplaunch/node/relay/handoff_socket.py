"""The relay's socket, to which sshd's end of each tunnel is handed. Bound while the relay lives."""

from __future__ import annotations

import os
import shlex
import socket
import sys
from contextlib import suppress

from ..state.layout import Layout
from ..system import sockets

# All that the run's key can do. It gives away its stdin and stdout, so no byte passes through it.
_HAND_OVER = (
    "import array,socket,sys;s=socket.socket(socket.AF_UNIX);s.connect(chr(0)+sys.argv[1]);"
    "s.sendmsg([bytes(1)],[(socket.SOL_SOCKET,socket.SCM_RIGHTS,array.array(sys.argv[2],[0,1]))]);"
    "s.recv(1)"
)


def _name(where: Layout) -> str:
    return f"ddplaunch/relay/{where.key}/{where.run}"


def command(where: Layout) -> str:
    return "exec " + shlex.join([sys.executable, "-IS", "-c", _HAND_OVER, _name(where), "i"])


def bind(where: Layout) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX)
    listener.bind("\0" + _name(where))
    listener.listen(128)
    listener.setblocking(False)
    return listener


def take(connection: socket.socket) -> list[int]:
    """The stdin and stdout that the command has sent. Nothing, from anyone else."""
    if sockets.caller(connection)[1] != os.getuid():
        return []
    return sockets.receive_descriptors(connection, 1)[1]


def relay_pid(where: Layout) -> int | None:
    """The relay's pid, if it lives."""
    with suppress(OSError), socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(1)
        connection.connect("\0" + _name(where))
        pid, user = sockets.caller(connection)
        return pid if user == os.getuid() else None
    return None
