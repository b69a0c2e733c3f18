"""Who listens on a port. Other nodes may reach the job's processes, and nothing else."""

from __future__ import annotations

import socket
import struct

from ..system import processes, sock_diag
from .ports import LOOPBACK

_INODE = struct.Struct("=68xI")


def listener(port: int) -> int | None:
    """The inode of the socket that would take a connection to this port of the loopback."""
    here = socket.inet_aton(LOOPBACK)
    request = struct.pack("=BBxxi", socket.AF_INET, socket.IPPROTO_TCP, -1)
    request += struct.pack("!HH16s16sIq", port, 0, here, here, 0, -1)
    try:  # /proc/net/tcp would list every one of the relay's own listeners each time.
        (found,) = sock_diag.query(request, every_match=False)
    except FileNotFoundError:
        return None
    return int(_INODE.unpack_from(found)[0])


class JobSockets:
    """The sockets of the guard and of everything below it."""

    def __init__(self) -> None:
        self.guard: int | None = None
        self._known: set[str] = set()

    def __contains__(self, inode: int | None) -> bool:
        name = f"socket:[{inode}]"
        if self.guard and inode and name not in self._known:
            pids = [self.guard, *(found.pid for found in processes.descendants(self.guard))]
            self._known = {link for pid in pids for link in processes.sockets(pid)}
        return name in self._known
