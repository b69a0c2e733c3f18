"""The bytes under an SSH session: a TCP socket, a ProxyCommand, or a jump host's channel."""

from __future__ import annotations

import contextlib
import errno
import os
import socket
import time

import paramiko

from ddplaunch.remote.failure import Failure
from ddplaunch.remote.ssh.config import Settings
from ddplaunch.remote.ssh.waiting import Deadline, within
from ddplaunch.remote.streams import Child, close_socket

STALL_SECONDS = 60.0
CHECK_ADDRESS = "Check that it is running, and its address and `ssh_port`."


class Wire:
    """What paramiko takes for a socket. Unlike one, it ends quietly and never stalls for ever."""

    def __init__(self, stream: socket.socket | paramiko.Channel) -> None:
        self._stream = stream
        self._closed = False
        self.last_data_at = 0.0  # On the monotonic clock.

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
            self.last_data_at = time.monotonic()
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
            close_channel(self._stream)
        else:
            close_socket(self._stream)


def close_channel(channel: paramiko.Channel) -> None:
    """Close a channel, even if the link is too full to tell the other end."""
    if not channel.closed:
        with contextlib.suppress(OSError, EOFError, paramiko.SSHException):
            within(0.2, channel.close)


class Proxy(Wire):
    def __init__(self, command: str) -> None:
        # It keeps the terminal for its prompts, but must outlive Ctrl-C to carry the order to stop.
        ignoring_ctrl_c = ["/bin/sh", "-c", 'trap "" INT; exec "$@"', "sh"]
        shell = [os.environ.get("SHELL") or "/bin/sh", "-c", f"exec {command}"]
        self.child = Child(ignoring_ctrl_c + shell)
        super().__init__(self.child.socket)

    def close(self) -> None:
        super().close()
        self.child.kill()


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
