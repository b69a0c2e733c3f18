"""Fold the ranks' stack dumps, so that the rank that holds up the others stands out."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from ddplaunch.node.core.places import CUT_SHORT, Frame, main_thread, place_of, ranks_text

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
    "timed out": ("timed out", "timed out"),
    "running": ("runs no Python code", "run no Python code"),
}


@dataclass(frozen=True)
class RankStack:
    """`state` is running, stopped, exited, starting, silent or timed out.

    `dump` is faulthandler's text."""

    rank: int
    node: str
    state: str
    dump: str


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
        crowded = stack.state == "running" and CUT_SHORT.search(stack.dump)
        alike["crowded" if crowded else stack.state, main_thread(stack.dump)].append(stack)
    groups = []
    for (state, frames), members in alike.items():
        ranks = tuple(member.rank for member in members)
        nodes = tuple(dict.fromkeys(member.node for member in members))
        where = () if _waits(state, frames) else nodes
        summary = f"{ranks_text(ranks, where)} {_predicate(state, frames, len(ranks) > 1)}"
        groups.append(StackGroup(ranks, nodes, state, frames, summary))
    return tuple(sorted(groups, key=_likely_culprit_first))


def _likely_culprit_first(group: StackGroup) -> tuple[bool, int, bool, int]:
    waits, order = _waits(group.state, group.frames), list(_STATES).index(group.state)
    return group.state == "timed out", len(group.ranks), waits, order


def _waits(state: str, frames: tuple[Frame, ...]) -> bool:
    return state == "timed out" or bool(
        state == "running" and frames and place_of(frames).collective
    )


def _predicate(state: str, frames: tuple[Frame, ...], several: bool) -> str:
    if state not in ("running", "timed out") or not frames:
        return _STATES[state][several]
    place = place_of(frames)
    verbs = ("waits", "wait") if place.collective else ("is", "are")
    return f"{state if state == 'timed out' else verbs[several]} in {place}"
