"""The size of a pipe, and how full it is."""

from __future__ import annotations

import fcntl
import sys
import termios
from contextlib import suppress

_F_SETPIPE_SZ, _F_GETPIPE_SZ = 1031, 1032  # In `fcntl` from Python 3.10.


def resize(pipe: int, size: int) -> None:
    with suppress(OSError):  # The user's allowance may be spent.
        fcntl.fcntl(pipe, _F_SETPIPE_SZ, size)


def capacity(pipe: int) -> int:
    return fcntl.fcntl(pipe, _F_GETPIPE_SZ)


def unread(pipe: int) -> int:
    return int.from_bytes(fcntl.ioctl(pipe, termios.FIONREAD, bytes(4)), sys.byteorder)
