"""Pulls an image. The engines count bytes only on a terminal, so it gives them one."""

from __future__ import annotations

import os
import re
import select
import struct
import subprocess
import time
from contextlib import suppress
from fcntl import ioctl
from termios import TIOCSWINSZ
from typing import Callable

from ..rpc.session import Refusal
from ..shell.login import last_lines
from .engine import Engine

STALL = 1200  # podman shows nothing while it unpacks a layer.
_ESCAPE = re.compile(rb"\x1b\[[\d;?]*[A-Za-z]|\r")
_LAYER = re.compile(rb"(?:Copying blob (?:sha256:)?)?([0-9a-f]{12})\b:? (.*)")
_AMOUNT = rb"([\d.]+) ?([kKMGT]?)(i?)[bB]"
_FRACTION = re.compile(_AMOUNT + rb" ?/ ?" + _AMOUNT)
_COMPLETE = re.compile(rb"done|complete|Verifying|Extracting")


class Progress:
    """Reads what docker or podman draws."""

    def __init__(self) -> None:
        self.said = b""  # The last lines that are no bar.
        self._layers: dict[bytes, tuple[int, int]] = {}
        self._unfinished = b""

    @property
    def amounts(self) -> tuple[int, int]:
        """Done, and in all, of the layers that have begun."""
        layers = self._layers.values()
        return sum(done for done, _ in layers), sum(total for _, total in layers)

    def feed(self, data: bytes) -> None:
        *lines, self._unfinished = re.split(b"[\r\n]", self._unfinished + data)
        for line in (_ESCAPE.sub(b"", line).strip() for line in lines):
            if not (layer := _LAYER.match(line)):
                self.said = (self.said + line + b"\n" * bool(line))[-4096:]
            elif _COMPLETE.search(layer[2]):
                _, total = self._layers.get(layer[1], (0, 0))
                self._layers[layer[1]] = total, total
            elif fraction := _FRACTION.search(layer[2]):
                words = fraction.groups()
                self._layers[layer[1]] = _amount(*words[:3]), _amount(*words[3:])


def pull(engine: Engine, image: str, report: Callable[[int, int], None]) -> None:
    error = _try(engine, image, report)
    if error and "short-name" in error:  # podman does not assume Docker Hub.
        error = _try(engine, f"docker.io/{image}", report)
    if error:
        fix = f"Check its name. For a private image, run `{engine.name} login` on the node."
        if "no space left" in error:
            fix = f"Free some space, as with `{engine.name} image prune`."
        raise Refusal(f"{engine.name} cannot pull {image}: {error}", fix)


def _try(engine: Engine, image: str, report: Callable[[int, int], None]) -> str | None:
    """Returns the error, if any."""
    screen, terminal = os.openpty()
    ioctl(terminal, TIOCSWINSZ, struct.pack("4H", 500, 200, 0, 0))
    process = subprocess.Popen(
        [engine.program, "pull", image],
        env={**engine.variables, "TERM": "xterm"},
        stdin=subprocess.DEVNULL,
        stdout=terminal,
        stderr=terminal,
    )
    os.close(terminal)
    progress, last, moved_at = Progress(), (0, 0), time.monotonic()
    try:
        with suppress(OSError):  # A terminal ends with EIO.
            while time.monotonic() - moved_at < STALL:
                if select.select([screen], [], [], 1)[0]:
                    progress.feed(os.read(screen, 1 << 16))
                if progress.amounts != last:
                    last, moved_at = progress.amounts, time.monotonic()
                    report(*last)
            return f"nothing has arrived for {STALL // 60} minutes."
        return last_lines(progress.said, 1) if process.wait() else None
    finally:
        process.terminate()  # Not SIGKILL: podman then removes what it has half downloaded.
        os.close(screen)


def _amount(number: bytes, prefix: bytes, binary: bytes) -> int:
    power = b" KMGT".index(prefix.upper() or b" ")
    return int(float(number) * (1024 if binary else 1000) ** power)
