"""The transport for `local` nodes: a child process in place of an SSH channel."""

from __future__ import annotations

from ddplaunch.remote.streams import Child


class LocalChannel:
    def __init__(self, command: str) -> None:
        # A session of its own keeps the terminal's Ctrl-C for the launcher to interpret.
        self._child = Child(["/bin/sh", "-c", command], own_session=True)
        self.stderr = self._child.stderr

    def send(self, data: bytes) -> None:
        self._child.socket.settimeout(60)
        self._child.socket.sendall(data)

    def receive(self, timeout: float) -> bytes:
        self._child.socket.settimeout(timeout)
        return self._child.socket.recv(1 << 18)

    def close(self) -> None:
        self._child.close(grace=5)


class LocalConnection:
    login = None
    distrust = None

    def open(self, command: str) -> LocalChannel:
        return LocalChannel(command)

    def close(self) -> None:
        pass
