"""An agent's state: the first argument of every function that the launcher calls on a node."""

from __future__ import annotations

import os
import signal
import sys
import threading
from contextlib import ExitStack
from typing import TYPE_CHECKING, Iterator, NoReturn, TypedDict

from .protocol import Decoder, Frame, Reply, encode
from .redaction import redact

if TYPE_CHECKING:
    import socket

    from ..system.processes import Identity


class Settings(TypedDict):
    """The node's own part of the spec."""

    name: str
    shell: str  # How the user gets a shell here: "login" (SSH), "entered", "image" or "local".
    workdir: str
    activate: str | None
    python: str | None
    env: dict[str, str]
    secrets: dict[str, str]


class Refusal(Exception):
    """A fault of the node or the spec, which the launcher shows as a problem of this node."""

    def __init__(self, what: str, fix: str = "") -> None:
        super().__init__(what, fix)
        self.what = what
        self.fix = fix


def leave(*_: object) -> NoReturn:
    """The launcher has gone. Unwind, and let nothing interrupt the cleanup."""
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGHUP, lambda *_: None)
    raise SystemExit


class Session:
    settings: Settings

    def __init__(self, sources: dict[str, str]) -> None:
        self.sources = sources
        self.is_over = False  # Once the running call has returned.
        self.cleanup = ExitStack()  # Unwound when the launcher leaves.
        # A supervisor takes these two over, if one starts.
        self.sockets: dict[str, socket.socket] = {}  # Locks, and "link" for other supervisors.
        self.strays: list[Identity] = []  # What the login scripts left running.
        self._sending = threading.RLock()
        self._frames = self._read()

    @property
    def workdir(self) -> str:
        home = os.path.expanduser("~")
        return os.path.normpath(os.path.join(home, os.path.expanduser(self.settings["workdir"])))

    def send(self, head: object, body: bytes = b"") -> None:
        """Stream a frame to the launcher, ahead of the call's result."""
        self.write(Reply(kind="item", value=head), body)

    def send_last(self, head: object) -> None:
        """Like `send`, but no heartbeat follows: stdout passes to another program."""
        self._sending.acquire()
        self.send(head)

    def receive(self) -> Frame:
        """The launcher's next frame."""
        return next(self._frames)

    def write(self, head: object, body: bytes = b"") -> None:
        data = memoryview(encode(head, body))
        with self._sending:
            try:
                while data:
                    data = data[os.write(1, data) :]
            except OSError:
                leave()

    def redact(self, text: str) -> str:
        return redact(text, self.settings["secrets"])

    @staticmethod
    def _read() -> Iterator[Frame]:
        decoder = Decoder()
        while data := sys.stdin.buffer.read1(1 << 18):  # type: ignore[union-attr]
            yield from decoder.feed(data)
        leave()
