"""Which node runs `on_exit` when the head has vanished, and when.

A node cannot tell a dead head from a broken link, and `on_exit` may delete the cluster. So a
survivor runs it only if the job cannot go on without the nodes that have lost the head, and only
once every rank that it cannot see must have ended.
"""

from __future__ import annotations

from typing import Mapping, NamedTuple

from .messages import Order
from .plan import Job
from .timing import Timing

CANDIDATES = 8  # Only so many call the roll, since each calls every node.


class Answer(NamedTuple):
    last_heard_head: float | None  # On the caller's clock. None if it still follows the head.
    missed: bool


def followers(job: Job, order: Order) -> list[int]:
    return [index for index in range(1, len(job["peers"])) if index not in order["lost"]]


def on_exit_time(
    job: Job, timing: Timing, order: Order, me: int, answers: Mapping[int, Answer]
) -> float | None:
    """None if it does not fall to `me`. `answers` includes our own."""
    times = [a.last_heard_head for a in answers.values() if a.last_heard_head is not None]
    expected = followers(job, order)
    is_first = me == min(answers) and me in expected
    if not is_first or len(times) < len(answers) or len(answers) <= len(expected) / 2:
        return None
    missed = {index for index, answer in answers.items() if answer.missed}
    lineup = order["lineup"]
    if lineup["attempt"] >= job["restarts"]:
        cannot_go_on = not missed.isdisjoint(lineup["members"])
    else:
        cannot_go_on = bool(missed) and 1 + len(expected) - len(missed) < job["min_nodes"]
    if not cannot_go_on:
        return None
    # Until its own lease ended, the head may have renewed those of the nodes that did not answer.
    unseen = timing.ranks_gone(False) if len(answers) < len(expected) else 0
    return max(times) + timing.head_gone + unseen + timing.margin
