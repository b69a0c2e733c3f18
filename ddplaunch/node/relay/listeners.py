"""Who listens on a port. Other nodes may reach the job's processes, and nothing else."""

from __future__ import annotations

import errno
import os
import socket
import struct

from ..system import processes
from .ports import LOOPBACK

# See sock_diag(7). /proc/net/tcp would list every one of the relay's own listeners each time.
_NETLINK_SOCK_DIAG = 4
_BY_FAMILY = 20
_ERROR = 2
_HEADER = struct.Struct("=IHHII")
_INODE = struct.Struct("=68xI")


def listener(port: int) -> int | None:
    """The inode of the socket that would take a connection to this port of the loopback."""
    here = socket.inet_aton(LOOPBACK)
    request = struct.pack("=BBxxi", socket.AF_INET, socket.IPPROTO_TCP, -1)
    request += struct.pack("!HH16s16sIq", port, 0, here, here, 0, -1)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_SOCK_DIAG) as kernel:
        kernel.send(_HEADER.pack(_HEADER.size + len(request), _BY_FAMILY, 1, 0, 0) + request)
        reply = kernel.recv(4096)
    if _HEADER.unpack_from(reply)[1] != _ERROR:
        return int(_INODE.unpack_from(reply, _HEADER.size)[0])
    number = -struct.unpack_from("=i", reply, _HEADER.size)[0]
    if number != errno.ENOENT:
        raise OSError(number, os.strerror(number))
    return None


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
