"""`ssh -L`. fabric's own ends at the first connection that the node refuses."""

from __future__ import annotations

import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import paramiko

from ddplaunch.remote.ssh.connection import OPEN_SECONDS, SshConnection


@contextmanager
def forward(
    connection: SshConnection, here: int, there: int, refused: Callable[[str], None]
) -> Iterator[None]:
    """From a port of our loopback to one of the node's. Raises OSError if it is taken."""

    def carry(caller: socket.socket) -> None:
        ends = ("localhost", there), ("127.0.0.1", here)
        with caller:
            try:
                channel = connection.session.open_channel(
                    "direct-tcpip", *ends, timeout=OPEN_SECONDS
                )
            except (OSError, EOFError, paramiko.SSHException) as error:
                return refused(getattr(error, "text", str(error)))
            threading.Thread(target=_copy, args=(caller, channel), daemon=True).start()
            with channel:
                return _copy(channel, caller)

    def accept() -> None:
        with suppress(OSError):
            while True:
                threading.Thread(target=carry, args=listener.accept()[:1], daemon=True).start()

    with socket.create_server(("127.0.0.1", here)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        try:
            yield
        finally:
            with suppress(OSError):
                listener.shutdown(socket.SHUT_RDWR)  # Only this wakes `accept`.


def _copy(
    source: socket.socket | paramiko.Channel, target: socket.socket | paramiko.Channel
) -> None:
    with suppress(OSError, EOFError, paramiko.SSHException):
        while data := source.recv(1 << 16):
            target.sendall(data)
        target.shutdown(socket.SHUT_WR)
