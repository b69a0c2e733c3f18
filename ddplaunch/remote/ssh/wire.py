"""The bytes under an SSH session: a TCP socket, a ProxyCommand, or a jump host's channel."""

from __future__ import annotations

import contextlib
import errno
import os
import socket
import subprocess
import tempfile
import time

import paramiko

from ddplaunch.remote.ssh.config import Settings
from ddplaunch.remote.ssh.failure import Failure, last_line
from ddplaunch.remote.ssh.waiting import Deadline, within

STALL_SECONDS = 60.0
CHECK_ADDRESS = "Check that it is running, and its address and `ssh_port`."


class Wire:
    """What paramiko takes for a socket. Unlike one, it ends quietly and never stalls for ever."""

    def __init__(self, stream: socket.socket | paramiko.Channel) -> None:
        self._stream = stream
        self._closed = False
        self.heard = 0.0  # When bytes last came, on the monotonic clock.

    def settimeout(self, seconds: float) -> None:
        self._stream.settimeout(seconds)

    def recv(self, size: int) -> bytes:
        try:
            data = self._stream.recv(size)
        except TimeoutError as error:
            if error.errno is None:  # Only a poll. With a number, TCP has given up.
                raise
            return b""
        except (OSError, EOFError):
            return b""
        if data:
            self.heard = time.monotonic()
        return data

    def send(self, data: bytes) -> int:
        limit = time.monotonic() + STALL_SECONDS
        while not self._closed and time.monotonic() < limit:
            with contextlib.suppress(TimeoutError):
                return self._stream.send(data)
        self.close()
        raise EOFError

    def close(self) -> None:
        self._closed = True
        if isinstance(self._stream, paramiko.Channel):
            abandon(self._stream)
            return
        with contextlib.suppress(OSError):
            self._stream.shutdown(socket.SHUT_RDWR)  # Wakes the reader, which close() does not.
        self._stream.close()


def abandon(channel: paramiko.Channel) -> None:
    """Close a channel, even if the link is too full to carry the news."""
    if not channel.closed:
        with contextlib.suppress(OSError, EOFError, paramiko.SSHException):
            within(0.2, channel.close)


class Proxy(Wire):
    def __init__(self, command: str) -> None:
        ours, theirs = socket.socketpair()
        super().__init__(ours)
        self._said = ""
        self._stderr = tempfile.TemporaryFile()  # noqa: SIM115 (closed with the wire)
        # It keeps the terminal for its prompts, but must outlive Ctrl-C to carry the order to stop.
        deaf = ["/bin/sh", "-c", 'trap "" INT; exec "$@"', "sh"]
        shell = [os.environ.get("SHELL") or "/bin/sh", "-c", f"exec {command}"]
        with theirs:
            self._process = subprocess.Popen(
                deaf + shell, stdin=theirs.fileno(), stdout=theirs.fileno(), stderr=self._stderr
            )

    def complaint(self) -> str:
        with contextlib.suppress(ValueError, OSError):  # Once closed, what it said is kept.
            self._said = last_line(os.pread(self._stderr.fileno(), 1 << 16, 0))
        return self._said

    def close(self) -> None:
        super().close()
        self._process.terminate()
        try:
            self._process.wait(0.2)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        self.complaint()
        self._stderr.close()


def dial(settings: Settings, deadline: Deadline) -> Wire:
    """A TCP connection to the first of the host's addresses that takes one."""
    addresses = _look_up(settings, deadline)
    errors: list[OSError] = []
    for tried, (family, address) in enumerate(addresses):
        try:
            with contextlib.ExitStack() as on_error:
                stream = on_error.enter_context(socket.socket(family))
                if source := settings.get("bindaddress"):
                    stream.bind((source, 0))
                stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                stream.settimeout(deadline.left() / (len(addresses) - tried))
                stream.connect(address)
                on_error.pop_all()
                return Wire(stream)
        except OSError as error:
            errors.append(error)
    raise _unreachable(errors, settings.port)


def _look_up(settings: Settings, deadline: Deadline) -> list[tuple[int, tuple[object, ...]]]:
    families = {"inet": socket.AF_INET, "inet6": socket.AF_INET6}
    family = families.get(settings.get("addressfamily"), socket.AF_UNSPEC)
    question = (settings.hostname, settings.port, family, socket.SOCK_STREAM)
    try:
        found = within(deadline.left(), lambda: socket.getaddrinfo(*question))
    except (OSError, UnicodeError):
        renamed = settings.hostname != settings.target.host.lower()
        raise Failure(
            f"The name {settings.hostname + ' ' if renamed else ''}cannot be resolved.",
            "Check its spelling and your VPN, or give its IP address.",
        ) from None
    return [(entry[0], entry[4]) for entry in found]


def _unreachable(errors: list[OSError], port: int) -> Failure:
    if any(error.errno == errno.ECONNREFUSED for error in errors):
        return Failure(
            f"It refuses connections on port {port}.", "Check `ssh_port`, and that sshd is running."
        )
    if isinstance(errors[0], TimeoutError):
        return Failure(
            f"It does not answer on port {port}.",
            "Check that it is running, and that its firewall lets this machine in.",
        )
    return Failure(f"It cannot be reached: {errors[0].strerror}.", CHECK_ADDRESS)
