"""The head's decisions: it alone starts attempts, stops them, and gives the verdict.

Where another node could be elected, a new attempt or a verdict takes effect only once a majority
holds it. So whoever is elected later knows of it.
"""

from __future__ import annotations

from typing import Collection, Mapping

from . import outcome, restarts
from .entries import Entry, notice, warning
from .events import Action, Log, Prepare, Send
from .messages import Ping, Reply
from .order import Order, Phase, Snapshot, Voters, allows_elections, is_majority, lineup_id, version
from .outcome import End, Failure, Request, Verdict, seconds_text
from .plan import Job, Lineup, place
from .roster import Node
from .timing import NEVER, Clock, Timing

# A peer's "connection reset" may arrive before the error that caused it. A SIGTERM sent at once
# could end the rank with that error before it has told us.
ECHO_PATIENCE = 0.5
OWN_LAUNCHER = "the script starts torchrun itself, so each copy of it trains alone"
OWN_LAUNCHER_FIX = (
    "Put the script that it would launch in `run`. `ddplaunch init --from FILE` converts it."
)


class Head:
    def __init__(
        self, job: Job, timing: Timing, clock: Clock, order: Order, actions: list[Action]
    ) -> None:
        self.order = order  # As last issued.
        self.lease_end = NEVER  # From then on, others may assume that our own ranks have ended.
        self.must_resign = False  # Its node is leaving, or another head may have been elected.
        # Those that could bear witness against us. None if an election needs none, or if unknown.
        self._witnesses: set[int] | None = None
        self._next: Order = {**order, "serial": order["serial"] + 1}  # As being decided.
        self._job = job
        self._timing = timing
        self._clock = clock
        self._actions = actions
        peers = enumerate(job["peers"])
        self._nodes = [Node(index, peer["name"], clock, timing.overdue) for index, peer in peers]
        self._me = self._nodes[order["head"]]
        for index in order["gone"]:
            self._nodes[index].has_left = True
        self._began = clock.now - order["seconds"]
        self._request: Request = ""
        self._awaiting_reply: set[int] = set()
        self._once_agreed: list[Entry] = []
        # Nodes that have yet to hear of the last attempt still think that a restart is left.
        attempt = order["lineup"]["attempt"] - (order["phase"] != "run")
        self._may_have_rival = allows_elections(job, max(attempt, 0))
        self._begin_attempt()

    def begin_run(self) -> None:
        for node in self._nodes:
            node.replied_at = self._clock.now
        self._prepare(fall_back=False)

    def take_over(self, why: End, ranks_gone_at: Mapping[int, float]) -> None:
        """From a head that has crashed or been lost. Ranks may run until those times."""
        for index, at in ranks_gone_at.items():
            self._nodes[index].ping_at += at - self._clock.now - self._longest_run_on
            self._nodes[index].called_silent = True
        if not self._next["verdict"]:
            self._stop(why)

    def hear(self, index: int, ping: Ping) -> bool:
        """Returns whether it holds news, on which `decide` should act."""
        node, report = self._nodes[index], ping["report"]
        if node.ping and ping["sent"] < node.ping["sent"]:
            return False
        self._awaiting_reply.add(index)
        self._request = outcome.stronger(self._request, report["request"])
        return node.hear(ping, self._job["echoes"]) or self._clock.now > self.lease_end

    def prepared(self, attempt: int, snapshots: list[Snapshot], problem: str) -> None:
        if self._phase == "prepare" and attempt == self._attempt:
            if problem:
                self._stop(outcome.fault("node", "", self._clock.now, problem))
            else:
                self._is_prepared = True
                self._next["snapshots"] = snapshots
                self._next["resumed_from"] = snapshots[0]["id"] if snapshots else ""

    def saved(self, attempt: int, snapshot: Snapshot) -> None:
        if self._phase == "run" and attempt == self._attempt:
            self._next["snapshots"] = [snapshot, *self._next["snapshots"][:1]]

    def decide(self) -> None:
        for node in self._nodes:
            self._watch_silence(node)
            if node.finished and self._witnesses:
                self._witnesses.discard(node.index)
        if self._phase in ("prepare", "run"):
            self._watch_attempt()
        if self._phase == "prepare":
            self._start_if_ready()
        if self._phase in ("finish", "stop", "kill") and self._attempt_is_over():
            self._restart_or_end()
        if self._phase == "ending" and self._is_agreed():
            self._next["phase"] = "end"
        if self._may_have_rival and self._phase != "end":
            self._update_voters()
        self._issue_order()

    def reply(self) -> None:
        """To each node that has pinged, or has yet to learn of a new order."""
        now = self._clock.now
        for index in sorted(self._awaiting_reply):
            if index != self._me.index and (ping := self._nodes[index].ping):
                reply: Reply = {
                    "kind": "reply",
                    "sent": now,
                    "term": self.order["term"],
                    "ping": ping["sent"],
                    "renews": now < self.lease_end,
                    "order": None if ping["report"]["order"] == version(self.order) else self.order,
                }
                self._actions.append(Send(index, reply))
        self._awaiting_reply.clear()

    @property
    def silences(self) -> dict[int, float]:
        silent = (node for node in self._nodes if node.is_silent and not node.has_left)
        return {node.index: node.silence for node in silent}

    @property
    def reachable(self) -> list[int]:
        return [n.index for n in self._nodes if n.ping and not n.is_silent and not n.has_left]

    @property
    def is_steady(self) -> bool:
        return self._phase == "run" and self._echo_at is None

    @property
    def unconfirmed(self) -> dict[str, float]:
        """The nodes whose ranks may still run, and for how much longer."""
        left = {n.name: self._longest_run_on - n.silence for n in self._members if n.busy}
        return {name: seconds for name, seconds in left.items() if seconds > 0}

    @property
    def has_told_everyone(self) -> bool:
        return all((n.report and n.report["has_verdict"]) or n.is_silent for n in self._nodes)

    @property
    def _phase(self) -> Phase:
        return self._next["phase"]

    @property
    def _attempt(self) -> int:
        return self._next["lineup"]["attempt"]

    @property
    def _failover(self) -> bool:
        return self._next["lineup"]["failover"]

    @property
    def _longest_run_on(self) -> float:
        return self._timing.ranks_gone(self._failover) + self._timing.tick

    def _log(self, entry: Entry) -> None:
        self._actions.append(Log(entry))

    def _begin_attempt(self) -> None:
        self._members = [self._nodes[index] for index in self._next["lineup"]["members"]]
        self._to_agree = [self._next["term"], self.order["serial"] + 1]
        self._attempt_began = self._clock.now
        self._seconds = 0.0
        self._quiet_from = self._clock.awake
        self._echo_at: float | None = None
        self._fault: End | None = None  # Of the attempt as a whole.
        self._silent_at_stop: list[str] = []
        self._is_prepared = self._stopped_on_request = False
        self._logged_start = self._logged_own_launcher = False
        for node in self._nodes:
            node.begin_attempt(lineup_id(self._next))

    def _prepare(self, fall_back: bool) -> None:
        self._is_prepared = not self._job["checkpoints"]
        self._fall_back: bool | None = None if self._is_prepared else fall_back

    def _start_if_ready(self) -> None:
        """The first attempt waits for no node, unless there are checkpoints to bring to it."""
        everyone_knows = all(node.progress for node in self._members)
        agreed = not self._attempt or self._is_agreed()
        while agreed and self._once_agreed:
            self._log(self._once_agreed.pop(0))
        if self._fall_back is not None and everyone_knows and agreed:
            self._actions.append(
                Prepare(self._next["lineup"], self._next["snapshots"], self._fall_back)
            )
            self._fall_back = None
        first = self._members[0]
        if (
            self._is_prepared
            and agreed
            and (everyone_knows or not self._attempt)
            and first.progress
        ):
            assert first.report
            port, store_port = first.report["ports"]
            # With `network: ssh`, the spec's own port leads only to the first node.
            keeps_port = not self._attempt or (self._job["fixed_port"] and first.index == 0)
            port = self._job["port"] if keeps_port else port
            self._next["lineup"] = {**self._next["lineup"], "port": port, "store_port": store_port}
            self._next["phase"] = "run"
            self._attempt_began, self._quiet_from = self._clock.now, self._clock.awake
            self._may_have_rival = allows_elections(self._job, self._attempt)
            self._witnesses = set(self._next["lineup"]["members"]) - {self._me.index} or None

    def _watch_silence(self, node: Node) -> None:
        if node.has_left or not (node.is_silent or node.called_silent):
            return
        plays = node in self._members and not node.finished
        timeout = seconds_text(self._job["failover_timeout" if self._failover else "node_timeout"])
        if plays and not node.loss and node.silence > self._timing.ranks_lease(self._failover):
            node.lose(f"{node.name} was lost: silent for {timeout}")
            if self._phase in ("prepare", "run"):
                self._log(notice(f"{node.name} was lost: silent for {timeout}."))
        # The first ping of a large cluster's last node can take a while.
        silent = node.is_silent if node.ping else node.called_silent or node.silence > 30
        if silent != node.called_silent and not self._next["verdict"]:
            fix = f"The run waits for it for up to {timeout}." if plays else "The job goes on."
            entry = warning(node.name, "It is silent: the head hears nothing from it.", fix)
            self._log(entry if silent else notice(f"{node.name} is back."))
            if plays:  # The job may have been waiting for it.
                self._quiet_from = self._clock.awake
        node.called_silent = silent

    def _watch_attempt(self) -> None:
        working = [node for node in self._members if not node.finished]
        roles = {role for node in working for role in node.roles} - {"finished"}
        for node in working:
            if not (node.busy or node.ends or self._request):  # Before it had started a rank.
                node.lose(f"{node.name} has left the run")
        if "cause" in roles or any(node.loss for node in working):
            self._stop()
            return
        if not self._logged_start and self._all("started"):
            self._logged_start = True
            nodes, ranks = len(self._members), self._ranks
            self._log({"kind": "running", "running": self._attempt, "nodes": nodes, "ranks": ranks})
        if not self._logged_own_launcher and self._all("own_launcher"):
            self._logged_own_launcher = True
            self._log(warning("", f"It seems that {OWN_LAUNCHER}.", OWN_LAUNCHER_FIX))
        if not working:
            self._next["phase"] = "finish"
        elif self._request:
            self._stopped_on_request = True
            self._stop()
        elif roles:
            self._echo_at = self._clock.awake if self._echo_at is None else self._echo_at
            if self._clock.awake - self._echo_at >= ECHO_PATIENCE:
                self._stop()
        elif self._phase == "run" and (hang := self._hang(working)):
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
        message = f"no rank printed anything for {limit:g} s"
        return outcome.fault("hang", "", self._clock.now, message)

    def _stop(self, fault: End | None = None) -> None:
        self._next["phase"], self._fault = "stop", fault
        self._next["stacks"] = bool(fault and fault["kind"] == "hang")
        self._seconds = self._clock.now - self._attempt_began
        self._silent_at_stop = [node.name for node in self._silent_members()]

    def _silent_members(self) -> list[Node]:
        return [node for node in self._members if node.busy and node.is_silent]

    def _attempt_is_over(self) -> bool:
        """A silent node is waited for only if that could lead to a restart."""
        return all(node.is_silent for node in self._members if node.busy)

    def _restart_or_end(self) -> None:
        if all(node.finished for node in self._members):  # Also if the word of it came late.
            alone = self._all("own_launcher")
            faults = [outcome.fault("node", "", self._clock.now, OWN_LAUNCHER)] if alone else []
            failure = self._blame(faults) if alone else None
            self._end(failure, OWN_LAUNCHER_FIX if alone else "")
        elif self._stopped_on_request or not (failure := self._failure()):
            self._end(None, "")
        elif self._attempt >= self._job["restarts"]:
            self._end(failure, f"All {self._attempt + 1} attempts failed." if self._attempt else "")
        elif self._request:
            self._end(failure, "")
        else:
            self._restart_if_possible(failure)

    def _restart_if_possible(self, failure: Failure) -> None:
        job, order, timing = self._job, self._next, self._timing
        present = [n for n in self._nodes if not n.has_left and n.silence <= timing.lease]
        if len(present) < job["min_nodes"]:
            self._end(
                failure, "Too few nodes are left to restart. Add `spares`, or lower `min_nodes`."
            )
            return
        history = restarts.remember(order, failure)
        at_fault = restarts.node_at_fault(job, failure, history)
        benched = sorted({*order["benched"], *([] if at_fault is None else [at_fault])})
        ready = [node.index for node in self._nodes if node.is_ready]
        lineup = restarts.next_lineup(job, order, ready, benched)
        swaps = at_fault in ready and at_fault not in lineup["members"]
        if restarts.repeats(history) and not swaps:
            self._end(
                failure, "Two attempts in a row failed early in the same way, so no more were made."
            )
            return
        lease = timing.ranks_lease(self._failover)
        may_return = any(n.is_silent and n.silence <= lease for n in present if n in self._members)
        if self.unconfirmed or may_return or len(lineup["members"]) < job["min_nodes"]:
            return
        if self._me.has_left or (self._may_have_rival and not self._has_say(ready)):
            return
        changes = _changes(job, order["lineup"], lineup, at_fault if swaps else None)
        self._once_agreed += [{"kind": "failure", "failure": failure}, *map(notice, changes)]
        fall_back = restarts.falls_back(order, failure)
        order.update({"lineup": lineup, "history": history, "benched": benched, "stacks": False})
        order.update({"phase": "prepare", "seconds": self._clock.now - self._began})
        self._begin_attempt()
        self._prepare(fall_back)

    def _failure(self) -> Failure | None:
        losses = [node.loss for node in self._members]
        faults = [fault for fault in (self._fault, *losses) if fault]
        failure = self._blame(faults)
        silent = self._silent_members()
        if silent and (not failure or failure["is_echo"]):  # The ranks have only lost their peer.
            failure = self._blame(
                [*faults, silent[0].absence(f"{silent[0].name} was lost: it is silent")]
            )
        if failure:
            names = {*self._silent_at_stop, *(node.name for node in silent)}
            failure["silent"] = sorted(names - {failure["culprit"]["node"]})
        return failure

    def _blame(self, faults: list[End]) -> Failure | None:
        ends = [*faults, *(end for node in self._members for end in node.ends)]
        taken = (node.progress["stacks"] for node in self._members if node.progress)
        stacks = [stack for stacks in taken for stack in stacks or ()]
        return outcome.blame(ends, self._job["echoes"], self._attempt, self._seconds, stacks)

    def _end(self, failure: Failure | None, note: str) -> None:
        verdict: Verdict = {
            "state": "succeeded" if all(node.finished for node in self._members) else "stopped",
            "attempts": self._attempt + 1,
            "seconds": self._clock.now - self._began,
            "nodes": len(self._members),
            "ranks": self._ranks,
            "failure": failure,
            "earlier": [past["summary"] for past in self._next["history"]],
            "note": outcome.REPLACED if self._request == "replace" else note,
            "unconfirmed": [node.name for node in self._members if node.busy],
            "from_head": True,
        }
        if failure:
            verdict["state"] = "lost" if failure["culprit"]["kind"] == "lost" else "failed"
        self._next.update({"phase": "ending", "verdict": verdict})
        self._to_agree = [self._next["term"], self.order["serial"] + 1]

    def _is_agreed(self) -> bool:
        return not self._may_have_rival or self._has_say(self._holders(self._to_agree))

    def _holders(self, wanted: list[int]) -> set[int]:
        return {n.index for n in self._nodes if n.report and n.report["order"] >= wanted}

    def _has_say(self, nodes: Collection[int]) -> bool:
        """Whether, with these on our side, no other head can be elected.

        A node that has left while it followed us can vote for no other.
        """
        side = {*nodes, self._me.index, *(node.index for node in self._nodes if node.has_left)}
        return is_majority(self._next, side) or (
            self._witnesses is not None and self._witnesses <= side
        )

    def _update_voters(self) -> None:
        """Lost nodes are dropped from the voters, so that losses one after another are survived."""
        order, timing, me = self._next, self._timing, self._me
        lease = timing.ranks_lease(self._failover)
        heard = [n.index for n in self._nodes if not n.has_left and n.silence <= lease]
        wanted: Voters = {"nodes": heard, "tie": min(heard) if me.has_left and heard else me.index}
        if order["voters"] == [wanted]:
            self.must_resign = me.has_left and self._phase in ("stop", "kill", "run")
        elif order == self.order and self._has_say(self._holders(version(order))):
            order["voters"] = order["voters"][1:] or [*order["voters"], wanted]
        patience = timing.overdue if self._request or me.has_left else lease
        if not self._has_say([node.index for node in self._nodes if node.silence <= patience]):
            self.must_resign = self._phase != "run" or self._clock.now > self.lease_end

    def _issue_order(self) -> None:
        order = self._next
        if self._request == "kill" and self._phase in ("finish", "stop"):
            order["phase"] = "kill"
        elif self._request and self._phase == "finish":
            order["phase"] = "stop"
        order["gone"] = [node.index for node in self._nodes if node.has_left]
        if order != self.order:
            order["serial"] = self.order["serial"] + 1
            self.order = {**order}
            self._awaiting_reply.update(range(len(self._nodes)))
        self.lease_end = self._lease_end()

    def _lease_end(self) -> float:
        """The rules by which others wait for it are in `succession`."""
        others = [node for node in self._members if node is not self._me]
        witnesses = [node for node in others if not node.finished]
        end = NEVER
        if self._job["on_exit"]:
            end = min((node.replied_at for node in witnesses), default=NEVER)
            end += self._timing.head_gone(False)
        if self._may_have_rival and not is_majority(self.order, {self._me.index}):
            voting = (node.replied_at for node in witnesses if not node.has_left)
            since = min(voting, default=NEVER) if others else self._majority_replied_at()
            end = min(end, since + self._timing.head_gone(self._failover))
        return end

    def _majority_replied_at(self) -> float:
        times = {
            n.index: NEVER if n is self._me or n.has_left else n.replied_at for n in self._nodes
        }
        recent = sorted(times, key=times.__getitem__, reverse=True)
        count = next(n for n in range(1, len(recent) + 1) if is_majority(self.order, recent[:n]))
        return times[recent[count - 1]]

    @property
    def _ranks(self) -> int:
        return place(self._job, self._next["lineup"], self._members[0].index).world_size


def _changes(job: Job, last: Lineup, lineup: Lineup, at_fault: int | None) -> list[str]:
    """What is different in the new lineup, in words."""
    before = dict(zip(last["places"], last["members"]))
    lines = []
    for position, node in zip(lineup["places"], lineup["members"]):
        name, other = job["peers"][node]["name"], before.get(position)
        if other is None:
            lines.append(f"{name} joins, so the job grows again.")
        elif other != node:
            why = ", which is at fault" * (other == at_fault)
            lines.append(f"{name} takes the place of {job['peers'][other]['name']}{why}.")
    return lines
