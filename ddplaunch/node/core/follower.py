"""A node's dealings with the head: its lease, and when that ends, the search for another head.

The lease counts from the *sending* of the last ping that was answered. The head counts from that
ping's arrival, so the node has always ended its ranks before the head assumes so.

An election has two rounds. A roll call, which binds nobody, shows whether a majority has lost the
head. Only then does the first of them ask for votes, so one cut-off node cannot unsettle the rest.
"""

from __future__ import annotations

from typing import Iterable

from . import outcome, succession
from .entries import notice, warning
from .events import Action, Log, Send
from .messages import Reply, RollAnswer, RollCall
from .order import Order, allows_elections, version
from .outcome import End, seconds_text
from .plan import Job
from .succession import Answer
from .timing import NEVER, Clock, Timing


class Follower:
    def __init__(
        self,
        job: Job,
        index: int,
        timing: Timing,
        clock: Clock,
        order: Order,
        actions: list[Action],
    ) -> None:
        self.order = order
        self.promised = 0  # We follow no head of a lower term.
        self.finished = -1  # The last attempt in which all of our ranks exited with 0.
        self.last_reply: float | None = None  # Its `sent`.
        self.renewed_at = -NEVER  # When we sent the ping from which our lease runs.
        self.must_ping = False
        self._job = job
        self._index = index
        self._timing = timing
        self._clock = clock
        self._actions = actions
        self._renewed_awake = self._answered_awake = 0.0
        self._order_came_at = -NEVER
        self._replied_at: float | None = None  # When the last reply arrived.
        self._called_silent = False
        self._left_at: float | None = None
        self._voted_for: int | None = None  # In the term that we have promised.
        self._stood_at = self._called_at = -NEVER
        self._answers: dict[int, Answer] = {}

    def recover(self, order: Order, promised: int, finished: int) -> None:
        self.order, self.promised, self.finished = order, promised, finished
        self._replied_at = self._clock.now

    def stop_leading(self) -> None:
        self._replied_at, self.renewed_at = self._clock.now, -NEVER
        self._answered_awake = self._clock.awake - self._timing.ranks_lease(self._failover) - 1e-6

    def leave(self) -> None:
        self._left_at = self._clock.awake if self._left_at is None else self._left_at

    @property
    def has_left(self) -> bool:
        return self._left_at is not None

    @property
    def follows(self) -> bool:
        return self.order["head"] != self._index and self.order["term"] >= self.promised

    @property
    def head_name(self) -> str:
        return self._job["peers"][self.order["head"]]["name"]

    @property
    def silence(self) -> float:
        return self._clock.awake - self._answered_awake

    @property
    def lease_age(self) -> float:
        return self._clock.awake - self._renewed_awake

    @property
    def has_news(self) -> bool:
        """Whether another node has just told us of a head, which we have yet to reach."""
        return self._clock.awake - self._order_came_at < self._timing.overdue

    @property
    def silences(self) -> dict[int, float]:
        silent = self.silence > self._timing.overdue and self.order["head"] != self._index
        return {self.order["head"]: self.silence} if silent else {}

    @property
    def stays_for_roll_call(self) -> bool:
        """Nodes give a dead head up within a beat of each other, and stay a while to be asked."""
        if self._left_at is None or not self._job["on_exit"]:
            return False
        return self._clock.awake < self._left_at + 2 * self._timing.overdue

    def receive(self, sender: int, message: Reply | RollCall | RollAnswer, leads: bool) -> None:
        if message["kind"] == "reply":
            self._take_reply(message)
        elif message["kind"] == "roll call":
            term = message["term"]
            if term is not None and term > self.promised and self._may_vote and not leads:
                self.promised, self._voted_for = term, sender
            self._actions.append(Send(sender, self._answer(sender, message["order"], leads)))
        else:
            self._take_order(message["order"])
            self._note(sender, message)

    def log_silence(self) -> None:
        # A large cluster's head can take a while to start.
        silent = bool(self.silences) and (self._replied_at is not None or self.silence > 30)
        speaker = min(set(self.order["voters"][-1]["nodes"]) - {self.order["head"]}, default=None)
        if silent != self._called_silent and speaker == self._index:  # One node's word is enough.
            me = self._job["peers"][self._index]["name"]
            fix = f"The run waits for it for up to {self._timeout_text}."
            entry = warning(self.head_name, f"It is silent: {me} hears nothing from it.", fix)
            self._actions.append(Log(entry if silent else notice(f"{self.head_name} is back.")))
        self._called_silent = silent

    def loss_of_head(self) -> End:
        timed_out = self.silence > self._timing.ranks_lease(self._failover)
        how = f"silent for {self._timeout_text}" if timed_out else "it is silent"
        message = f"the head, {self.head_name}, was lost: {how}"
        if self.order["head"] in self.order["gone"]:
            message = f"the head, {self.head_name}, has shut down"
        elif self.order["head"] == self._index:
            message = f"the head, {self.head_name}, lost touch with most of the nodes"
        return outcome.fault("lost", self.head_name, self._clock.now - self.silence, message)

    def call_the_roll(self) -> None:
        misses_head = self.silence > self._timing.overdue or self._has_lost_head
        seeks_head = misses_head and allows_elections(self._job, self.order["lineup"]["attempt"])
        if self.stays_for_roll_call or (seeks_head and not self.has_left):
            pause = self._timing.tick if self._has_lost_head else self._timing.beat
            self._call(succession.whom_to_call(self._job, self.order, self._index), pause)

    def look_for_another_head(self, silent: Iterable[int]) -> None:
        """For a head, whose silent nodes may have elected one."""
        self._call(list(silent)[: succession.CANDIDATES], self._timing.beat)

    def stand_for_election(self) -> tuple[End, dict[int, float]] | None:
        """Once we are elected: why, and until when the absent nodes' ranks may run."""
        if not self._may_vote:
            return None
        awake, me = self._clock.awake, self._index
        self._note(me, self._answer(me, version(self.order), leads=False))
        present = {
            index: answer
            for index, answer in self._answers.items()
            if awake - answer.at < self._timing.overdue
            and answer.last_heard_head is not None
            and not answer.has_left
        }
        votes = {i: a for i, a in present.items() if a.votes and a.promised == self.promised}
        ends = succession.ranks_gone_at(self._job, self._timing, self.order, votes)
        if ends is not None and me in votes and self.promised > self.order["term"]:
            why = self.loss_of_head()
            self._take_order({**self.order, "term": self.promised, "head": me})
            self._actions.append(Log(notice(f"{self.head_name} leads now: {why['message']}.")))
            return why, ends
        could_win = (
            succession.ranks_gone_at(self._job, self._timing, self.order, present) is not None
        )
        if could_win and me == min(present) and awake - self._stood_at > self._timing.overdue:
            self.promised = 1 + max(answer.promised for answer in self._answers.values())
            self._voted_for, self._stood_at, self._called_at = me, awake, -NEVER
        return None

    def on_exit_time(self) -> float | None:
        assert self._left_at is not None
        self._note(self._index, self._answer(self._index, version(self.order), leads=False))
        answers = {i: a for i, a in self._answers.items() if a.has_left or a.at >= self._left_at}
        return succession.on_exit_time(self._job, self._timing, self.order, self._index, answers)

    @property
    def _failover(self) -> bool:
        return self.order["lineup"]["failover"]

    @property
    def _timeout_text(self) -> str:
        return seconds_text(self._job["failover_timeout" if self._failover else "node_timeout"])

    @property
    def _has_lost_head(self) -> bool:
        resigned = self.order["head"] in self.order["gone"]
        return self.has_left or resigned or self.silence > self._timing.ranks_lease(self._failover)

    @property
    def _may_vote(self) -> bool:
        return (
            self._has_lost_head
            and not self.has_left
            and allows_elections(self._job, self.order["lineup"]["attempt"])
        )

    def _take_reply(self, reply: Reply) -> None:
        if self.has_left or reply["term"] < self.promised:
            return
        self._take_order(reply["order"])
        overtaken = self.last_reply is not None and reply["sent"] < self.last_reply
        if reply["term"] != self.order["term"] or overtaken:
            return
        clock = self._clock
        # The head renews no lease until it knows that its replies arrive.
        self.must_ping = self.last_reply is None
        self.last_reply, self._replied_at = reply["sent"], clock.now
        self._answered_awake = max(self._answered_awake, clock.awake - (clock.now - reply["ping"]))
        if reply["renews"] and reply["ping"] > self.renewed_at:
            self.renewed_at, self._renewed_awake = reply["ping"], self._answered_awake

    def _take_order(self, order: Order | None) -> None:
        if order and version(order) > version(self.order):
            if order["term"] > self.order["term"]:
                self.last_reply, self._called_silent = None, False
                self._answers.clear()
            if order["term"] > self.promised:
                self.promised, self._voted_for = order["term"], None
            self.order, self._order_came_at = order, self._clock.awake

    def _call(self, nodes: list[int], pause: float) -> None:
        if nodes and self._clock.awake - self._called_at >= pause - self._timing.tick / 2:
            self._called_at = self._clock.awake
            stands = self._voted_for == self._index and self.promised > self.order["term"]
            term = self.promised if stands else None
            call: RollCall = {"kind": "roll call", "order": version(self.order), "term": term}
            self._actions += [Send(index, call) for index in nodes]

    def _answer(self, caller: int, callers_order: list[int], leads: bool) -> RollAnswer:
        heard = self._replied_at
        return {
            "kind": "roll answer",
            "order": self.order if version(self.order) > callers_order else None,
            "silence": self._clock.now - heard
            if self._has_lost_head and not leads and heard is not None
            else None,
            "has_left": self.has_left,
            "finished": self.finished,
            "promised": self.promised,
            "votes": self._voted_for == caller,
        }

    def _note(self, index: int, answer: RollAnswer) -> None:
        heard = None if answer["silence"] is None else self._clock.now - answer["silence"]
        fields = answer["has_left"], answer["finished"], answer["promised"], answer["votes"]
        self._answers[index] = Answer(self._clock.awake, heard, *fields)
