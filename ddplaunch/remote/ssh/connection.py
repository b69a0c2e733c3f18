"""A logged-in session, and its commands, as `remote/transport.py` describes them."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import paramiko

from ddplaunch.remote.failure import Failure
from ddplaunch.remote.ssh.session import PACKET, Session, execute, read
from ddplaunch.remote.ssh.waiting import within
from ddplaunch.remote.ssh.wire import STALL_SECONDS, close_channel
from ddplaunch.remote.streams import Stderr
from ddplaunch.remote.transport import Login, SessionRefused

OPEN_SECONDS = 10.0


@contextmanager
def _as_os_error() -> Iterator[None]:
    try:
        yield
    except (EOFError, paramiko.SSHException) as error:
        raise ConnectionError(str(error) or "The SSH connection has closed.") from None


class SshChannel:
    def __init__(self, session: Session, channel: paramiko.Channel) -> None:
        self._session = session
        self._channel = channel
        self._sending = threading.Lock()
        channel.settimeout(STALL_SECONDS)
        self.stderr = Stderr(lambda: read(channel, channel.in_stderr_buffer, None))

    def send(self, data: bytes) -> None:
        sent = 0
        with self._sending, _as_os_error():
            while sent < len(data):  # `sendall` copies the rest for each packet.
                taken = self._channel.send(data[sent : sent + PACKET])
                if not taken or not self._session.active:
                    raise EOFError
                sent += taken

    def receive(self, timeout: float) -> bytes:
        return read(self._channel, self._channel.in_buffer, max(timeout, 0.0))

    def close(self) -> None:
        close_channel(self._channel)


class SshConnection:
    def __init__(self, session: Session, login: Login, distrust: Failure | None) -> None:
        self.session = session
        self.login = login
        self.distrust = distrust

    def open(self, command: str) -> SshChannel:
        def start() -> SshChannel:
            try:
                channel = self.session.open_session(timeout=OPEN_SECONDS + 1)
            except paramiko.SSHException as error:
                if self.session.active:
                    raise SessionRefused from error
                raise
            execute(channel, command)
            return SshChannel(self.session, channel)

        with _as_os_error():
            return within(OPEN_SECONDS, start)  # A full link blocks even the request.

    def close(self) -> None:
        self.session.close()
