"""The standard streams of a command. None uses a file, since the disk may be full."""

from __future__ import annotations

import socket
import subprocess
import threading
from collections.abc import Callable
from contextlib import suppress

KEPT_BYTES = 4096


class Stderr:
    """Keeps the end of stderr. It reads all the time, or a noisy command would stall."""

    def __init__(self, read: Callable[[], bytes]) -> None:
        self._kept = b""
        self._reader = threading.Thread(target=self._keep, args=(read,), name="stderr", daemon=True)
        self._reader.start()

    def text(self) -> str:
        """For a command that has ended. Its last bytes may still be on their way."""
        self._reader.join(1)
        return self._kept.decode(errors="replace")

    def _keep(self, read: Callable[[], bytes]) -> None:
        with suppress(OSError):
            while data := read():
                self._kept = (self._kept + data)[-KEPT_BYTES:]


class Child:
    """A process on this machine, whose stdin and stdout are the other end of `socket`."""

    def __init__(self, argv: list[str], own_session: bool = False) -> None:
        self.socket, stdio = socket.socketpair()
        self._errors, stderr = socket.socketpair()
        with stdio, stderr:
            self._process = subprocess.Popen(
                argv,
                stdin=stdio.fileno(),
                stdout=stdio.fileno(),
                stderr=stderr.fileno(),
                start_new_session=own_session,
            )
        self.stderr = Stderr(lambda: self._errors.recv(1 << 16))

    def close(self, grace: float) -> None:
        """End its stdin, and give it `grace` seconds to exit."""
        close_socket(self.socket)
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(grace)
        close_socket(self._errors)

    def kill(self) -> None:
        self._process.terminate()
        self.close(grace=0.2)
        self._process.kill()
        self._process.wait()


def close_socket(stream: socket.socket) -> None:
    with suppress(OSError):
        stream.shutdown(socket.SHUT_RDWR)  # Wakes a thread that reads it, which close() does not.
    stream.close()
