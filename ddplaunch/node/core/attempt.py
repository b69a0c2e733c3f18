"""One attempt as the head sees it: whether it must stop, when it is over, and who is to blame."""

from __future__ import annotations

import re
from typing import Callable

from . import outcome, timeouts
from .entries import Entry, notice, warning
from .outcome import End, Failure, seconds_text
from .plan import Job, Lineup, place
from .roster import Node
from .steps import Steps
from .timing import Clock, Timing

# A peer's "connection reset" may arrive before the error that caused it. A SIGTERM sent at once
# could end the rank with that error before it has told us.
ECHO_PATIENCE = 0.5
_NOT_FOUND = re.compile(
    r"(?:No such file or directory|[Nn]ot found|[Uu]nable to (?:find|open)).{0,40}?"
    r"""(['"])(?P<path>[^'"\n\0]{1,1000})\1"""
)
OWN_LAUNCHER = "the script starts torchrun itself, so each copy of it trains alone"
OWN_LAUNCHER_FIX = "Write `launch` in place of `run`."


class Attempt:
    def __init__(
        self,
        job: Job,
        timing: Timing,
        clock: Clock,
        lineup: Lineup,
        nodes: list[Node],
        log: Callable[[Entry], None],
    ) -> None:
        self.number = lineup["attempt"]
        self.members = [nodes[index] for index in lineup["members"]]
        self.ranks = place(job, lineup, lineup["members"][0]).world_size
        self.lease = timing.ranks_lease(lineup["failover"])
        self.ranks_gone = timing.ranks_gone(lineup["failover"]) + timing.tick
        self.began_at = clock.now
        self.fault: End | None = None  # Of the attempt as a whole.
        self.has_timed_out = False  # Its first failure was a time-out.
        self.wanted = ""  # A file that the culprit did not find.
        self._nodes = nodes
        self.echo_at: float | None = None
        self.steps = Steps(self.members, clock, log)
        self._job = job
        self._clock = clock
        self._log = log
        self._timeout = job["failover_timeout" if lineup["failover"] else "node_timeout"]
        self._quiet_from = clock.awake
        self._seconds = 0.0
        self._silent_at_stop: list[Node] = []
        self._logged: set[str] = set()
        for node in nodes:
            node.begin_attempt([lineup["attempt"], lineup["term"]])

    def start(self) -> None:
        self.began_at, self._quiet_from = self._clock.now, self._clock.awake

    def stop(self, fault: End | None = None) -> None:
        self.fault = self.fault or fault
        self._seconds = self._clock.now - self.began_at
        self._silent_at_stop = self._silent_members
        if first := self._blame([f for f in (self.fault, *(n.loss for n in self.members)) if f]):
            self.has_timed_out = timeouts.is_timeout(first["culprit"], self._job)
            found = _NOT_FOUND.search(first["culprit"]["message"]) if self._nodes[1:] else None
            self.wanted = found["path"] if found else ""

    def watch_silence(self, node: Node, announce: bool) -> None:
        if node.has_left or not (node.is_silent or node.called_silent):
            return
        is_needed = node in self.members and not node.finished
        timeout = seconds_text(self._timeout)
        if is_needed and node.silence > self.lease:
            node.lose(f"{node.name} was lost: silent for {timeout}")
        # The first ping of a large cluster's last node can take a while.
        silent = node.is_silent if node.ping else node.called_silent or node.silence > 30
        if silent != node.called_silent and announce:
            fix = f"The run waits for it for up to {timeout}." if is_needed else "The job goes on."
            entry = warning(node.name, "It is silent: the head hears nothing from it.", fix)
            self._log(entry if silent else notice(f"{node.name} is back."))
            if is_needed:  # The job may have been waiting for it, which is no hang.
                self._quiet_from = self._clock.awake
        node.called_silent = silent

    def has_failed(self, is_asked_to_stop: bool) -> bool:
        working = [node for node in self.members if not node.finished]
        roles = {role for node in working for role in node.roles} - {"finished"}
        for node in working:
            if not (node.busy or node.ends or is_asked_to_stop):  # Before it had started a rank.
                node.lose(f"{node.name} has left the run")
        if "cause" in roles or any(node.loss for node in working):
            return True
        if self._is_news("started"):
            nodes = len(self.members)
            self._log(
                {"kind": "running", "running": self.number, "nodes": nodes, "ranks": self.ranks}
            )
        if self._is_news("own_launcher"):
            self._log(warning("", f"It seems that {OWN_LAUNCHER}.", OWN_LAUNCHER_FIX))
        if is_asked_to_stop or not working:
            return False
        if roles:
            self.echo_at = self._clock.awake if self.echo_at is None else self.echo_at
            return self._clock.awake - self.echo_at >= ECHO_PATIENCE
        if self._job["has_script"] and all(node.progress for node in self.members):
            self.steps.say_who_is_awaited()
        self.fault = self.steps.mismatch() or self._hang(working)
        return self.fault is not None

    @property
    def has_finished(self) -> bool:
        return all(node.finished for node in self.members)

    @property
    def is_over(self) -> bool:
        """As far as can be known. See `unconfirmed`."""
        searching = (n for n in self._nodes if self.wanted and n.report and not n.has_left)
        if any(n.report and n.report["has_file"] is None and not n.is_silent for n in searching):
            return False
        return all(node.is_silent for node in self.members if node.busy)

    @property
    def unconfirmed(self) -> dict[str, float]:
        """The nodes whose ranks may still run, and for how much longer."""
        left = {node.name: self.ranks_gone - node.silence for node in self.members if node.busy}
        return {name: seconds for name, seconds in left.items() if seconds > 0}

    def failure(self) -> Failure | None:
        if self.has_finished:
            alone = outcome.fault("node", "", self._clock.now, OWN_LAUNCHER)
            alone["fix"] = OWN_LAUNCHER_FIX
            faults = [alone] if self._all("own_launcher") else self.steps.last_faults
            return self._blame(faults) if faults else None
        faults = [fault for fault in (self.fault, *(n.loss for n in self.members)) if fault]
        failure, silent = self._blame(faults), self._silent_members
        if silent and (not failure or failure["is_echo"]):  # The ranks have only lost their peer.
            absence = silent[0].absence(f"{silent[0].name} was lost: it is silent")
            failure = self._blame([*faults, absence])
        if failure:
            names = {node.name for node in (*self._silent_at_stop, *silent)}
            failure["silent"] = sorted(names - {failure["culprit"]["node"]})
        return failure

    @property
    def _silent_members(self) -> list[Node]:
        return [node for node in self.members if node.busy and node.is_silent]

    def _all(self, flag: str) -> bool:
        return all(node.progress and node.progress.get(flag) for node in self.members)

    def _is_news(self, flag: str) -> bool:
        """True once, when every member first reports it."""
        if is_news := flag not in self._logged and self._all(flag):
            self._logged.add(flag)
        return is_news

    def _hang(self, working: list[Node]) -> End | None:
        if not (limit := self._job["hang_timeout"]) or not self._all("started"):
            return None
        # Only quiet that every node has itself reported counts, not a break in the network.
        since = max(self._quiet_from, *(node.last_output_at for node in self.members))
        if min(node.ping_at for node in working) - since <= limit:
            return None
        message = f"no rank printed anything for {limit:g} s"
        return outcome.fault("hang", "", self._clock.now, message)

    def _blame(self, faults: list[End]) -> Failure | None:
        ends = [*faults, *(end for node in self.members for end in node.ends)]
        taken = (node.progress["stacks"] for node in self.members if node.progress)
        stacks = [stack for stacks in taken for stack in stacks or ()]
        if self.has_timed_out:
            return timeouts.blame(ends, self._job, self.number, self._seconds, stacks, self.ranks)
        failure = outcome.blame(ends, self._job["echoes"], self.number, self._seconds, stacks)
        holders = [n.name for n in self._nodes if n.report and n.report["has_file"] and self.wanted]
        if failure and holders and failure["culprit"]["node"] not in holders:
            failure["missing"] = {"path": self.wanted, "found_on": holders}
        return failure
