"""Why one login failed. The dialer adds which node it was for."""

from __future__ import annotations


class Failure(Exception):
    def __init__(self, what: str, fix: str) -> None:
        super().__init__(what, fix)
        self.what = what
        self.fix = fix


class Dropped(Failure):
    """The other end hung up, so dialling again may help."""


def last_line(output: str) -> str:
    """Of a program's output, to quote in a message."""
    return output.strip().rpartition("\n")[2].rstrip(".")[:300]
