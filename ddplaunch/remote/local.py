"""The transport for `local` nodes: a child process in place of an SSH channel."""

from __future__ import annotations

import socket
import subprocess
import tempfile
from contextlib import suppress


class LocalChannel:
    def __init__(self, command: str) -> None:
        self._socket, theirs = socket.socketpair()
        self._stderr = tempfile.TemporaryFile()  # noqa: SIM115
        with theirs:
            # A session of its own keeps the terminal's Ctrl-C for the launcher to interpret.
            self._process = subprocess.Popen(
                ["/bin/sh", "-c", command],
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                stderr=self._stderr,
                start_new_session=True,
            )

    def send(self, data: bytes) -> None:
        self._socket.settimeout(60)
        self._socket.sendall(data)

    def receive(self, timeout: float) -> bytes:
        self._socket.settimeout(timeout)
        return self._socket.recv(1 << 18)

    def complaint(self) -> str:
        with suppress(ValueError):  # Closed by another thread.
            self._stderr.seek(0)
            return self._stderr.read()[-4096:].decode(errors="replace")
        return ""

    def close(self) -> None:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._socket.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(5)
        self._stderr.close()


class LocalConnection:
    login = None

    def open(self, command: str) -> LocalChannel:
        return LocalChannel(command)

    def close(self) -> None:
        pass
