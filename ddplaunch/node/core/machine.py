"""One supervisor's decisions, as a state machine: `handle(event, now)` returns the actions.

    in the run ──▶ roll call ──▶ holding ──▶ on_exit ──▶ gone

In the run, a node leads (`Head`) or follows (`Follower`), and either way obeys the order. Only a
node that has lost the head stays for the roll call. Only the head, or the survivor that stands in
for it, holds `on_exit` back until no rank can be running, and then runs it.
"""

from __future__ import annotations

from typing import Iterator, Literal, TypedDict

from . import events, outcome
from .entries import notice, warning
from .events import Action, Ending, Event, Log, Send
from .follower import Follower
from .head import Head
from .messages import Message, Ping, Progress, Queue, Report, no_progress
from .order import Order, allows_elections, first_order, lineup_id, version
from .outcome import End, Request, Verdict, seconds_text
from .plan import Job
from .timing import NEVER, Clock, Timing

Stage = Literal["in the run", "roll call", "holding", "on_exit", "gone"]
# A launcher tells every node, so the head's own copy of a request can arrive after the verdict that
# another's has brought about. It was meant for the job, and not for `on_exit`.
SAME_REQUEST = 2.0


class Memory(TypedDict):
    """What must outlast a crash of the supervisor. Store it before carrying out any action."""

    order: Order
    leads: bool
    promised: int
    lineup: list[int]
    began_at: float
    finished: int
    leaving: bool


