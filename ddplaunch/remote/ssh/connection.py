"""A logged-in session, and its commands, as `ddplaunch.transport` describes them."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import paramiko

from ddplaunch.remote.ssh.session import PACKET, Session, execute, read
from ddplaunch.remote.ssh.waiting import within
from ddplaunch.remote.ssh.wire import STALL_SECONDS, abandon
from ddplaunch.remote.transport import Login

OPEN_SECONDS = 10.0
COMPLAINT_BYTES = 4096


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
        self._stderr = b""
        channel.settimeout(STALL_SECONDS)
        self._drain = threading.Thread(target=self._drain_stderr, name="ssh-stderr", daemon=True)
        self._drain.start()

    def _drain_stderr(self) -> None:
        """Unread stderr would use up the window that stdout shares."""
        while data := read(self._channel, self._channel.in_stderr_buffer, None):
            self._stderr = (self._stderr + data)[-COMPLAINT_BYTES:]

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

    def complaint(self) -> str:
        if self._channel.eof_received or self._channel.closed:
            self._drain.join(1)
        return self._stderr.decode(errors="replace")

    def close(self) -> None:
        abandon(self._channel)


class SshConnection:
    def __init__(self, session: Session, login: Login) -> None:
        self.session = session
        self.login = login

    def open(self, command: str) -> SshChannel:
        def start() -> SshChannel:
            channel = self.session.open_session(timeout=OPEN_SECONDS)
            execute(channel, command)
            return SshChannel(self.session, channel)

        with _as_os_error():
            return within(OPEN_SECONDS + 1, start)  # A full link blocks even the request.

    def close(self) -> None:
        self.session.close()
