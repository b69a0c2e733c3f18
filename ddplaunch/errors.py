"""Everything that ddplaunch refuses or warns about: where, what, and the fix."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Problem:
    """One thing that is wrong.

    `where` is a node's name, a `file:line`, or empty. Keep the node's name out of `what` and `fix`
    where you can: problems that differ only in `where` are shown once, under a range of nodes.
    """

    where: str
    what: str
    fix: str = ""
    check: str = ""  # The name that `--skip-check` takes, if a check found it.
    warning: bool = False

    def __str__(self) -> str:
        return f"{self.where + ': ' if self.where else ''}{self.what} {self.fix}".rstrip()


class Error(Exception):
    """One or more problems, reported together."""

    exit_code: int

    def __init__(self, *problems: Problem) -> None:
        super().__init__(*problems)
        self.problems = problems

    def __str__(self) -> str:
        return "\n".join(map(str, self.problems))


class SpecError(Error):
    """A bad spec, input file or command line."""

    exit_code = 2


class ClusterError(Error):
    """A node is unreachable, or failed a check."""

    exit_code = 3


class Unsupported(SpecError, SystemExit):
    """Can be caught as any of our errors. If it is not, Python prints one line and no traceback."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.code = str(problem)


def problems_in(results: Iterable[object]) -> list[Problem]:
    """Of those results that are errors."""
    return [p for result in results if isinstance(result, Error) for p in result.problems]


def refuse_windows() -> None:
    if sys.platform == "win32":
        fix = "Install it inside WSL: https://learn.microsoft.com/windows/wsl/install"
        raise Unsupported(Problem("", "ddplaunch does not run on Windows itself.", fix))