class Machine:
    def __init__(
        self, job: Job, index: int, timing: Timing, now: float, free_ports: Iterator[int]
    ) -> None:
        self.stage: Stage = "in the run"
        self.head: Head | None = None
        self._job = job
        self._index = index
        self._name = job["peers"][index]["name"]
        self._timing = timing
        self._clock = Clock(now, 1.5 * timing.tick + 0.1)
        self._free_ports = free_ports
        self._actions: list[Action] = []
        self._follower = Follower(job, index, timing, self._clock, first_order(job), self._actions)
        self._request: Request = ""
        self._queue: Queue = "waits" if job["is_queued"] else ""
        self._gets_ready = False
        self._wanted = ""
        self._has_file: bool | None = None
        self._leaving = False
        self._verdict: Verdict | None = None
        self._reported: Report | None = None
        self._pinged_at = -NEVER
        self._concluded_at = self._on_exit_at = NEVER
        self._logged_hold = False
        self._last_output_at = self._quiet_from = 0.0
        self._reset([-1, 0], takes_part=False)
        if index == 0:
            self._lead().begin_run()

    def recover(self, memory: Memory, how: str) -> None:
        """Take over from a supervisor that has crashed. Its job has been killed."""
        self._follower.recover(memory["order"], memory["promised"], memory["finished"])
        self._reset(memory["lineup"], takes_part=False)
        self._progress["finished"] = memory["finished"] == memory["lineup"][0] >= 0
        self._leaving, self._began_at, self.head = memory["leaving"], memory["began_at"], None
        who = f"the head, {self._name}," if memory["leads"] else self._name
        # The guard took a moment to clear up, in which other nodes' ranks may have failed.
        at, message = self._clock.now - 1, f"the supervisor on {who} {how}"
        if memory["leads"]:
            self._lead().take_over(
                outcome.fault("lost", self._name, at, message), self._began_at, {}
            )
        elif not self._progress["finished"]:
            self._faults.append(outcome.fault("node", self._name, at, message))

    def handle(self, event: Event, now: float) -> list[Action]:
        self._clock.advance(now)
        if self.stage != "gone":
            news = self._take(event)
            if not self.head:
                self._follow()
            if self.head:
                self._decide(self.head, news or not self._reported)
            if self._verdict:
                self._wind_up(self._verdict)
        actions = self._actions[:]
        self._actions.clear()
        return actions

    @property
    def order(self) -> Order:
        return self._follower.order

    @property
    def memory(self) -> Memory:
        return {
            "order": self.order,
            "leads": self.head is not None,
            "promised": self._follower.promised,
            "lineup": self._lineup,
            "began_at": self._began_at,
            "finished": self._follower.finished,
            "leaving": self._leaving,
        }

    @property
    def lease_end(self) -> float:
        """From then on, other nodes may assume that our ranks are not running.

        They have ended by then, unless this process was frozen. So its guard pauses them.
        """
        if not (self._progress["busy"] and self._started):
            return NEVER
        if self._ending == "kill":
            return -NEVER
        if self.head and self._led_at_start:
            return self.head.lease_end
        return self._follower.renewed_at + self._timing.ranks_gone(self._failover)

    @property
    def waits_to_start(self) -> bool:
        return self._progress["busy"] and not (self._started or self._ending)

    @property
    def silences(self) -> dict[str, float]:
        """The nodes that this one should hear and does not, and for how long."""
        silences = (self.head or self._follower).silences
        return {self._job["peers"][index]["name"]: time for index, time in silences.items()}

    @property
    def tick(self) -> float:
        hurries = self.head and not self.head.is_steady
        return self._timing.tick / 3 if hurries else self._timing.tick

    def _reset(self, lineup: list[int], takes_part: bool, failover: bool = False) -> None:
        self._lineup, self._began_at = lineup, self._clock.now
        self._progress: Progress = no_progress(lineup[0], busy=takes_part)
        self._failover = failover
        self._ports: list[int] = []
        self._faults: list[End] = []
        self._ending: Ending = ""
        self._step = 0
        self._started = self._led_at_start = self._asked_for_stacks = False

    def _take(self, event: Event) -> bool:
        """Returns whether the head has anything to decide on."""
        if isinstance(event, events.Observed):
            self._observe(event)
        elif isinstance(event, events.Received):
            return self._receive(*event)
        elif isinstance(event, events.Requested):
            self._take_request(event.request)
        elif isinstance(event, events.Prepared):
            if self.head:
                self.head.prepared(*event)
        elif isinstance(event, events.Saved):
            if self.head:
                self.head.saved(*event)
        elif isinstance(event, events.Shared):
            if self.head:
                self.head.shared(*event)
        elif isinstance(event, events.KeptLast):
            if self.head:
                self.head.kept_last(*event)
        elif isinstance(event, events.Looked):
            self._has_file = event.is_here if event.path == self._wanted else self._has_file
        elif isinstance(event, events.Faulted):
            self._fail("node", event.message)
        elif isinstance(event, events.TurnCame):
            self._queue = "has turn"
        elif isinstance(event, events.GotReady):
            self._got_ready(event.problem)
        elif isinstance(event, events.ShuttingDown):
            self._leaving = True
            self._fail("lost", f"{self._name} is shutting down: its supervisor got SIGTERM")
        elif isinstance(event, events.HeadGone):
            if not self.head:
                self._follower.leave()
                self._leaving = True
        elif isinstance(event, events.AllStopped):
            self._on_exit_at = -NEVER
        else:
            self._exit()
        return True

    def _observe(self, seen: events.Observed) -> None:
        if seen.progress and seen.progress["attempt"] == self._progress["attempt"]:
            self._progress = seen.progress
            if seen.progress["finished"] and not self._faults:
                self._follower.finished = seen.progress["attempt"]
            if any(end["kind"] == "lost" for end in seen.progress["ends"]):
                self._leaving = True  # One of its processes cannot be killed.
        if seen.last_output_at != self._last_output_at:
            self._last_output_at, self._quiet_from = seen.last_output_at, self._clock.awake

    def _got_ready(self, problem: str) -> None:
        self._queue = ""
        if problem:
            self._obey()
            self._leaving = True
            if self._progress["busy"]:
                self._fail("node", problem)
            else:
                self._actions.append(Log(warning("", problem, "It leaves the run.")))

    def _take_request(self, request: Request) -> None:
        self._request = outcome.stronger(self._request, request)
        if request == "kill" and self._clock.awake < self._concluded_at + SAME_REQUEST:
            return
        if self.stage == "on_exit" and request == "kill":
            self._actions.append(events.KillOnExit())
        elif self.stage == "holding" and self._logged_hold and request != "stop":
            self._actions.append(Log(notice("`on_exit` was not run.")))
            self._exit()

    def _receive(self, sender: int, message: Message) -> bool:
        if message["kind"] == "ping":
            ours = message["report"]["order"][0] == self.order["term"]
            return bool(self.head and ours and self.head.hear(sender, message))
        term = self.order["term"]
        self._follower.receive(sender, message, leads=self.head is not None)
        if self.head and self.order["term"] > term:
            self._step_down()
        return False

    def _lead(self) -> Head:
        self.head = Head(self._job, self._timing, self._clock, self.order, self._actions)
        self._reported = None
        return self.head

    def _step_down(self) -> None:
        assert self.head
        self.head = None
        self._follower.stop_leading()
        self._fail("lost", f"{self._name} was lost: it was cut off while it was the head")
        self._end_ranks("kill")

    def _decide(self, head: Head, news: bool) -> None:
        """The head's own node takes orders like any other, but with no network in between."""
        while news:
            head.hear(self._index, self._ping())
            head.decide()
            self._follower.order = head.order
            if (
                self._clock.now > self.lease_end - self._timing.margin
                and head.order["phase"] != "run"
            ):
                self._end_ranks("kill")
            self._obey()
            news = self._report() != self._reported
        head.reply()
        if head.must_resign and not self._verdict:
            self._step_down()
        elif allows_elections(self._job, head.order["lineup"]["attempt"]) and not self._verdict:
            self._follower.look_for_another_head(head.silences)

    def _follow(self) -> None:
        follower, timing = self._follower, self._timing
        if not follower.has_left and not self._verdict:
            self._watch_head()
        if not self._leaving and not self._request and (elected := follower.stand_for_election()):
            why, ranks_gone_at = elected
            self._lead().take_over(why, self._began_at, ranks_gone_at)
            return
        self._obey()
        due = self._clock.awake - self._pinged_at >= timing.beat - timing.tick / 2
        if follower.follows and (due or self._report() != self._reported or follower.must_ping):
            self._actions.append(Send(self.order["head"], self._ping()))
        follower.call_the_roll()

    def _watch_head(self) -> None:
        follower, timing = self._follower, self._timing
        follower.log_silence()
        lease_age = follower.lease_age if self._started else follower.silence
        if lease_age > timing.ranks_lease(self._failover):
            timeout = self._job["failover_timeout" if self._failover else "node_timeout"]
            what = f"it did not hear the head for {seconds_text(timeout)}"
            self._fail("lost", f"{self._name} was lost: {what}")
            self._end_ranks("kill" if self._failover else "stop")
        patience = (
            timing.rejoin
            if allows_elections(self._job, self.order["lineup"]["attempt"])
            else timing.lease
        )
        waits = not (self._request or self._leaving or self._has_nothing_to_wait_for())
        if follower.silence > (patience if waits else timing.overdue) and not follower.has_news:
            follower.leave()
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
        order = self.order
        if order["wanted"] != self._wanted:
            self._wanted, self._has_file = order["wanted"], None
            self._actions += [events.LookFor(self._wanted)] * bool(self._wanted)
        if not self._progress["busy"] and not self._verdict:
            if order["phase"] == "end" and order["verdict"]:
                self._conclude(order["verdict"])
            elif self._follower.has_left or self._is_dismissed():
                self._conclude(self._own_verdict())
            elif self._queue and order["phase"] in ("prepare", "run") and not self._leaving:
                pass  # The attempt begins here once the node is ready.
            elif lineup_id(order) != self._lineup:
                self._begin(order)
            if self._queue == "has turn" and order["has_turn"] and not self._gets_ready:
                self._gets_ready = True
                self._actions.append(events.GetReady())
        if self._progress["busy"]:
            self._end_ranks(self._wanted_ending())
            if order["stacks"] and not self._asked_for_stacks:
                self._asked_for_stacks = True
                self._actions.append(events.TakeStacks())
            if order["phase"] == "run" and not self._started and not self._ending:
                self._start(order)
            if order["step"] > self._step and not self._ending:
                self._step = order["step"]
                self._actions.append(events.Advance(self._step))

    def _begin(self, order: Order) -> None:
        lineup = order["lineup"]
        wanted = order["phase"] in ("prepare", "run") and self._index in lineup["members"]
        takes_part = wanted and not self._leaving
        self._reset(lineup_id(order), takes_part, lineup["failover"] and takes_part)
        if self._index == lineup["members"][0]:
            self._ports = [next(self._free_ports), next(self._free_ports)]
        self._actions.append(events.Begin(lineup, takes_part))

    def _start(self, order: Order) -> None:
        """Not on an order that is so old that the head may have gone on without us."""
        lease = self._timing.ranks_lease(self._failover)
        if self.head or self._clock.now <= self._follower.renewed_at + lease:
            self._started, self._led_at_start = True, self.head is not None
            self._actions.append(events.Start(order["lineup"]))

    def _is_dismissed(self) -> bool:
        """A node that is leaving stays only to learn whether the run goes on without it."""
        order = self.order
        return self._index in order["gone"] and order["phase"] == "run" and not self.head

    def _wanted_ending(self) -> Ending:
        order = self.order
        if lineup_id(order) != self._lineup:
            return "kill"
        if "kill" in (order["phase"], self._request):
            return "kill"
        if self._request or self._leaving:
            return "stop"
        owes_stacks = order["stacks"] and self._progress["stacks"] is None
        if order["phase"] in ("prepare", "run") or owes_stacks:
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
            "order": version(self.order),
            "lineup": self._lineup,
            "progress": self._progress,
            "ports": self._ports,
            "faults": self._faults[:],
            "has_file": self._has_file,
            "queue": self._queue,
            "request": self._request,
            "leaving": self._leaving,
            "has_verdict": self._verdict is not None,
        }

    def _ping(self) -> Ping:
        self._reported, self._pinged_at = self._report(), self._clock.awake
        self._follower.must_ping = False
        return {
            "kind": "ping",
            "sent": self._clock.now,
            "reply": self._follower.last_reply,
            "quiet": self._clock.awake - self._quiet_from,
            "report": self._reported,
        }

    def _own_verdict(self) -> Verdict:
        state: Literal["stopped", "lost"] = "stopped" if self._request else "lost"
        left_out = outcome.fault("lost", self._name, 0, f"{self._name} has left the run")
        loss = left_out if self._is_dismissed() else self._follower.loss_of_head()
        verdict = outcome.headless(state, max(self._progress["attempt"], 0), loss)
        verdict["earlier"] = [past["summary"] for past in self.order["history"]]
        return verdict

    def _conclude(self, verdict: Verdict) -> None:
        self._verdict, self._concluded_at = verdict, self._clock.awake
        self._actions.append(events.Conclude(verdict))
        if self._follower.has_left and self._job["on_exit"] and not verdict["from_head"]:
            self.stage = "roll call"

    def _wind_up(self, verdict: Verdict) -> None:
        if self.stage == "in the run":
            if not self.head:
                self._exit()
            elif self.head.has_told_everyone:
                self.stage = "holding"
        elif self.stage == "roll call" and not self._follower.stays_for_roll_call:
            if (at := self._follower.on_exit_time()) is None:
                self._exit()
            else:
                self.stage, self._on_exit_at = "holding", min(at, self._on_exit_at)
        if self.stage == "holding":
            self._hold(verdict)

    def _hold(self, verdict: Verdict) -> None:
        left = self._on_exit_at - self._clock.now
        unconfirmed = (
            self.head.attempt.unconfirmed if self.head else {self._follower.head_name: left}
        )
        if not (self._job["on_exit"] and self.order["has_turn"]):  # The nodes are another run's.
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
