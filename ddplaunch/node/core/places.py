"""Where a rank is, in the words of its script, from its stack."""

from __future__ import annotations

import re
from dataclasses import dataclass
from itertools import groupby
from typing import Iterable, NamedTuple

_THREAD = re.compile(r"^(?:Current thread|Thread|Stack) .*\(most recent call first\):$", re.M)
CUT_SHORT = re.compile(r"^\.\.\.$", re.M)  # faulthandler stops after the newest 100 threads.
_FRAME = re.compile(r'^  File "(.*)", line (\d+|\?\?\?) in (.*)$', re.M)
_ESCAPE = re.compile(r"\\(?:x[0-9a-f]{2}|u[0-9a-f]{4}|U[0-9a-f]{8})")
_LIBRARY = re.compile(r".*/(?:site|dist)-packages/|.*/lib(?:64)?/python\d\.\d+t?/|(?=<frozen )")
_HOME = re.compile(r"^(?:(?:/[^/]+)*?/(?:home|Users)/[^/]+|/root)/")

_WAITS = ("torch/distributed/distributed_c10d.py", "torch/distributed/rendezvous.py")
_WRAPPERS = frozenset(
    {"wrapper", "wrapped", "inner", "decorate_context", "_wrapped_call_impl", "_call_impl"}
)


@dataclass(frozen=True)
class Frame:
    """A library's `file` is relative to where it is installed, and a home folder is `~`."""

    file: str
    line: int
    function: str
    library: bool

    def __str__(self) -> str:
        return f"{self.function} at {self.file}:{self.line}"


class Place(NamedTuple):
    """The innermost line of the user's own, and what it has called."""

    function: str
    line: str  # Such as "train.py:88".
    collective: str = ""
    inside: Frame | None = None  # Otherwise, the library call.

    def __str__(self) -> str:
        if self.collective:
            return f"{self.collective} at {self.line}"
        inside = f", inside {self.inside.function} ({self.inside.file})" if self.inside else ""
        return f"{self.function} at {self.line}{inside}"


def place_of(frames: tuple[Frame, ...]) -> Place:
    """There must be a frame."""
    own = next((frame for frame in frames if not frame.library), None)
    frame, calls = own or frames[0], _calls_below_script(frames)
    line = f"{frame.file.rpartition('/')[2]}:{frame.line}"
    if collective := next((call for call in calls if call.file in _WAITS), None):
        return Place(frame.function, line, collective.function)
    return Place(frame.function, line, inside=calls[0] if own and calls else None)


def ranks_text(ranks: Iterable[int], nodes: Iterable[str] = ()) -> str:
    """Such as "ranks 0-2,5 on gpu1". The nodes are left out if they are many."""
    numbers, names = list(ranks), list(dict.fromkeys(nodes))
    where = f" on {' and '.join(names)}" if 0 < len(names) <= 2 else ""
    return f"rank{'s' * (len(numbers) > 1)} {spans(numbers)}{where}"


def spans(numbers: Iterable[int]) -> str:
    ordered = enumerate(sorted(set(numbers)))
    runs = ([n for _, n in run] for _, run in groupby(ordered, lambda p: p[1] - p[0]))
    return ",".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs)


def main_thread(dump: str) -> tuple[Frame, ...]:
    """The main thread's frames, innermost first. faulthandler lists the oldest thread last."""
    last_thread = "" if CUT_SHORT.search(dump) else _THREAD.split(dump)[-1]
    return tuple(_frame(*fields) for fields in _FRAME.findall(last_thread))


def _frame(path: str, line: str, function: str) -> Frame:
    path = _unescaped(path)
    installed = _LIBRARY.match(path)
    file = path[installed.end() :] if installed else _HOME.sub("~/", path)
    return Frame(file, int(line) if line.isdigit() else 0, _unescaped(function), bool(installed))


def _unescaped(text: str) -> str:
    """faulthandler writes only ASCII. Control characters stay escaped, to spare the terminal."""

    def character(escape: re.Match[str]) -> str:
        code = int(escape[0][2:], 16)
        return chr(code) if code < 0x110000 and chr(code).isprintable() else escape[0]

    return _ESCAPE.sub(character, text)


def _calls_below_script(frames: tuple[Frame, ...]) -> list[Frame]:
    """The library frames that the script's innermost frame has led to, outermost first."""
    library, calls = next(groupby(frames, lambda frame: frame.library), (False, ()))
    return [call for call in reversed(list(calls)) if library and call.function not in _WRAPPERS]
