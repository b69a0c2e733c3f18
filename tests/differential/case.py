"""What a case of the list consists of."""

from collections.abc import Callable
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Case:
    name: str
    run: list[str]  # A script of jobs/ and its arguments.
    nodes: int = 1
    procs: int = 1
    env: dict[str, str] = field(default_factory=dict)
    login: str = ""  # Added to each node's .bashrc.
    files: dict[str, str] = field(default_factory=dict)  # Added to the workdir.
    prepare: str = ""  # Shell code, run as root in each node's home before the launch.
    keys: dict[str, object] = field(default_factory=dict)  # Added to the spec.
    disturbance: Callable | None = None
    needs: tuple[str, ...] = ()  # Packages of the `frameworks` extra.
    is_quick: bool = False

    # What to expect.
    exit_code: int = 0  # Of torchrun, so that a broken script cannot pass by failing everywhere.
    starts_warm: bool = True  # With `start: warm`, so that a cold start cannot pass for a warm one.
    adds_bars: bool = False  # rich draws none into torchrun's pipe.
    may_lose_lines: bool = False
    varies: tuple[str, ...] = ()  # Patterns of text that differs between two runs of torchrun.
    opaque: tuple[str, ...] = ()  # Globs of files that do so throughout. Only their names count.
