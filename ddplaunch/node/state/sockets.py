"""The sockets that are bound in Linux's abstract namespace, and whose they are."""

from __future__ import annotations

import glob
import os
import socket
import struct
from contextlib import suppress
from typing import Dict, Iterator

from ..system import sock_diag

Owners = Dict[str, int]
UNKNOWN_USER = -1

_SHOW_NAME_AND_UID, _NAME, _UID = 0x41, 0, 7
_SOCKET = struct.Struct("=xB14x")


def owners(prefix: str) -> dict[str, int]:
    """The uid of each stream socket whose name begins with `prefix`."""
    try:
        return dict(_from_sock_diag(b"\0" + prefix.encode()))
    except (OSError, KeyError):  # Linux before 5.3, or a sandbox.
        return dict(_from_proc(prefix))


def _from_sock_diag(prefix: bytes) -> Iterator[tuple[str, int]]:
    request = struct.pack("=BxxxiII8x", socket.AF_UNIX, -1, 0, _SHOW_NAME_AND_UID)
    for body in sock_diag.query(request, every_match=True):
        fields = sock_diag.attributes(body[_SOCKET.size :])
        name = fields.get(_NAME, b"")
        if name.startswith(prefix) and _SOCKET.unpack_from(body)[0] == socket.SOCK_STREAM:
            yield name[1:].decode(errors="replace"), struct.unpack("=I", fields[_UID])[0]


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
