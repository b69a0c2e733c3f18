"""What ddplaunch needs from a way of reaching a node. `ssh/` and `local.py` provide it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol


@dataclass(frozen=True)
class Login:
    """Where a node's sshd was found, after ~/.ssh/config had its say."""

    hostname: str
    port: int
    user: str
    host_key: str  # "ssh-ed25519 AAAA…", as verified.


class Channel(Protocol):
    """The standard streams of one command on a node."""

    def send(self, data: bytes) -> None:
        """Write all of `data` to stdin. Raises OSError if the link is dead or stalled."""

    def receive(self, timeout: float) -> bytes:
        """The next bytes of stdout, or b"" at its end. Raises TimeoutError."""

    def complaint(self) -> str:
        """The last few kilobytes of stderr."""

    def close(self) -> None:
        """End stdin and let go. Safe to call twice, or to interrupt another thread's `receive`."""


class Connection(Protocol):
    """A way into one node, which any thread may use."""

    @property
    def login(self) -> Login | None:
        """None for this machine."""

    def open(self, command: str) -> Channel:
        """Have the user's shell run `command`. Raises OSError if the link is dead."""

    def close(self) -> None: ...
