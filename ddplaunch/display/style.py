"""Small pieces of wording and colour. Text from users and nodes always passes through `clean`."""

from __future__ import annotations

import os
import re
from typing import TextIO

BOLD, DIM, RED, GREEN, YELLOW = "1", "2", "31", "32", "33"
STATE_COLOURS = {
    "succeeded": GREEN,
    "running": GREEN,
    "failed": RED,
    "lost": RED,
    "unreachable": RED,
}
COLOUR = re.compile(r"\x1b\[[0-9;:]*m")
# Escape sequences, and control characters but tab and newline. A colour is caught as group 1.
_CONTROL = re.compile(
    rf"({COLOUR.pattern})|\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)"
    r"|[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]"
)


def clean(text: str, colours: bool = False) -> str:
    """Nothing that could move the cursor, retitle the window or write to the clipboard."""
    return _CONTROL.sub(r"\1" if colours else "", text)


def paint(text: str, colour: str | None) -> str:
    return f"\x1b[{colour}m{clean(text)}\x1b[0m" if colour else clean(text)


def is_colourful(stream: TextIO) -> bool:
    return is_terminal(stream) and not os.environ.get("NO_COLOR")


def is_terminal(stream: TextIO) -> bool:
    return stream.isatty() and os.environ.get("TERM") != "dumb"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"
    minutes, rest = divmod(int(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours} h {minutes} min" if hours else f"{minutes} min {rest} s"
