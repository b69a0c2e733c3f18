"""The sockets that are bound in Linux's abstract namespace, and whose they are."""

from __future__ import annotations

import glob
import os
import socket
import struct
from contextlib import suppress
from typing import Iterator

UNKNOWN_USER = -1

# See sock_diag(7).
_NETLINK_SOCK_DIAG, _BY_FAMILY, _DUMP = 4, 20, 0x301
_SHOW_NAME_AND_UID, _NAME, _UID = 0x41, 0, 7
_HEADER = struct.Struct("=IHHII")
_SOCKET = struct.Struct("=xB14x")


def owners(prefix: str) -> dict[str, int]:
    """The uid of each stream socket whose name begins with `prefix`."""
    try:
        return dict(_from_sock_diag(b"\0" + prefix.encode()))
    except (OSError, KeyError):  # Linux before 5.3, or a sandbox.
        return dict(_from_proc(prefix))


def _from_sock_diag(prefix: bytes) -> Iterator[tuple[str, int]]:
    request = struct.pack("=BxxxiII8x", socket.AF_UNIX, -1, 0, _SHOW_NAME_AND_UID)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_SOCK_DIAG) as kernel:
        kernel.send(_HEADER.pack(_HEADER.size + len(request), _BY_FAMILY, _DUMP, 0, 0) + request)
        while True:
            for kind, body in _parts(kernel.recv(1 << 16), _HEADER):
                if kind != _BY_FAMILY:  # The end of the list, or an error.
                    if number := -struct.unpack_from("=i", body)[0]:
                        raise OSError(number, os.strerror(number))
                    return
                fields = dict(_parts(body[_SOCKET.size :], struct.Struct("=HH")))
                name = fields.get(_NAME, b"")
                if name.startswith(prefix) and _SOCKET.unpack_from(body)[0] == socket.SOCK_STREAM:
                    yield name[1:].decode(errors="replace"), struct.unpack("=I", fields[_UID])[0]


def _parts(data: bytes, header: struct.Struct) -> Iterator[tuple[int, bytes]]:
    """Netlink's messages, or one's attributes: a length and a type, then a body, then padding."""
    start = 0
    while start < len(data):
        length, kind, *_ = header.unpack_from(data, start)
        yield kind, data[start + header.size : start + length]
        start += (length + 3) & ~3


def _from_proc(prefix: str) -> Iterator[tuple[str, int]]:
    """Tells only the sockets of processes that we may look into."""
    with open("/proc/net/unix", errors="replace") as table:
        rows = [line.split() for line in table if f" @{prefix}" in line]
    users = {}
    for link in glob.iglob("/proc/[0-9]*/fd/*") if rows else ():
        with suppress(OSError):
            users[os.readlink(link)] = os.lstat(link).st_uid
    for row in rows:
        if len(row) == 8:
            yield row[7][1:], users.get(f"socket:[{row[6]}]", UNKNOWN_USER)
