"""Talking to a running supervisor on its own node: one word in, at most one frame out.

The words never change, so that any release can stop a run that another one started.
"""

from __future__ import annotations

import os
import socket
import struct
from contextlib import suppress
from typing import Any

from ..rpc.protocol import Decoder
from .layout import Layout


def peer(connection: Any) -> tuple[int, int]:
    """The pid and the user at the other end."""
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    pid, user, _ = struct.unpack("iII", credentials)
    return pid, user


def connect(layout: Layout, word: str) -> socket.socket | None:
    """None once the run has ended on this node."""
    connection = socket.socket(socket.AF_UNIX)
    connection.settimeout(5)
    with suppress(ConnectionError):
        with suppress(BlockingIOError):  # A full backlog: stuck, but there.
            connection.connect("\0" + layout.control)
            if peer(connection)[1] != os.getuid():
                raise ConnectionRefusedError
            connection.sendall(word.encode() + b"\n")
        return connection
    connection.close()
    return None


def ask(layout: Layout, word: str) -> dict[str, Any] | None:
    """The supervisor's answer: empty if it gives none in time, and None if there is none."""
    connection = connect(layout, word)
    if not connection:
        return None
    with connection, suppress(OSError):
        decoder = Decoder()
        while data := connection.recv(1 << 16):
            for frame in decoder.feed(data):
                return frame.head
    return {}


def is_running(layout: Layout) -> bool:
    connection = connect(layout, "")
    if connection:
        connection.close()
    return connection is not None
