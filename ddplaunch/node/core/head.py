"""The head's decisions: it alone starts attempts, stops them, and gives the verdict.

run ──▶ finish ──▶ end      Every rank has exited with 0.
run ──▶ stop ────▶ end      `kill` is a `stop` with no grace.
 ▲───────┘                  A restart is a `run` with a new lineup.
"""

from __future__ import annotations

from typing import Iterator

from . import outcome
from .entries import notice, warning
from .events import Action, Log, Send
from .messages import Order, Phase, Ping, Progress, Report
from .outcome import End, Failure, Request, Verdict, seconds_text
from .plan import Job, Lineup, can_fail_over, first_lineup, place
from .timing import NEVER, Clock, Timing

# A peer's "connection reset" may arrive before the error that caused it. A SIGTERM sent at once
# could end the rank with that error before it has told us.
ECHO_PATIENCE = 0.5
OWN_LAUNCHER = "the script starts torchrun itself, so each copy of it trains alone"
OWN_LAUNCHER_FIX = (
    "Put the script that it would launch in `run`. `ddplaunch init --from FILE` converts it."
)


class Node:
    """What the head knows of one supervisor, its own included."""

    def __init__(self, index: int, name: str, now: float) -> None:
        self.index = index
        self.name = name
        self.ping: Ping | None = None
        self.ping_at = 0.0  # In awake time, as is the next.
        self.last_output_at = 0.0
        self.replied_at = now  # When we sent the last reply that it is known to have got.
        self.called_silent = False
        self.lost = False  # For good.
        self.reset()

    def reset(self) -> None:
        """Forget the last attempt."""
        self.progress: Progress | None = None
        self.ends: list[End] = []  # With times on the head's clock.
        self.roles: set[str] = set()
        self.finished = False
        self.timed_out = False
        self.loss: End | None = None  # If it was lost before it had finished.

    @property
    def busy(self) -> bool:
        return not self.progress or self.progress["busy"]


