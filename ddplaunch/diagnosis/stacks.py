"""Fold the ranks' stack dumps, so that the rank that holds up the others stands out."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import PurePosixPath

from ClusterShell.RangeSet import RangeSet

_THREAD = re.compile(r"^(?:Current thread|Thread|Stack) .*\(most recent call first\):$", re.M)
_CUT_SHORT = re.compile(r"^\.\.\.$", re.M)  # faulthandler stops after the newest 100 threads.
_FRAME = re.compile(r'^  File "(.*)", line (\d+|\?\?\?) in (.*)$', re.M)
_ESCAPE = re.compile(r"\\(?:x[0-9a-f]{2}|u[0-9a-f]{4}|U[0-9a-f]{8})")
_LIBRARY = re.compile(r".*/(?:site|dist)-packages/|.*/lib(?:64)?/python\d\.\d+t?/|(?=<frozen )")
_HOME = re.compile(r"^(?:(?:/[^/]+)*?/(?:home|Users)/[^/]+|/root)/")

_WAITS = ("torch/distributed/distributed_c10d.py", "torch/distributed/rendezvous.py")
_WRAPPERS = frozenset(
    {"wrapper", "wrapped", "inner", "decorate_context", "_wrapped_call_impl", "_call_impl"}
)
# What one rank does, and what several do.
_STATES = {
    "stopped": ("is stopped by SIGSTOP", "are stopped by SIGSTOP"),
    "exited": ("has exited", "have exited"),
    "silent": ("does not answer", "do not answer"),
    "starting": ("is still starting", "are still starting"),
    "crowded": (
        "has over 100 threads, so Python leaves out the main one's stack",
        "have over 100 threads, so Python leaves out the main one's stack",
    ),
    "running": ("runs no Python code", "run no Python code"),
}
_NODES_NAMED = 2


@dataclass(frozen=True)
class RankStack:
    """`state` is running, stopped, exited, starting or silent; `dump` is faulthandler's text."""

    rank: int
    node: str
    state: str
    dump: str


@dataclass(frozen=True)
class Frame:
    """A library's `file` is relative to where it is installed, and a home folder is `~`."""

    file: str
    line: int
    function: str
    library: bool

    def __str__(self) -> str:
        return f"{self.function} at {self.file}:{self.line}"


@dataclass(frozen=True)
class StackGroup:
    """Ranks that are at one place. `frames` are their main thread's, innermost first.

    `state` is as in RankStack, or crowded: running, with too many threads for a whole dump.
    """

    ranks: tuple[int, ...]
    nodes: tuple[str, ...]
    state: str
    frames: tuple[Frame, ...]
    summary: str


def fold_stacks(stacks: Sequence[RankStack]) -> tuple[StackGroup, ...]:
    """Group equal stacks. The smallest group comes first; of two, the one that does not wait."""
    alike: defaultdict[tuple[str, tuple[Frame, ...]], list[RankStack]] = defaultdict(list)
    for stack in sorted(stacks, key=lambda stack: stack.rank):
        crowded = stack.state == "running" and _CUT_SHORT.search(stack.dump)
        alike["crowded" if crowded else stack.state, main_thread(stack.dump)].append(stack)
    groups = []
    for (state, frames), members in alike.items():
        ranks = tuple(member.rank for member in members)
        nodes = tuple(dict.fromkeys(member.node for member in members))
        where = nodes if len(nodes) <= _NODES_NAMED and not _waits(state, frames) else ()
        summary = f"{_subject(ranks, where)} {_predicate(state, frames, len(ranks) > 1)}"
        groups.append(StackGroup(ranks, nodes, state, frames, summary))
    return tuple(sorted(groups, key=_likely_culprit_first))


def main_thread(dump: str) -> tuple[Frame, ...]:
    """The main thread's frames, innermost first. faulthandler lists the oldest thread last."""
    last_thread = "" if _CUT_SHORT.search(dump) else _THREAD.split(dump)[-1]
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


def _likely_culprit_first(group: StackGroup) -> tuple[int, bool, int]:
    return len(group.ranks), _waits(group.state, group.frames), list(_STATES).index(group.state)


def _waits(state: str, frames: tuple[Frame, ...]) -> bool:
    return state == "running" and _collective(frames) is not None


def _calls_below_script(frames: tuple[Frame, ...]) -> list[Frame]:
    """The library frames that the script's innermost frame has led to, outermost first."""
    library, calls = next(groupby(frames, lambda frame: frame.library), (False, ()))
    return [call for call in reversed(list(calls)) if library and call.function not in _WRAPPERS]


def _collective(frames: tuple[Frame, ...]) -> Frame | None:
    return next((call for call in _calls_below_script(frames) if call.file in _WAITS), None)


def _subject(ranks: Sequence[int], nodes: Sequence[str]) -> str:
    subject = f"rank{'s' if len(ranks) > 1 else ''} {RangeSet(ranks)}"
    return f"{subject} on {' and '.join(nodes)}" if nodes else subject


def _predicate(state: str, frames: tuple[Frame, ...], several: bool) -> str:
    if state != "running" or not frames:
        return _STATES[state][several]
    own = next((frame for frame in frames if not frame.library), None)
    place = own or frames[0]
    at = f"at {PurePosixPath(place.file).name}:{place.line}"
    if collective := _collective(frames):
        return f"{'wait' if several else 'waits'} in {collective.function} {at}"
    calls = _calls_below_script(frames) if own else []
    inside = f", inside {calls[0].function} ({calls[0].file})" if calls else ""
    return f"{'are' if several else 'is'} in {place.function} {at}{inside}"
