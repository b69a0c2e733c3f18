"""One supervisor's decisions, as a state machine: `handle(event, now)` returns the actions.

    following ──▶ roll call ──▶ holding ──▶ on_exit ──▶ gone

Only a node that has lost the head calls the roll. Only the head, or the survivor that stands in
for it, holds `on_exit` back until no rank can be running, and then runs it.

A node's ranks run on a lease, which counts from the *sending* of its last answered ping. The head
counts from that ping's arrival, so the node has always ended its ranks before the head assumes so.
That keeps two attempts from overlapping.
"""

from __future__ import annotations

from typing import Iterator, Literal

from . import events, outcome, succession
from .entries import notice, warning
from .events import Action, Ending, Event, Log, Send
from .head import Head
from .messages import Message, Order, Ping, Reply, Report, RollAnswer, no_progress
from .outcome import End, Request, Verdict, seconds_text
from .plan import Job
from .timing import NEVER, Clock, Timing

Stage = Literal["following", "roll call", "holding", "on_exit", "gone"]


class Machine:
    def __init__(
        self, job: Job, index: int, timing: Timing, now: float, free_ports: Iterator[int]
    ) -> None:
        self.stage: Stage = "following"
        self._job = job
        self._index = index
        self._name = job["peers"][index]["name"]
        self._head_name = job["peers"][0]["name"]
        self._timing = timing
        self._clock = Clock(now, 1.5 * timing.tick)
        self._actions: list[Action] = []
        self._head = None if index else Head(job, timing, self._clock, free_ports, self._actions)
        self._link = _Link(now)
        self._order: Order | None = None
        self._request: Request = ""
        self._leaving = False
        self._orphaned_at: float | None = None
        self._verdict: Verdict | None = None
        self._answers: dict[int, succession.Answer] = {}
        self._on_exit_at = NEVER
        self._logged_hold = False
        self._last_output_at = self._quiet_from = 0.0
        self._reset(-1, takes_part=False)

    def recover(self, attempt: int, how: str) -> None:
        """Take over from a supervisor that crashed in `attempt`. Its job has been killed."""
        self._reset(attempt, takes_part=False)
        self._crashed = True
        who = f"the head, {self._name}," if self._head else self._name
        # The guard took a moment to clear up, in which other nodes' ranks may have failed.
        at, message = self._clock.now - 1, f"the supervisor on {who} {how}"
        if self._head:
            self._head.abandon(max(attempt, 0), outcome.fault("lost", self._name, at, message))
        else:
            self._faults.append(outcome.fault("node", self._name, at, message))

    def handle(self, event: Event, now: float) -> list[Action]:
        self._clock.advance(now)
        if self.stage != "gone":
            news = self._take(event)
            if self._head:
                self._lead(self._head, news or not self._order)
            else:
                self._follow()
            if self._verdict:
                self._wind_up(self._verdict)
        actions = self._actions[:]
        self._actions.clear()
        return actions

    @property
    def lease_end(self) -> float:
        """From then on, other nodes may assume that our ranks are not running.

        They have ended by then, unless this process was frozen. So its guard pauses them.
        """
        if not self._progress["busy"]:
            return NEVER
        if self._head:
            return self._head.lease_end
        return self._link.renewed_at + self._timing.ranks_gone(self._failover)

    @property
    def silences(self) -> dict[str, float]:
        """The nodes that this one should hear and does not, and for how long."""
        if self._head:
            return self._head.silences
        silent = self._silence > self._timing.overdue and not self._verdict
        return {self._head_name: self._silence} if silent else {}

    @property
    def tick(self) -> float:
        hurries = self._head and not self._head.is_steady
        return self._timing.tick / 5 if hurries else self._timing.tick

    def _reset(self, attempt: int, takes_part: bool, failover: bool = False) -> None:
        self._progress = no_progress(attempt, busy=takes_part)
        self._failover = failover
        self._faults: list[End] = []
        self._ending: Ending = ""
        self._asked_for_stacks = False
        self._crashed = False

    def _take(self, event: Event) -> bool:
        """Returns whether the head has anything to decide on."""
        if isinstance(event, events.Observed):
            if event.progress and event.progress["attempt"] == self._progress["attempt"]:
                self._progress = event.progress
            if event.last_output_at != self._last_output_at:
                self._last_output_at, self._quiet_from = event.last_output_at, self._clock.awake
        elif isinstance(event, events.Received):
            return self._receive(*event)
        elif isinstance(event, events.Requested):
            self._take_request(event.request)
        elif isinstance(event, events.Faulted):
            self._fail("node", event.message)
        elif isinstance(event, events.ShuttingDown):
            self._leaving = True
            self._fail("lost", f"{self._name} is shutting down: its supervisor got SIGTERM")
        elif isinstance(event, events.AllStopped):
            self._on_exit_at = -NEVER
        else:
            self._exit()
        return True

    def _take_request(self, request: Request) -> None:
        self._request = outcome.stronger(self._request, request)
        if self.stage == "on_exit" and request == "kill":
            self._actions.append(events.KillOnExit())
        elif self.stage == "holding" and self._logged_hold and request != "stop":
            self._actions.append(Log(notice("`on_exit` was not run.")))
            self._exit()

    def _receive(self, sender: int, message: Message) -> bool:
        if message["kind"] == "ping":
            return bool(self._head and self._head.hear(sender, message))
        if message["kind"] == "reply":
            self._take_reply(message)
        elif message["kind"] == "roll call":
            self._actions.append(Send(sender, self._roll_answer()))
        elif sender not in self._answers or message["silence"] is not None:
            self._note_answer(sender, message)
        return False

    def _take_reply(self, reply: Reply) -> None:
        if self._orphaned_at is None and self._link.take(reply, self._clock):
            self._order = reply["order"] or self._order

    def _lead(self, head: Head, news: bool) -> None:
        """The head's own node takes orders like any other, but with no network in between."""
        while news:
            head.hear(0, self._ping())
            head.decide()
            self._order = head.order
            self._obey()
            news = self._report() != self._link.reported
        head.reply()

    def _follow(self) -> None:
        if self._orphaned_at is None and not self._verdict:
            self._watch_head()
        self._obey()
        due = self._clock.awake - self._link.pinged_at >= self._timing.beat - self._timing.tick / 2
        if due or self._report() != self._link.reported:
            self._actions.append(Send(0, self._ping()))
        if due and self._is_calling_the_roll:
            self._call_the_roll()

    @property
    def _silence(self) -> float:
        return self._clock.awake - self._link.renewed_awake

    def _watch_head(self) -> None:
        silence, timing, link = self._silence, self._timing, self._link
        silent = silence > timing.overdue * (1 if self._order else 5)
        if silent != link.called_silent and self._index == 1:  # One node's word is enough.
            fix = f"The run waits for it for up to {seconds_text(self._job['node_timeout'])}."
            entry = warning(
                self._head_name, f"It is silent: {self._name} hears nothing from it.", fix
            )
            self._actions.append(Log(entry if silent else notice(f"{self._head_name} is back.")))
        link.called_silent = silent
        if silence > timing.ranks_lease(self._failover):
            timeout = self._job["failover_timeout" if self._failover else "node_timeout"]
            what = f"it did not hear the head for {seconds_text(timeout)}"
            self._fail("lost", f"{self._name} was lost: {what}")
            self._end_ranks("kill" if self._failover else "stop")
        waits = not (self._request or self._leaving or self._has_nothing_to_wait_for())
        if silence > (timing.lease if waits else timing.overdue):
            self._orphaned_at = self._clock.awake
            self._leaving = True

    def _has_nothing_to_wait_for(self) -> bool:
        """The last attempt's ranks have lost their peers, so the head has nothing to decide."""
        job, progress = self._job, self._progress
        roles = {outcome.role(end, job["echoes"]) for end in progress["ends"]}
        return roles == {"echo"} and progress["attempt"] >= job["restarts"] and not job["on_exit"]

    def _fail(self, kind: Literal["node", "lost"], message: str) -> None:
        if self._progress["busy"] and not self._progress["finished"] and not self._faults:
            self._faults.append(outcome.fault(kind, self._name, self._clock.now, message))

    def _obey(self) -> None:
        order = self._order
        if any(end["kind"] == "lost" for end in self._progress["ends"]):
            self._leaving = True  # One of its processes cannot be killed.
        if self._progress["busy"]:
            self._end_ranks(self._wanted_ending())
            if order and order["stacks"] and not self._asked_for_stacks:
                self._asked_for_stacks = True
                self._actions.append(events.TakeStacks())
        elif self._verdict:
            pass
        elif order and order["verdict"]:
            self._conclude(order["verdict"])
        elif self._orphaned_at is not None or self._is_dismissed():
            self._conclude(self._own_verdict())
        elif order and order["lineup"]["attempt"] > self._progress["attempt"]:
            self._begin(order)

    def _begin(self, order: Order) -> None:
        lineup = order["lineup"]
        wanted = order["phase"] == "run" and self._index in lineup["members"]
        takes_part = wanted and not self._leaving and self._index not in order["lost"]
        lease = self._timing.ranks_lease(lineup["failover"])
        if takes_part and not self._head and self._clock.now > self._link.renewed_at + lease:
            return  # The order is old, and the head may have gone on without us.
        self._reset(lineup["attempt"], takes_part, lineup["failover"] and takes_part)
        self._actions.append(events.Begin(lineup, takes_part))

    def _is_dismissed(self) -> bool:
        """A node that is out of the run stays only to learn whether the run goes on without it."""
        order = self._order
        return bool(
            order and not self._head and self._index in order["lost"] and order["phase"] == "run"
        )

    def _wanted_ending(self) -> Ending:
        order = self._order
        assert order
        if order["lineup"]["attempt"] != self._progress["attempt"]:
            return "kill"
        if "kill" in (order["phase"], self._request):
            return "kill"
        if self._request or self._leaving or self._index in order["lost"]:
            return "stop"
        if order["phase"] == "run" or (order["stacks"] and self._progress["stacks"] is None):
            return ""
        return "finish" if order["phase"] == "finish" else "stop"

    def _end_ranks(self, how: Ending) -> None:
        if how and self._clock.now > self.lease_end:
            how = "kill"  # They are paused, and may not run again even for their grace.
        if self._progress["busy"] and events.ENDINGS.index(how) > events.ENDINGS.index(
            self._ending
        ):
            self._ending = how
            self._actions.append(events.EndRanks(how))

    def _report(self) -> Report:
        return {
            "progress": self._progress,
            "faults": self._faults[:],
            "request": self._request,
            "leaving": self._leaving,
            "has_verdict": self._verdict is not None,
        }

    def _ping(self) -> Ping:
        link, clock = self._link, self._clock
        link.reported, link.pinged_at = self._report(), clock.awake
        return {
            "kind": "ping",
            "sent": clock.now,
            "reply": link.last_reply,
            "order": self._order["issued"] if self._order else None,
            "quiet": clock.awake - self._quiet_from,
            "report": link.reported,
        }

    def _own_verdict(self) -> Verdict:
        timeout = seconds_text(self._job["node_timeout"])
        if self._is_dismissed():
            loss = outcome.fault("lost", self._name, 0, f"{self._name} was left out of the run")
        else:
            timed_out = self._silence > self._timing.lease
            how = f"silent for {timeout}" if timed_out else "it is silent"
            message = f"the head, {self._head_name}, was lost: {how}"
            loss = outcome.fault("lost", self._head_name, 0, message)
        state: Literal["stopped", "lost"] = "stopped" if self._request else "lost"
        return outcome.headless(state, max(self._progress["attempt"], 0), loss)

    def _conclude(self, verdict: Verdict) -> None:
        self._verdict = verdict
        self._actions.append(events.Conclude(verdict))
        if self._orphaned_at is not None and self._job["on_exit"] and not verdict["from_head"]:
            self.stage = "roll call"

    def _wind_up(self, verdict: Verdict) -> None:
        if self.stage == "following":
            if not self._head:
                self._exit()
            elif self._head.has_told_everyone:
                self.stage = "holding"
        elif self.stage == "roll call" and not self._is_calling_the_roll:
            self._count_the_roll()
        if self.stage == "holding":
            self._hold(verdict)

    def _hold(self, verdict: Verdict) -> None:
        left = self._on_exit_at - self._clock.now
        unconfirmed = self._head.unconfirmed if self._head else {self._head_name: left}
        if not self._job["on_exit"]:
            self._exit()
        elif left <= 0 or not unconfirmed:
            self.stage = "on_exit"
            self._actions.append(events.RunOnExit(verdict))
        elif not self._logged_hold:
            self._logged_hold = True
            what = (
                f"Its ranks may still be running. The run has ended: {outcome.summarise(verdict)}."
            )
            fix = (
                f"`on_exit` waits for up to {seconds_text(max(unconfirmed.values()))}, until they "
                "must have stopped. `ddplaunch down --kill` leaves it out."
            )
            self._actions += [Log(warning(name, what, fix)) for name in unconfirmed]

    def _exit(self) -> None:
        self.stage = "gone"
        self._actions.append(events.Exit())

    def _roll_answer(self) -> RollAnswer:
        silence = None if self._orphaned_at is None else self._clock.now - self._link.replied_at
        # After a crash, we do not know whether our ranks had finished.
        missed = bool(self._order) and not (self._progress["finished"] or self._crashed)
        return {"kind": "roll answer", "silence": silence, "missed": missed}

    def _note_answer(self, index: int, answer: RollAnswer) -> None:
        heard = None if answer["silence"] is None else self._clock.now - answer["silence"]
        self._answers[index] = succession.Answer(heard, answer["missed"])

    @property
    def _is_calling_the_roll(self) -> bool:
        """Nodes notice a dead head within a beat of each other, and stay a while to be asked."""
        if self._orphaned_at is None or not self._job["on_exit"]:
            return False
        return self._clock.awake < self._orphaned_at + 2 * self._timing.overdue

    def _call_the_roll(self) -> None:
        others = succession.followers(self._job, self._order) if self._order else []
        if self._index in others[: succession.CANDIDATES]:
            self._actions += [Send(i, {"kind": "roll call"}) for i in others if i != self._index]

    def _count_the_roll(self) -> None:
        self._note_answer(self._index, self._roll_answer())
        order = self._order
        at = order and succession.on_exit_time(
            self._job, self._timing, order, self._index, self._answers
        )
        if at is None:
            self._exit()
        else:
            self.stage, self._on_exit_at = "holding", min(at, self._on_exit_at)


class _Link:
    """A node's account of its pings to the head, and of the replies."""

    def __init__(self, now: float) -> None:
        self.reported: Report | None = None
        self.pinged_at = -NEVER  # In awake time.
        self.last_reply: float | None = None  # Its `sent`.
        self.replied_at = now  # When that arrived.
        self.renewed_at = -NEVER  # When we sent the ping from which our lease runs.
        self.renewed_awake = 0.0
        self.called_silent = False

    def take(self, reply: Reply, clock: Clock) -> bool:
        """False for one that a later one has overtaken."""
        if self.last_reply is not None and reply["sent"] < self.last_reply:
            return False
        self.last_reply, self.replied_at = reply["sent"], clock.now
        if reply["renews"] is not None and reply["renews"] > self.renewed_at:
            self.renewed_at = reply["renews"]
            self.renewed_awake = max(
                self.renewed_awake, clock.awake - (clock.now - self.renewed_at)
            )
        return True
