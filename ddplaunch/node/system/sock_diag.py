"""Asks the kernel about sockets. See sock_diag(7)."""

from __future__ import annotations

import os
import socket
import struct
from typing import Iterator

_NETLINK_SOCK_DIAG, _BY_FAMILY = 4, 20
_ONE, _ALL = 0x1, 0x301
_HEADER = struct.Struct("=IHHII")
_ATTRIBUTE = struct.Struct("=HH")


def query(request: bytes, every_match: bool) -> Iterator[bytes]:
    """The kernel's description of each socket. Raises OSError if it refuses."""
    flags = _ALL if every_match else _ONE
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_SOCK_DIAG) as kernel:
        kernel.send(_HEADER.pack(_HEADER.size + len(request), _BY_FAMILY, flags, 0, 0) + request)
        while True:
            for kind, body in _parts(kernel.recv(1 << 16), _HEADER):
                if kind == _BY_FAMILY:
                    yield body
                elif number := -struct.unpack_from("=i", body)[0]:
                    raise OSError(number, os.strerror(number))
                if kind != _BY_FAMILY or not every_match:
                    return


def attributes(data: bytes) -> dict[int, bytes]:
    return dict(_parts(data, _ATTRIBUTE))


def _parts(data: bytes, header: struct.Struct) -> Iterator[tuple[int, bytes]]:
    """Netlink's messages, or one's attributes: a length and a type, then a body, then padding."""
    start = 0
    while start < len(data):
        length, kind, *_ = header.unpack_from(data, start)
        yield kind, data[start + header.size : start + length]
        start += (length + 3) & ~3
