"""What nodes that have lost the head may do: elect another, or else run `on_exit` in its place.

A node cannot tell a dead head from a broken link. So both need a *witness*: a node that the head's
attempt still needs, and that has stopped following it. The head's own lease runs from its last
contact with each such node, so the witness's silence tells when the head's ranks must have ended.
"""

from __future__ import annotations

from typing import Mapping, NamedTuple

from .order import Order, allows_elections, is_majority
from .plan import Job
from .timing import Timing

CANDIDATES = 8  # Only so many call every node. The others call only them.


class Answer(NamedTuple):
    at: float  # When it came, in awake time.
    last_heard_head: float | None  # On the caller's clock. None while its lease lasts.
    has_left: bool
    finished: int
    promised: int
    votes: bool


def whom_to_call(job: Job, order: Order, me: int) -> list[int]:
    voters = order["voters"][-1]["nodes"]
    present = [index for index in range(len(job["peers"])) if index not in order["gone"]]
    first = sorted(present, key=lambda index: (index == order["head"], index not in voters))
    return [
        index for index in first[: None if me in first[:CANDIDATES] else CANDIDATES] if index != me
    ]


def ranks_gone_at(
    job: Job, timing: Timing, order: Order, answers: Mapping[int, Answer]
) -> dict[int, float] | None:
    """When each other member's ranks must have ended. None if `answers` cannot elect a head."""
    lineup, times = order["lineup"], _times(answers)
    if not allows_elections(job, order["lineup"]["attempt"]) or not is_majority(order, times):
        return None
    if lineup["members"] == [order["head"]]:  # Its lease rests on a majority.
        since = max(times.values())
    elif witnesses := [
        times[index] for index in _missed(order, answers) if index in lineup["members"]
    ]:
        since = min(witnesses)
    else:
        return None
    head_gone = since + timing.head_gone(lineup["failover"])
    # Until its own lease ended, the head may have renewed those of the nodes that did not answer.
    others_gone = head_gone + timing.ranks_gone(lineup["failover"])
    absent = {*lineup["members"], order["head"]} - {*times, *order["gone"]}
    return {index: head_gone if index == order["head"] else others_gone for index in absent}


def on_exit_time(
    job: Job, timing: Timing, order: Order, me: int, answers: Mapping[int, Answer]
) -> float | None:
    """When `on_exit`, which may delete the cluster, is safe. None if it is not ours to run."""
    expected = set(range(len(job["peers"]))) - {*order["gone"], order["head"]}
    answers = {index: answer for index, answer in answers.items() if index in expected}
    if me != min(answers, default=None) or len(answers) <= len(expected) / 2:
        return None
    if not all(answer.has_left for answer in answers.values()):
        return None
    missed, lineup = _missed(order, answers), order["lineup"]
    if lineup["attempt"] >= job["restarts"] and order["phase"] != "prepare":
        cannot_go_on = not missed.isdisjoint(lineup["members"])
    else:
        cannot_go_on = bool(missed) and 1 + len(expected) - len(missed) < job["min_nodes"]
    if not cannot_go_on:
        return None
    unseen = timing.ranks_gone(False) if len(answers) < len(expected) else 0
    return max(_times(answers).values()) + timing.head_gone(False) + unseen + timing.margin


def _times(answers: Mapping[int, Answer]) -> dict[int, float]:
    times = {index: answer.last_heard_head for index, answer in answers.items()}
    return {index: time for index, time in times.items() if time is not None}


def _missed(order: Order, answers: Mapping[int, Answer]) -> set[int]:
    """Those that have lost the head, and that it does not know to have finished."""
    attempt = order["lineup"]["attempt"]
    others = set(_times(answers)) - {order["head"]}
    return {index for index in others if answers[index].finished < attempt}