class Head:
    def __init__(
        self,
        job: Job,
        timing: Timing,
        clock: Clock,
        free_ports: Iterator[int],
        actions: list[Action],
    ) -> None:
        self._job = job
        self._timing = timing
        self._clock = clock
        self._free_ports = free_ports
        self._actions = actions
        self._nodes = [Node(i, peer["name"], clock.now) for i, peer in enumerate(job["peers"])]
        self._began = clock.now
        self._request: Request = ""
        self._failures: list[Failure] = []
        self._verdict: Verdict | None = None
        self.order: Order | None = None
        self._awaiting_reply: set[int] = set()
        self._begin({**first_lineup(job), "store_port": next(free_ports)})

    def abandon(self, attempt: int, crash: End) -> None:
        """End the run that a crashed supervisor led. Its lineup is not known any more."""
        everyone = [node.index for node in self._nodes]
        lineup = first_lineup(self._job)
        self._begin({**lineup, "attempt": attempt, "members": everyone, "failover": False})
        self._may_restart = False
        self._stop(crash)

    def hear(self, index: int, ping: Ping) -> bool:
        """Returns whether it holds news, on which `decide` should act."""
        node, awake = self._nodes[index], self._clock.awake
        if node.ping and ping["sent"] < node.ping["sent"]:
            return False
        self._awaiting_reply.add(index)
        news = not node.ping or node.ping["report"] != ping["report"] or node.called_silent
        node.ping = ping
        if news:
            self._take_report(node, ping["report"], self._clock.now - ping["sent"])
        if not node.lost:
            node.ping_at, node.last_output_at = awake, awake - ping["quiet"]
        node.replied_at = max(node.replied_at, ping["reply"] or 0)
        return news

    def decide(self) -> None:
        for node in self._nodes[1:]:
            self._watch_silence(node)
        if self._phase == "run":
            self._watch_attempt()
        if self._phase in ("finish", "stop") and self._attempt_is_over():
            self._restart_or_end()
        self._issue_order()

    def reply(self) -> None:
        """To each node that has pinged, or has yet to learn of a new order."""
        assert self.order
        for index in sorted(self._awaiting_reply):
            node = self._nodes[index]
            if ping := node.ping:
                renews = not node.lost and self._clock.now < self.lease_end
                order = None if ping["order"] == self.order["issued"] else self.order
                self._actions.append(
                    Send(
                        index,
                        {
                            "kind": "reply",
                            "sent": self._clock.now,
                            "renews": ping["sent"] if renews else None,
                            "order": order,
                        },
                    )
                )
        self._awaiting_reply.clear()

    @property
    def silences(self) -> dict[str, float]:
        return {node.name: self._silence(node) for node in self._nodes if self._is_silent(node)}

    @property
    def is_steady(self) -> bool:
        return self._phase == "run" and self._echo_at is None

    @property
    def unconfirmed(self) -> dict[str, float]:
        """The nodes whose ranks may still run, and for how much longer."""
        limit = self._timing.ranks_gone(self._lineup["failover"]) + self._timing.margin
        left = {node.name: limit - self._silence(node) for node in self._members if node.busy}
        return {name: seconds for name, seconds in left.items() if seconds > 0}

    @property
    def has_told_everyone(self) -> bool:
        return all(
            (node.ping and node.ping["report"]["has_verdict"]) or self._is_silent(node)
            for node in self._nodes
        )

    def _begin(self, lineup: Lineup) -> None:
        self._lineup = lineup
        self._members = [self._nodes[index] for index in lineup["members"]]
        self._phase: Phase = "run"
        self._may_restart = lineup["attempt"] < self._job["restarts"]
        self._attempt_began = self._clock.now
        self._seconds = 0.0
        self._quiet_from = self._clock.awake
        self._echo_at: float | None = None
        self._fault: End | None = None  # Of the attempt as a whole.
        self._stopped_on_request = False
        self._silent_at_stop: list[str] = []
        self._logged_start = self._logged_own_launcher = False
        for node in self._nodes:
            node.reset()
        self._update_lease()

    def _take_report(self, node: Node, report: Report, clock_offset: float) -> None:
        self._request = outcome.stronger(self._request, report["request"])
        progress = report["progress"]
        if progress["attempt"] == self._lineup["attempt"]:
            node.progress = progress
            if not node.finished:  # After that, no trouble on the node concerns the job.
                ends = (*report["faults"], *progress["ends"])
                node.ends = [{**end, "at": end["at"] + clock_offset} for end in ends]
                node.roles = {outcome.role(end, self._job["echoes"]) for end in ends}
                node.finished = progress["finished"] and not report["faults"]
        node.lost = node.lost or (report["leaving"] and not report["progress"]["busy"])

    def _silence(self, node: Node) -> float:
        return self._clock.awake - node.ping_at

    def _is_silent(self, node: Node) -> bool:
        return self._silence(node) > self._timing.overdue

    def _watch_silence(self, node: Node) -> None:
        silence, timing = self._silence(node), self._timing
        if silence > timing.overdue or node.called_silent:
            failover = self._lineup["failover"] and node in self._members
            timeout = self._job["failover_timeout" if failover else "node_timeout"]
            if silence > timing.ranks_lease(failover) and not node.timed_out:
                message = f"{node.name} was lost: silent for {seconds_text(timeout)}"
                node.timed_out = True
                node.loss = None if node.finished else self._loss(node, message)
                if not node.lost:
                    self._actions.append(Log(notice(f"{message}.")))
            node.lost = node.lost or silence > timing.lease
            # The first ping of a large cluster's last node can take a while.
            silent = silence > timing.overdue * (1 if node.ping else 5)
            if silent != node.called_silent and not node.lost and not self._verdict:
                fix = f"The run waits for it for up to {seconds_text(timeout)}."
                entry = warning(node.name, "It is silent: the head hears nothing from it.", fix)
                self._actions.append(Log(entry if silent else notice(f"{node.name} is back.")))
                self._quiet_from = self._clock.awake  # The job may have been waiting for it.
            node.called_silent = silent

    def _loss(self, node: Node, message: str) -> End:
        at = self._clock.now - self._silence(node) + self._timing.beat
        return outcome.fault("lost", node.name, at, message)

    def _watch_attempt(self) -> None:
        working = [node for node in self._members if not node.finished]
        roles = {role for node in working for role in node.roles} - {"finished"}
        for node in working:
            if node.lost and not node.ends:  # It left before it heard of this attempt.
                node.loss = node.loss or self._loss(node, f"{node.name} has left the run")
        if "cause" in roles or any(node.loss for node in working):
            self._stop()
            return
        if not self._logged_start and self._all("started"):
            self._logged_start = True
            attempt, nodes = self._lineup["attempt"], len(self._members)
            self._actions.append(
                Log({"kind": "running", "running": attempt, "nodes": nodes, "ranks": self._ranks})
            )
        if not self._logged_own_launcher and self._all("own_launcher"):
            self._logged_own_launcher = True
            what = f"It seems that {OWN_LAUNCHER}."
            self._actions.append(Log(warning("", what, OWN_LAUNCHER_FIX)))
        if not working:
            self._phase = "finish"
        elif self._request:
            self._stopped_on_request = True
            self._stop()
        elif roles:
            self._echo_at = self._clock.awake if self._echo_at is None else self._echo_at
            if self._clock.awake - self._echo_at >= ECHO_PATIENCE:
                self._stop()
        elif hang := self._hang(working):
            self._stop(hang)

    def _all(self, flag: str) -> bool:
        return all(node.progress and node.progress.get(flag) for node in self._members)

    def _hang(self, working: list[Node]) -> End | None:
        if not (limit := self._job["hang_timeout"]):
            return None
        # Only quiet that every node has itself reported counts, not a break in the network.
        since = max(self._quiet_from, *(node.last_output_at for node in self._members))
        if min(node.ping_at for node in working) - since <= limit:
            return None
        return outcome.fault(
            "hang", "", self._clock.now, f"no rank printed anything for {limit:g} s"
        )

    def _stop(self, fault: End | None = None) -> None:
        self._phase, self._fault = "stop", fault
        self._seconds = self._clock.now - self._attempt_began
        self._silent_at_stop = self._silent_members()

    def _silent_members(self) -> list[str]:
        return [node.name for node in self._members if node.busy and self._is_silent(node)]

    def _attempt_is_over(self) -> bool:
        """A silent node is waited for only if that could lead to a restart."""
        return all(self._is_silent(node) for node in self._members if node.busy)

    def _restart_or_end(self) -> None:
        if all(node.finished for node in self._members):  # Also if the word of it came late.
            alone = self._all("own_launcher")
            faults = [outcome.fault("node", "", self._clock.now, OWN_LAUNCHER)] if alone else []
            self._end(self._blame(faults), OWN_LAUNCHER_FIX if alone else "")
            return
        failure = None if self._stopped_on_request else self._failure()
        if not failure:
            self._end(None, "")
            return
        left = [node.index for node in self._nodes if not node.lost]
        reason = outcome.reason_to_give_up(self._job, [*self._failures, failure], left)
        if reason is not None or self._request or not self._may_restart:
            self._end(failure, reason or "")
            return
        heard = [index for index in left if not self._is_silent(self._nodes[index])]
        ready = [index for index in heard if self._is_ready(self._nodes[index])]
        members = outcome.next_members(self._job, self._lineup["members"], ready)
        if self.unconfirmed or len(members) < self._job["min_nodes"] or self._may_return():
            return
        self._failures.append(failure)
        self._actions.append(Log({"kind": "failure", "failure": failure}))
        attempt, port = self._lineup["attempt"] + 1, next(self._free_ports)
        self._begin(
            {
                "attempt": attempt,
                "members": members,
                "port": self._job["port"] if self._job["fixed_port"] else port,
                "store_port": next(self._free_ports),
                "failover": can_fail_over(self._job, attempt, len(left)),
            }
        )

    @staticmethod
    def _is_ready(node: Node) -> bool:
        report = node.ping["report"] if node.ping else None
        return bool(report and not report["progress"]["busy"] and not report["leaving"])

    def _may_return(self) -> bool:
        """Whether a member is silent, but not yet for long enough to be left out."""
        return any(self._is_silent(n) and not (n.timed_out or n.lost) for n in self._members)

    def _failure(self) -> Failure | None:
        losses = [node.loss for node in self._members]
        faults = [fault for fault in (self._fault, *losses) if fault]
        failure = self._blame(faults)
        silent = self._silent_members()
        if silent and (not failure or failure["is_echo"]):  # The ranks have only lost their peer.
            node = next(node for node in self._members if node.name == silent[0])
            failure = self._blame(
                [*faults, self._loss(node, f"{node.name} was lost: it is silent")]
            )
        if failure:
            culprit = failure["culprit"]["node"]
            failure["silent"] = sorted({*self._silent_at_stop, *silent} - {culprit})
        return failure

    def _blame(self, faults: list[End]) -> Failure | None:
        ends = [*faults, *(end for node in self._members for end in node.ends)]
        taken = (node.progress["stacks"] for node in self._members if node.progress)
        stacks = [stack for stacks in taken for stack in stacks or ()]
        attempt = self._lineup["attempt"]
        return outcome.blame(ends, self._job["echoes"], attempt, self._seconds, stacks)

    def _end(self, failure: Failure | None, note: str) -> None:
        self._verdict = {
            "state": "succeeded" if all(node.finished for node in self._members) else "stopped",
            "attempts": self._lineup["attempt"] + 1,
            "seconds": self._clock.now - self._began,
            "nodes": len(self._members),
            "ranks": self._ranks,
            "failure": failure,
            "note": outcome.REPLACED if self._request == "replace" else note,
            "unconfirmed": [node.name for node in self._members if node.busy],
            "from_head": True,
        }
        if failure:
            self._verdict["state"] = "lost" if failure["culprit"]["kind"] == "lost" else "failed"
        self._phase = "end"

    def _issue_order(self) -> None:
        self._update_lease()
        kills = self._request == "kill" and self._phase != "end"
        stops = self._request and self._phase == "finish"
        order: Order = {
            "issued": self.order["issued"] if self.order else 0,
            "lineup": self._lineup,
            "phase": "kill" if kills else "stop" if stops else self._phase,
            "stacks": bool(self._fault and self._fault["kind"] == "hang"),
            "lost": [node.index for node in self._nodes if node.lost],
            "verdict": self._verdict,
        }
        if order != self.order:
            self.order = {**order, "issued": max(self._clock.now, order["issued"] + 1e-6)}
            self._awaiting_reply.update(range(len(self._nodes)))

    def _update_lease(self) -> None:
        """After `lease_end`, nodes that have lost us may run `on_exit`. See `succession`."""
        needed = (node for node in self._members[1:] if not node.finished and self._job["on_exit"])
        replied_at = min((node.replied_at for node in needed), default=NEVER)
        self.lease_end = replied_at + self._timing.head_gone

    @property
    def _ranks(self) -> int:
        return place(self._job, self._lineup, 0).world_size
