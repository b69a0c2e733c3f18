"""How far a head can be sure that no other has been elected, or will be behind its back.

This is the other side of the rules in `succession`.
"""

from __future__ import annotations

from typing import Collection

from .order import Order, Voters, allows_elections, is_majority, version
from .plan import Job
from .roster import Node
from .timing import NEVER, Timing


class Authority:
    def __init__(self, job: Job, timing: Timing, order: Order, nodes: list[Node]) -> None:
        self._job = job
        self._timing = timing
        self._nodes = nodes
        self._me = nodes[order["head"]]
        # Nodes that have yet to hear of the last attempt still think that a restart is left.
        attempt = order["lineup"]["attempt"] - (order["phase"] != "run")
        self.may_have_rival = allows_elections(job, max(attempt, 0))
        # Those that an election would need. None if it needs none, or if we cannot tell.
        self._witnesses: set[int] | None = None

    def attempt_started(self, order: Order) -> None:
        """Its lineup has been agreed, so every election from now on goes by it."""
        self.may_have_rival = allows_elections(self._job, order["lineup"]["attempt"])
        self._witnesses = set(order["lineup"]["members"]) - {self._me.index} or None

    def note_finished(self) -> None:
        if self._witnesses:
            self._witnesses -= {node.index for node in self._nodes if node.finished}

    def is_agreed(self, order: Order, wanted: list[int]) -> bool:
        """Whether every later head will know of the order with the `wanted` version."""
        holders = [n.index for n in self._nodes if n.report and n.report["order"] >= wanted]
        return self.is_backed_by(order, holders)

    def is_backed_by(self, order: Order, nodes: Collection[int]) -> bool:
        """Whether, with these on our side, no other head can be elected."""
        # A node that has left while it followed us can vote for no other.
        side = {*nodes, self._me.index, *(node.index for node in self._nodes if node.has_left)}
        has_witnesses = self._witnesses is not None and self._witnesses <= side
        return not self.may_have_rival or has_witnesses or is_majority(order, side)

    def wanted_voters(self, lease: float) -> Voters:
        """Lost nodes are dropped, so that losses one after another are survived."""
        heard = [node.index for node in self._nodes if not node.has_left and node.silence <= lease]
        return {"nodes": heard, "tie": heard[0] if self._me.has_left and heard else self._me.index}

    def next_voters(self, order: Order, wanted: Voters) -> list[Voters]:
        """One step towards `wanted`, by way of both sets together, once `order` is agreed."""
        voters = order["voters"]
        if voters == [wanted] or not self.is_agreed(order, version(order)):
            return voters
        return voters[1:] or [*voters, wanted]

    def lease_end(self, order: Order) -> float:
        """From then on, other nodes may assume that the head's own ranks have ended."""
        lineup = order["lineup"]
        others = [self._nodes[index] for index in lineup["members"] if index != self._me.index]
        witnesses = [node for node in others if not node.finished]
        end = NEVER
        if self._job["on_exit"]:
            end = min((node.replied_at for node in witnesses), default=NEVER)
            end += self._timing.head_gone(False)
        if self.may_have_rival and not is_majority(order, {self._me.index}):
            voting = (node.replied_at for node in witnesses if not node.has_left)
            since = min(voting, default=NEVER) if others else self._majority_replied_at(order)
            end = min(end, since + self._timing.head_gone(lineup["failover"]))
        return end

    def _majority_replied_at(self, order: Order) -> float:
        times = {
            n.index: NEVER if n is self._me or n.has_left else n.replied_at for n in self._nodes
        }
        recent = sorted(times, key=times.__getitem__, reverse=True)
        count = next(n for n in range(1, len(recent) + 1) if is_majority(order, recent[:n]))
        return times[recent[count - 1]]
