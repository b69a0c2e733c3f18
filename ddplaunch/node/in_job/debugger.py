"""Has pdb wait at a breakpoint for `ddplaunch debug`, since a rank's stdin is empty."""

from __future__ import annotations

import os
import socket
import sys
import threading
from contextlib import suppress
from types import FrameType
from typing import Any, BinaryIO, Callable

PROMPTED = b"\0"  # Follows what pdb has printed, when it wants a line.
_TORCH_BREAKPOINT = os.path.join("torch", "distributed", "__init__.py")


class Keyboard:
    """pdb's stdin and stdout in one thread, from a breakpoint until the program continues."""

    encoding = "utf-8"

    def __init__(self, tell: Callable[[str, str], None]) -> None:
        self._tell = tell
        self._secret = os.urandom(16).hex()
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.settimeout(None)
        self._listener.bind("")
        self._listener.listen()
        self._ticket = f"{self._listener.getsockname()[1:].decode()}:{self._secret}"
        self._user: tuple[socket.socket, BinaryIO] | None = None
        self._greeting = b""  # What pdb printed on stopping, for each user who comes.
        self._is_greeting = False

    def stop_at(self, frame: FrameType) -> None:
        if frame.f_code.co_filename.endswith(_TORCH_BREAKPOINT):
            frame = frame.f_back or frame
        self._greeting, self._is_greeting = b"", True
        place = f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}"
        self._tell("breakpoint", f"{self._ticket} {place}")

    def close(self) -> None:
        self._tell("continued", self._ticket)
        self._drop_user()
        self._listener.close()

    def write(self, text: str) -> int:
        data = text.encode(errors="replace").replace(PROMPTED, b"")
        if self._is_greeting:
            self._greeting += data
        self._send(data)
        return len(text)

    def flush(self) -> None:
        pass

    def isatty(self) -> bool:
        return False

    def readline(self) -> str:
        """A user who leaves does not end the input, which would end the job."""
        self._is_greeting = False
        while True:
            while not self._user:
                self._await_user()
            self._send(PROMPTED)
            with suppress(OSError):
                if self._user and (line := self._user[1].readline()):
                    return line.decode(errors="replace")
            self._drop_user()

    def _await_user(self) -> None:
        connection = self._listener.accept()[0]
        self._user = connection, connection.makefile("rb")
        with suppress(OSError):
            connection.settimeout(5)
            if self._user[1].readline(100).strip() == self._secret.encode():
                connection.settimeout(None)
                return self._send(self._greeting)
        return self._drop_user()

    def _send(self, data: bytes) -> None:
        try:
            if self._user:
                self._user[0].sendall(data, socket.MSG_NOSIGNAL)
        except OSError:
            self._drop_user()

    def _drop_user(self) -> None:
        if self._user:
            (connection, reader), self._user = self._user, None
            with connection, reader, suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)  # A forked child may hold it too.


def patch(pdb: Any, tell: Callable[[str, str], None]) -> None:
    usual = pdb.Pdb.interaction
    keyboards: dict[tuple[int, int], Keyboard] = {}

    def interaction(self: Any, frame: FrameType | None, *rest: Any) -> Any:
        # With no frame it is a post-mortem, which must not keep a failed job from ending.
        is_stock = type(self).cmdloop is pdb.Pdb.cmdloop and self.use_rawinput
        if not (frame and is_stock):
            return usual(self, frame, *rest)
        thread = os.getpid(), threading.get_ident()
        keyboard = keyboards[thread] = keyboards.get(thread) or Keyboard(tell)
        keyboard.stop_at(frame)
        before = self.stdin, self.stdout, sys.stdin
        self.stdin = self.stdout = sys.stdin = keyboard
        self.use_rawinput = False
        try:
            return usual(self, frame, *rest)
        finally:
            (self.stdin, self.stdout, sys.stdin), self.use_rawinput = before, True
            if self.quitting or (self.stoplineno == -1 and self.stopframe is self.botframe):
                keyboards.pop(thread).close()

    pdb.Pdb.interaction = interaction
