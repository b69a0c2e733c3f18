"""The error for a bad value. The caller adds where the value was written."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from ddplaunch.errors import Problem, SpecError


class Invalid(ValueError):
    """`what` is a sentence without its subject: "is empty."."""

    def __init__(self, what: str, fix: str) -> None:
        super().__init__(what, fix)
        self.what, self.fix = what, fix

    def at(self, where: str, subject: str) -> Problem:
        return Problem(where, f"{subject} {self.what}", self.fix)


@contextmanager
def reported_at(where: str, subject: str) -> Iterator[None]:
    try:
        yield
    except Invalid as error:
        raise SpecError(error.at(where, subject)) from None


def shown(text: str) -> str:
    """The user's text, short and harmless enough for a message."""
    return repr(text if len(text) <= 60 else text[:60] + "…")
