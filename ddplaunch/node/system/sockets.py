"""Listening for other nodes, and what Unix sockets can carry besides bytes."""

from __future__ import annotations

import array
import socket
import struct
from typing import Any


def listen_everywhere(port: int = 0) -> socket.socket:
    both = socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both else socket.AF_INET
    return socket.create_server(("", port), family=family, backlog=4096, dualstack_ipv6=both)


def reserve_port() -> socket.socket:
    """A free port that the kernel gives to nobody else, yet torch can bind with SO_REUSEADDR."""
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("", 0))
    return holder


def caller(connection: Any) -> tuple[int, int]:
    """The pid and the user at the other end of a Unix socket."""
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    pid, user, _ = struct.unpack("iII", credentials)
    return pid, user


def send_descriptors(connection: socket.socket, data: bytes, descriptors: list[int]) -> None:
    rights = socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", descriptors)
    connection.sendmsg([data], [rights], socket.MSG_DONTWAIT)


def receive_descriptors(connection: socket.socket, size: int) -> tuple[bytes, list[int]]:
    flags = socket.MSG_DONTWAIT | socket.MSG_CMSG_CLOEXEC
    data, extras, _, _ = connection.recvmsg(size, socket.CMSG_SPACE(3 * 4), flags)
    return data, [descriptor for _, _, rights in extras for descriptor in array.array("i", rights)]
