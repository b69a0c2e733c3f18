"""The head's part: it alone starts attempts, stops them, and gives the verdict.

run ──▶ stop ──▶ end      `kill` is a `stop` with no grace.
 ▲────────┘               A restart is a `run` with a new lineup.
"""

from __future__ import annotations

import time
from contextlib import suppress
from typing import Any, Callable, Literal

from ..core import outcome
from ..core.outcome import End, Failure, Verdict
from ..core.plan import Lineup, place
from ..rpc.connection import BROKEN, Connection
from ..state.journal import Journal
from ..state.spool import Spool
from ..system.condition import Condition
from .context import Context, reserve_port
from .link import Order, Report

ECHO_PATIENCE = 0.5  # An echo can outrun its cause. Stopping at once might silence the cause.


class Member:
    """What the head knows of one supervisor, its own included."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.line: Connection | None = None
        self.report: Report | None = None
        self.roles: set[str] = set()
        self.heard = time.monotonic()
        self.last_output_at = time.monotonic()  # When one of its ranks last printed.
        self.lost: End | None = None

    @property
    def unheard(self) -> float:
        return time.monotonic() - self.heard


class Coordinator:
    def __init__(self, context: Context, journal: Journal, spool: Spool) -> None:
        self._context = context
        self._job = context.job
        self._journal = journal
        self._spool = spool
        self._changes = Condition()
        self._members = [Member(peer["name"]) for peer in self._job["peers"]]
        self._failures: list[Failure] = []
        self._request = ""
        self._order: Order | None = None
        self._ports = [reserve_port()]
        self._lineup: Lineup = {
            "attempt": 0,
            "members": list(range(self._job["nodes"])),
            "port": self._job["port"],
            "store_port": self._ports[0].getsockname()[1],
        }

    async def lead(self) -> None:
        began, note = time.monotonic(), ""
        while (failure := await self._attempt()) is not None:
            self._failures.append(failure)
            lost = [index for index, member in enumerate(self._members) if member.lost]
            members = outcome.next_members(self._job, self._lineup["members"], lost)
            reason = outcome.reason_to_give_up(self._job, self._failures, members)
            if reason is not None or self._request:
                note = reason or ""
                break
            self._journal.write({"failures": [failure]})
            self._spool.append({"failure": failure})
            await self._changes.until(lambda: self._request or self._surely_stopped(), tick=0.1)
            if self._request:
                break
            self._line_up(members)
        await self._end(failure, note, time.monotonic() - began)

    async def abandon(self, attempt: int, crash: End) -> None:
        """End the run that an earlier coordinator led. What that one knew is gone with it."""
        self._lineup["attempt"] = attempt
        self._lineup["members"] = list(range(len(self._members)))
        await self._halt(stacks=False)
        await self._end(outcome.blame([crash], [], attempt, 0, []), "", 0)

    async def serve(self, index: int, line: Connection) -> None:
        member = self._members[index]
        if member.lost and member.unheard >= self._context.lease:
            return  # It may have been replaced. Unanswered, its lease ends.
        if member.line:
            member.line.close()
        member.line = line
        if self._order:
            line.send({"order": self._order})
        with suppress(*BROKEN):
            while member.line is line:
                for message in await line.receive(self._context.lease):
                    if member.line is line:
                        self._hear(member, line, message)

    def _hear(self, member: Member, line: Connection, message: dict[str, Any]) -> None:
        member.heard = now = time.monotonic()
        member.last_output_at = now - message["ping"] + message["spoke"]
        line.send({"pong": message["ping"]})
        report: Report | None = message["report"]
        if report:
            for end in report["ends"]:
                end["at"] += now - message["ping"]  # From the node's clock to ours.
            member.report = report
            ends = [end for end in report["ends"] if end["kind"] != "lost"]
            member.roles = {outcome.role(end, self._job["echoes"]) for end in ends}
            self._request = max(self._request, report["request"], key=outcome.REQUESTS.index)
            losses = (end for end in report["ends"] if end["kind"] == "lost")
            member.lost = member.lost or next(losses, None)
            self._changes.notify()

    async def _attempt(self) -> Failure | None:
        began = time.monotonic()
        self._issue("run")
        await self._wait(lambda: self._trouble() or self._all(lambda report: report["started"]))
        if not self._trouble():
            self._spool.append(
                {
                    "running": self._lineup["attempt"],
                    "nodes": len(self._playing),
                    "ranks": self._ranks,
                }
            )
        await self._wait(lambda: self._trouble() or self._hang() or self._idle())
        if self._trouble() == "echo":
            await self._wait(lambda: self._trouble() != "echo", ECHO_PATIENCE)
        trouble, seconds = self._trouble(), time.monotonic() - began
        hang = None if trouble else self._hang()
        if not trouble and not hang:
            return None
        await self._halt(stacks=bool(hang))
        if trouble == "request":
            return None
        reports = [report for report in map(self._current, self._playing) if report]
        ends = [end for report in reports for end in report["ends"]]
        ends = [end for end in ends if end["kind"] != "lost"]
        ends += [end for end in (hang, *map(self._loss, self._playing)) if end]
        stacks = [stack for report in reports for stack in report["stacks"]]
        return outcome.blame(ends, self._job["echoes"], self._lineup["attempt"], seconds, stacks)

    async def _halt(self, stacks: bool) -> None:
        def stopped() -> bool:
            self._issue("kill" if self._request == "kill" else "stop", stacks)
            # Someone who has asked for the end should not have to wait for a dead node.
            patience = self._context.overdue if self._request else self._context.lease
            return not any(self._busy(m) and m.unheard < patience for m in self._playing)

        await self._wait(stopped)

    async def _end(self, failure: Failure | None, note: str, seconds: float) -> None:
        verdict: Verdict = {
            "state": "stopped" if self._order and self._order["phase"] != "run" else "succeeded",
            "attempts": self._lineup["attempt"] + 1,
            "seconds": seconds,
            "nodes": len(self._playing),
            "ranks": self._ranks,
            "failure": failure,
            "note": outcome.REPLACED if self._request == "replace" else note,
            "unconfirmed": [member.name for member in self._playing if self._busy(member)],
            "from_head": True,
        }
        if failure:
            verdict["state"] = "lost" if failure["culprit"]["kind"] == "lost" else "failed"
        self._issue("end", verdict=verdict)
        await self._wait(
            lambda: all(
                (m.report and m.report["done"]) or m.unheard > self._context.overdue
                for m in self._members
            )
        )

    def _line_up(self, members: list[int]) -> None:
        spent, self._ports = self._ports, [reserve_port(), reserve_port()]
        for holder in spent:
            holder.close()
        port, store_port = (holder.getsockname()[1] for holder in self._ports)
        self._lineup = {
            "attempt": self._lineup["attempt"] + 1,
            "members": members,
            "port": self._job["port"] if self._job["fixed_port"] else port,
            "store_port": store_port,
        }

    def _issue(
        self,
        phase: Literal["run", "stop", "kill", "end"],
        stacks: bool = False,
        verdict: Verdict | None = None,
    ) -> None:
        order: Order = {
            "lineup": self._lineup,
            "phase": phase,
            "stacks": stacks,
            "lost": [index for index, member in enumerate(self._members) if member.lost],
            "verdict": verdict,
        }
        if order != self._order:
            self._order = order
            for member in self._members:
                if member.line:
                    member.line.send({"order": order})

    async def _wait(self, condition: Callable[[], object], timeout: float = float("inf")) -> None:
        def check() -> object:
            for member in self._members:
                if not member.lost and member.unheard >= self._context.lease:
                    self._give_up_on(member)
            return condition()

        await self._changes.until(check, timeout, tick=min(0.5, self._context.beat))

    def _give_up_on(self, member: Member) -> None:
        message = f"{member.name} was lost: silent for {self._job['node_timeout']:g} s"
        member.lost = outcome.fault("lost", member.name, member.heard + self._context.beat, message)
        self._spool.append({"notice": message + "."})
        if member.line:
            member.line.close()
            member.line = None

    @property
    def _playing(self) -> list[Member]:
        return [self._members[index] for index in self._lineup["members"]]

    @property
    def _ranks(self) -> int:
        return place(self._job, self._lineup, 0).world_size

    def _current(self, member: Member) -> Report | None:
        report = member.report
        return report if report and report["attempt"] == self._lineup["attempt"] else None

    def _all(self, test: Callable[[Report], bool]) -> bool:
        return all(report and test(report) for report in map(self._current, self._playing))

    def _busy(self, member: Member) -> bool:
        report = self._current(member)
        return not report or report["busy"]

    def _idle(self) -> bool:
        return not any(map(self._busy, self._playing))

    def _loss(self, member: Member) -> End | None:
        """A node whose ranks have all finished can go without harm."""
        finished = not self._busy(member) and member.roles == {"finished"}
        return None if finished else member.lost

    def _trouble(self) -> str | None:
        roles = {role for m in self._playing if self._current(m) for role in m.roles}
        if "cause" in roles or any(map(self._loss, self._playing)):
            return "cause"
        if self._request:
            return "request"
        return "echo" if roles - {"finished"} else None

    def _hang(self) -> End | None:
        limit, now = self._job["hang_timeout"], time.monotonic()
        working = [member for member in self._playing if self._busy(member)]
        # Only silence that every node has itself reported counts, not a break in the network.
        if (
            limit
            and working
            and min(m.heard for m in working) - max(m.last_output_at for m in self._playing) > limit
        ):
            return outcome.fault("hang", "", now, f"no rank printed anything for {limit:g} s")
        return None

    def _surely_stopped(self) -> bool:
        """Whether every lost node has had the time to notice, stop its ranks, and kill them."""
        deadline = self._context.lease + self._job["stop_grace"] + 2
        return all(not self._busy(member) or member.unheard > deadline for member in self._playing)
