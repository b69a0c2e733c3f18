"""The head's decisions: it alone starts attempts, stops them, and gives the verdict.

Where another node could be elected, a new attempt or a verdict takes effect only once it is agreed.
So whoever is elected later knows of it. `order.Phase` shows the steps.
"""

from __future__ import annotations

from typing import Mapping

from . import outcome, restarts
from .attempt import Attempt
from .authority import Authority
from .entries import Entry, notice, warning
from .events import Action, KeepLast, Log, Prepare, Send, Share
from .messages import Ping, Reply
from .order import Order, Phase, Snapshot, version
from .outcome import End, Failure, Request, Verdict
from .plan import Job
from .roster import Node
from .timing import NEVER, Clock, Timing

TOO_FEW = "Too few nodes are left to restart. Add `spares`, or lower `min_nodes`."
REPEATS = "Two attempts in a row failed early in the same way, so no more were made."


class Head:
    def __init__(
        self, job: Job, timing: Timing, clock: Clock, order: Order, actions: list[Action]
    ) -> None:
        self.order = order  # As last issued.
        self.lease_end = NEVER  # See `Authority.lease_end`.
        self.must_resign = False  # Its node is leaving, or another head may have been elected.
        self._draft: Order = {**order, "serial": order["serial"] + 1}  # As being decided.
        self._job = job
        self._timing = timing
        self._clock = clock
        self._actions = actions
        peers = enumerate(job["peers"])
        self._nodes = [Node(index, peer["name"], clock, timing.overdue) for index, peer in peers]
        self._me = self._nodes[order["head"]]
        for index in order["gone"]:
            self._nodes[index].has_left = True
        self._authority = Authority(job, timing, order, self._nodes)
        self._began_at = clock.now - order["seconds"]
        self._request: Request = ""
        self._stopped_on_request = False
        self._awaiting_reply: set[int] = set()
        self._once_agreed: list[Action] = []
        self._begin_attempt()

    def begin_run(self) -> None:
        for node in self._nodes:
            node.replied_at = self._clock.now
        if self._job["is_queued"]:
            self._log({"kind": "queued"})
        self._prepare(fall_back=False)

    def take_over(self, why: End, began_at: float, ranks_gone_at: Mapping[int, float]) -> None:
        """From a head that was lost in an attempt that `began_at`. Some ranks may run on."""
        self._began_at -= self._clock.now - began_at
        self.attempt.began_at = began_at
        for index, at in ranks_gone_at.items():
            self._nodes[index].ping_at += at - self._clock.now - self.attempt.ranks_gone
            self._nodes[index].called_silent = True
        if not self._draft["verdict"]:
            self._stop(why)

    def hear(self, index: int, ping: Ping) -> bool:
        """Returns whether it holds news, on which `decide` should act."""
        node = self._nodes[index]
        if node.ping and ping["sent"] < node.ping["sent"]:
            return False
        self._awaiting_reply.add(index)
        self._request = outcome.stronger(self._request, ping["report"]["request"])
        return node.hear(ping, self._job["echoes"]) or self._clock.now > self.lease_end

    def prepared(self, attempt: int, snapshots: list[Snapshot], problem: str) -> None:
        if self._phase == "prepare" and attempt == self.attempt.number:
            if problem:
                self._stop(outcome.fault("node", "", self._clock.now, problem))
            else:
                self._is_prepared = self._owes_last = True
                self._draft["snapshots"] = snapshots
                self._draft["resumed_from"] = snapshots[0]["id"] if snapshots else ""

    def saved(self, attempt: int, snapshot: Snapshot) -> None:
        if self._phase == "run" and attempt == self.attempt.number:
            self._draft["snapshots"] = [snapshot, *self._draft["snapshots"][:1]]

    def shared(self, step: int, problem: str) -> None:
        if problem:
            self._log(warning("", f"The next stage begins, but {problem}."))
        self._draft["step"] = step

    def kept_last(self, snapshots: list[Snapshot]) -> None:
        if self._keeps_last and self._phase != "end":
            self._draft["snapshots"], self._owes_last = snapshots, False

    def decide(self) -> None:
        for node in self._nodes:
            self.attempt.watch_silence(node, announce=not self._draft["verdict"])
        self._authority.note_finished()
        if not (self._draft["has_turn"] or self._draft["verdict"] or self._request):
            self._draft["has_turn"] = not any(map(self._holds_up_turn, self._nodes))
            self._began_at = self._clock.now
        if self._phase in ("prepare", "run"):
            self._watch_attempt()
        if self._phase == "prepare" and (self._is_agreed or not self.attempt.number):
            self._start_if_ready()
        if self._phase in ("finish", "stop", "kill") and self.attempt.is_over:
            self._restart_or_end()
        if self._phase == "ending" and self._is_agreed:
            if self._owes_last and self._request not in ("replace", "kill"):
                self._keep_last()
            else:
                self._draft["phase"] = "end"
        if self._authority.may_have_rival and self._phase != "end":
            self._update_voters()
        self._issue_order()

    def reply(self) -> None:
        """To each node that has pinged, or has yet to learn of a new order."""
        now = self._clock.now
        for index in sorted(self._awaiting_reply - {self._me.index}):
            if ping := self._nodes[index].ping:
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
        return [n.index for n in self._nodes if n.ping and not (n.is_silent or n.has_left)]

    @property
    def leaving(self) -> list[int]:
        return [n.index for n in self._nodes if n.ping and n.has_left and not n.is_silent]

    @property
    def is_steady(self) -> bool:
        return self._phase == "run" and self.attempt.echo_at is None

    @property
    def has_told_everyone(self) -> bool:
        return all((n.report and n.report["has_verdict"]) or n.is_silent for n in self._nodes)

    @property
    def _phase(self) -> Phase:
        return self._draft["phase"]

    @property
    def _is_agreed(self) -> bool:
        return self._authority.is_agreed(self._draft, self._proposal)

    def _propose(self) -> None:
        """What the draft now holds must be agreed."""
        self._proposal = [self._draft["term"], self.order["serial"] + 1]

    def _log(self, entry: Entry) -> None:
        self._actions.append(Log(entry))

    def _begin_attempt(self) -> None:
        lineup = self._draft["lineup"]
        self.attempt = Attempt(self._job, self._timing, self._clock, lineup, self._nodes, self._log)
        self._is_prepared = not self._job["checkpoints"]
        self._sharing_for = 0  # A step.
        self._owes_last = self._keeps_last = False  # The attempt's last save; see `KeepLast`.
        self._propose()

    def _prepare(self, fall_back: bool) -> None:
        if not self._is_prepared:
            draft = self._draft
            self._once_agreed.append(Prepare(draft["lineup"], draft["snapshots"], fall_back))

    def _holds_up_turn(self, node: Node) -> bool:
        """A workdir may be shared, so no node changes it while another run has any of them."""
        patience = self.attempt.lease if node in self.attempt.members else self._timing.overdue
        waits = not node.report or node.report["queue"] == "waits"
        return waits and not node.has_left and node.silence <= patience

    def _keep_last(self) -> None:
        if self._owes_last and not self._keeps_last:
            self._keeps_last = True
            self._actions.append(KeepLast(self._draft["lineup"], self._draft["snapshots"]))

    @property
    def _hands_over(self) -> bool:
        """A head whose node shuts down first sees to the last save, which may be only there."""
        has_said_so = self._me.index in self.order["gone"]
        return self._me.has_left and (has_said_so or self._phase == "run" or not self._owes_last)

    def _start_if_ready(self) -> None:
        members = self.attempt.members
        if not all(node.progress for node in self._awaited_nodes):
            return
        self._actions += self._once_agreed
        self._once_agreed = []
        if self._is_prepared and members[0].report:
            port, store_port = members[0].report["ports"]
            # With `network: ssh`, the spec's own port leads only to the first node.
            if not self.attempt.number or (self._job["fixed_port"] and members[0].index == 0):
                port = self._job["port"]
            self._draft["lineup"] = {
                **self._draft["lineup"],
                "port": port,
                "store_port": store_port,
            }
            self._draft["phase"] = "run"
            self.attempt.start()
            self._authority.attempt_started(self._draft)

    @property
    def _awaited_nodes(self) -> list[Node]:
        """A first attempt starts at once, unless it is queued or a node may hold a snapshot."""
        if self.attempt.number:
            return self.attempt.members
        if not self._job["checkpoints"]:
            return self.attempt.members if self._job["is_queued"] else [self._me]
        return [
            n for n in self._nodes if n in self.attempt.members or not (n.is_silent or n.has_left)
        ]

    def _watch_attempt(self) -> None:
        if self.attempt.has_failed(is_asked_to_stop=bool(self._request)):
            self._stop()
        elif self.attempt.has_finished:
            self._draft["phase"] = "finish"
        elif self._request:
            self._stopped_on_request = True
            self._stop()
        else:
            self._advance(self.attempt.steps.reached)

    def _advance(self, step: int) -> None:
        begins_later_stage = step > 1 and step % 2
        if not (begins_later_stage and self._job["checkpoints"]):
            self._draft["step"] = step
        elif step > self._sharing_for:
            self._sharing_for = step
            self._actions.append(Share(step))

    def _stop(self, fault: End | None = None) -> None:
        self.attempt.stop(fault)
        self._actions += [action for action in self._once_agreed if isinstance(action, Log)]
        self._once_agreed = []
        is_hang = bool(self.attempt.fault and self.attempt.fault["kind"] == "hang")
        stacks, wanted = is_hang or self.attempt.has_timed_out, self.attempt.wanted
        self._draft.update({"phase": "stop", "stacks": stacks, "wanted": wanted})

    def _restart_or_end(self) -> None:
        attempt = self.attempt
        failure = (
            attempt.failure() if attempt.has_finished or not self._stopped_on_request else None
        )
        # The word that it has finished may also have come late.
        if attempt.has_finished or (failure and "fix" in failure["culprit"]):
            self._end(failure, "")
        elif failure and attempt.number >= self._job["restarts"]:
            self._end(failure, f"All {attempt.number + 1} attempts failed." * bool(attempt.number))
        elif not failure or self._request:
            self._end(failure, "")
        else:
            self._restart_if_possible(failure)

    def _restart_if_possible(self, failure: Failure) -> None:
        job, draft, attempt = self._job, self._draft, self.attempt
        present = [n for n in self._nodes if not n.has_left and n.silence <= self._timing.lease]
        history = restarts.remember(draft, failure)
        at_fault = restarts.node_at_fault(job, failure, history)
        benched = sorted({*draft["benched"], *([] if at_fault is None else [at_fault])})
        ready = [node.index for node in self._nodes if node.is_ready]
        lineup = restarts.next_lineup(job, draft, ready, benched)
        swapped = at_fault if at_fault in ready and at_fault not in lineup["members"] else None
        may_return = any(
            n.is_silent and n.silence <= attempt.lease for n in attempt.members if n in present
        )
        if len(present) < job["min_nodes"]:
            self._end(failure, TOO_FEW)
        elif restarts.repeats(history) and swapped is None:
            self._end(failure, REPEATS)
        elif self._me.has_left:
            self._keep_last()
        elif (
            len(lineup["members"]) >= job["min_nodes"]
            and not (attempt.unconfirmed or may_return)
            and self._authority.is_backed_by(draft, ready)
        ):
            changes = restarts.describe_changes(job, draft["lineup"], lineup, swapped)
            self._once_agreed = [Log({"kind": "failure", "failure": failure})]
            self._once_agreed += [Log(notice(change)) for change in changes]
            fall_back = restarts.falls_back(draft, failure)
            draft.update({"lineup": lineup, "history": history, "benched": benched})
            draft.update({"phase": "prepare", "step": 0, "seconds": self._age})
            draft.update({"stacks": False, "wanted": ""})
            self._begin_attempt()
            self._prepare(fall_back)

    def _end(self, failure: Failure | None, note: str) -> None:
        attempt = self.attempt
        verdict: Verdict = {
            "state": "succeeded" if attempt.has_finished else "stopped",
            "attempts": attempt.number + 1,
            "seconds": self._age,
            "nodes": len(attempt.members),
            "ranks": attempt.ranks,
            "failure": failure,
            "earlier": [past["summary"] for past in self._draft["history"]],
            "note": outcome.REPLACED if self._request == "replace" else note,
            "unconfirmed": [node.name for node in attempt.members if node.busy],
            "absent": [node.name for node in self._nodes if node.is_silent or node.has_left],
            "from_head": True,
        }
        if not self._draft["has_turn"]:
            verdict["note"], verdict["seconds"] = outcome.NO_TURN, 0
        if failure:
            verdict["state"] = "lost" if failure["culprit"]["kind"] == "lost" else "failed"
        self._draft.update({"phase": "ending", "verdict": verdict})
        self._propose()

    @property
    def _age(self) -> float:
        return self._clock.now - self._began_at

    def _update_voters(self) -> None:
        draft, authority, is_leaving = self._draft, self._authority, self._me.has_left
        wanted = authority.wanted_voters(self.attempt.lease)
        if draft == self.order:
            draft["voters"] = authority.next_voters(draft, wanted)
        patience = self._timing.overdue if self._request or is_leaving else self.attempt.lease
        if not authority.is_backed_by(
            draft, [n.index for n in self._nodes if n.silence <= patience]
        ):
            self.must_resign = self._phase != "run" or self._clock.now > self.lease_end
        elif self._hands_over and draft["voters"] == [wanted]:  # Others can now elect without us.
            self.must_resign = self._phase in ("run", "stop", "kill")

    def _issue_order(self) -> None:
        draft = self._draft
        if self._request == "kill" and self._phase in ("finish", "stop"):
            draft["phase"] = "kill"
        elif self._request and self._phase == "finish":
            draft["phase"] = "stop"
        gone = (n for n in self._nodes if n.has_left and (n is not self._me or self._hands_over))
        draft["gone"] = [node.index for node in gone]
        if draft != self.order:
            draft["serial"] = self.order["serial"] + 1
            self.order = {**draft}
            self._awaiting_reply.update(range(len(self._nodes)))
        self.lease_end = self._authority.lease_end(self.order)
