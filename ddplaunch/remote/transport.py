"""What ddplaunch needs from a way of reaching a node. `ssh/` and `local.py` provide it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

from ddplaunch.remote.failure import Failure
from ddplaunch.remote.streams import Stderr


class SessionRefused(OSError):
    """The connection is sound, but sshd's `MaxSessions` allows no more commands on it."""


@dataclass(frozen=True)
class Login:
    """Where a node's sshd was found, after ~/.ssh/config had its say."""

    hostname: str
    port: int
    user: str
    host_key: str  # "ssh-ed25519 AAAA…", as verified.


class Channel(Protocol):
    """The standard streams of one command on a node."""

    stderr: Stderr

    def send(self, data: bytes) -> None:
        """Write all of `data` to stdin. Raises OSError if the link is dead or stalled."""

    def receive(self, timeout: float) -> bytes:
        """The next bytes of stdout, or b"" at its end. Raises TimeoutError."""

    def close(self) -> None:
        """End stdin and let go. Safe to call twice, or to interrupt another thread's `receive`."""


class Connection(Protocol):
    """A way into one node, which any thread may use."""

    @property
    def login(self) -> Login | None:
        """None for this machine."""

    @property
    def distrust(self) -> Failure | None:
        """Why the other end may not be the node, and so must be told no secret."""

    def open(self, command: str) -> Channel:
        """Have the user's shell run `command`. Raises OSError if the link is dead."""

    def close(self) -> None: ...
