"""A run's real state machines, with simulated clocks, links, guards and ranks.

`History(seed).play()` raises AssertionError as soon as a promise is broken.
"""

import heapq
import itertools
import random

from ddplaunch.node.core import events, outcome
from ddplaunch.node.core.machine import Machine
from ddplaunch.node.core.messages import no_progress
from ddplaunch.node.core.timing import Timing

TIMING = Timing(tick=1, beat=1, overdue=2.5, failover_lease=6, lease=9, rejoin=20, grace=1)
LONGEST = 300
FAULTS = (
    "rank",
    "cut",
    "split",
    "one way",
    "slow",
    "freeze",
    "stall",
    "crash",
    "power",
    "shutdown",
)


class Node:
    """A machine with its guard and its ranks, which are one process here."""

    def __init__(self, history, index):
        self.history, self.index = history, index
        self.name = history.job["peers"][index]["name"]
        self.has_turn = not history.job["is_queued"]
        self.machine = self.new_machine()
        self.progress = None
        self.attempt = self.last_started = -1
        self.signalled = False
        self.restored = None  # The snapshot that its checkpoints were last brought to.
        self.verdict = None
        self.up = True
        self.frozen_until = 0  # All of it, the guard and the ranks too.
        self.stalled_until = 0  # The supervisor alone.

    def new_machine(self):
        history = self.history
        if history.job["is_queued"]:
            history.at(history.now + history.random.uniform(0, 5), self.take_turn)
        return Machine(history.job, self.index, TIMING, history.now, itertools.count(1))

    def take_turn(self):
        self.has_turn = True
        self.handle(events.TurnCame())

    @property
    def is_working(self):
        """Whether its ranks are running now. The guard pauses them once the lease is over."""
        now = self.history.now
        has_ranks = self.up and self.progress and self.progress["busy"] and self.progress["started"]
        return bool(has_ranks and now >= self.frozen_until and now <= self.machine.lease_end)

    def handle(self, event):
        history = self.history
        if not self.up:
            return
        if (resumes := max(self.frozen_until, self.stalled_until)) > history.now:
            history.at(resumes, self.handle, event)
            return
        event = event or events.Observed(self.progress, history.now)
        for action in self.machine.handle(event, history.now):
            self.act(action)
        if self.machine.head:
            assert history.heads.setdefault(self.machine.order["term"], self.index) == self.index, (
                "two heads"
            )

    def tick(self):
        if self.up:
            if (resumes := max(self.frozen_until, self.stalled_until)) <= self.history.now:
                self.handle(None)
            self.history.at(max(resumes, self.history.now + TIMING.tick), self.tick)

    def act(self, action):
        history, kind = self.history, type(action)
        if kind is events.Send:
            history.send(self.index, *action)
        elif kind is events.GetReady:
            problem = "setup failed" * (history.random.random() < history.bad_setups)
            history.at(history.now + history.random.random(), self.handle, events.GotReady(problem))
        elif kind is events.Begin:
            self.begin(*action)
        elif kind is events.Start:
            self.start(action.lineup)
        elif kind is events.Prepare:
            history.at(history.now + history.random.random(), history.prepare, self, action)
        elif kind is events.KeepLast:
            kept = events.KeptLast(action.snapshots)
            history.at(history.now + history.random.random(), self.handle, kept)
        elif kind is events.EndRanks and action.how != "finish":
            self.signalled = True
            wait = 0 if action.how == "kill" else history.random.choice([0.01, TIMING.grace])
            history.at(history.now + wait, self.end_ranks, self.attempt, -15)
        elif kind is events.Conclude:
            assert not (self.progress and self.progress["busy"]), "a verdict with ranks left"
            self.verdict = action.verdict
        elif kind is events.RunOnExit:
            history.on_exits.append(self.index)
            history.at(history.now + 0.1, self.handle, events.OnExitEnded())
        elif kind is events.Exit:
            self.up = False

    def begin(self, lineup, takes_part):
        assert not (self.progress and self.progress["busy"])
        self.restored = None
        self.attempt, self.progress, self.signalled = lineup["attempt"], None, False
        if takes_part:
            self.progress = no_progress(self.attempt, busy=True)

    def start(self, lineup):
        history = self.history
        assert history.lineups.setdefault(self.attempt, lineup) == lineup, "two lineups"
        assert self.has_turn, "it starts on another run's node"
        assert self.attempt > self.last_started, "an attempt was started twice"
        self.last_started = self.attempt
        resumed = history.resumed.setdefault(self.attempt, self.restored)
        assert resumed == self.restored, "ranks resume from different snapshots"
        self.progress = {**self.progress, "started": True}
        length = history.length * history.random.choice([history.shortest, 1, 1, 1])
        history.at(history.now + length, self.end_ranks, self.attempt, 0)
        history.at(history.now + 0.01, self.handle, None)

    def end_ranks(self, attempt, code):
        history = self.history
        if not (self.up and attempt == self.attempt and self.progress and self.progress["busy"]):
            return
        if code >= 0 and not self.progress["started"]:
            return
        if code >= 0 and not self.is_working:
            history.at(history.now + 1, self.end_ranks, attempt, code)
            return
        end = outcome.fault("node", self.name, history.now, "")
        end.update(kind="rank", rank=self.index, code=code, signals=[15] * self.signalled)
        finished = code == 0 and not self.signalled
        self.progress = {
            **self.progress,
            "busy": False,
            "finished": finished,
            "ends": [end] * self.progress["started"],
        }
        if finished:
            history.finished.add((attempt, self.index))
        self.handle(None)

    def crash(self):
        if self.up and self.frozen_until <= self.history.now:
            self.progress, self.stalled_until = None, 0
            self.up = not self.verdict
            memory, self.machine = self.machine.memory, self.new_machine()
            self.machine.recover(memory, "was killed")


class History:
    def __init__(self, seed, faults=FAULTS, longest_fault=18, spares=None, **job):
        chance = self.random = random.Random(seed)
        nodes = job.get("nodes") or chance.choice([1, 2, 2, 2, 3, 3])
        spares = chance.choice([0, 0, 1, 1, 2]) if spares is None else spares
        self.job = {
            "peers": [{"name": f"gpu{n}", "procs": 1} for n in range(nodes + spares)],
            "nodes": nodes,
            "min_nodes": chance.choice([nodes, chance.randint(1, nodes)]),
            "restarts": chance.choice([0, 1, 3]),
            "port": 1,
            "fixed_port": False,
            "node_timeout": TIMING.lease,
            "failover_timeout": TIMING.failover_lease,
            "hang_timeout": None,
            "on_exit": chance.choice(["true", "true", None]),
            "checkpoints": chance.choice([[], ["out"]]),
            "echoes": [],
            "timeouts": [],
            "has_script": False,
            "is_queued": bool(faults) and seed % 8 == 7,
            **job,
        }
        self.now = 0.0
        self.length = chance.choice([3, 6, 25])  # Of the job.
        self.shortest = 0.1  # The share of that after which some ranks are done.
        self.lineups, self.finished, self.on_exits = {}, set(), []
        self.injected = []
        self.bad_setups = 0.1 if faults else 0
        self.resumed, self.heads = {}, {0: 0}  # Snapshots by attempt, and heads by term.
        self._queue, self._numbers = [], itertools.count()
        self._held = {}  # By sender and receiver: until when, and whether messages are lost.
        self.nodes = [Node(self, index) for index in range(nodes + spares)]
        for node in self.nodes:
            self.at(chance.random(), node.tick)
        if self.job["checkpoints"]:
            self.at(chance.uniform(0, 4), self.save)
        for _ in range(chance.choice([1, 1, 2, 3]) if faults else 0):
            fault, node = chance.choice(faults), chance.choice(self.nodes)
            self.at(
                chance.uniform(0, chance.choice([6, 6, 20])),
                self.inject,
                fault,
                node,
                chance.uniform(0, longest_fault),
            )

    def at(self, time, function, *args):
        heapq.heappush(self._queue, (time, next(self._numbers), function, args))

    def send(self, sender, receiver, message):
        until, lost = self._held.get((sender, receiver), (0, False))
        if until <= self.now or not lost:
            arrival = max(until, self.now) + self.random.random() / 20
            self.at(arrival, self.nodes[receiver].handle, events.Received(sender, message))

    def save(self):
        """As each head's copier does, once a snapshot is on a second node."""
        for node in self.nodes:
            if node.machine.head:
                snapshot = {"id": f"{self.now:09.4f}", "files": 1}
                node.handle(events.Saved(node.machine.order["lineup"]["attempt"], snapshot))
        self.at(self.now + 4, self.save)

    def prepare(self, head, action):
        """A member's files are changed only for the attempt that it is about to start."""
        snapshots, problem = action.snapshots[:: -1 if action.fall_back else 1], ""
        for node in (self.nodes[index] for index in action.lineup["members"]):
            waits = node.progress and node.progress["busy"] and not node.progress["started"]
            if node.up and waits and node.attempt == action.lineup["attempt"]:
                node.restored = snapshots[0]["id"] if snapshots else None
            else:
                problem = f"{node.name} cannot be reached"
        head.handle(events.Prepared(action.lineup["attempt"], snapshots, problem))

    def inject(self, fault, node, seconds):
        self.injected.append((round(self.now, 2), fault, node.index, round(seconds, 2)))
        until, everyone = self.now + seconds, range(len(self.nodes))
        if fault == "rank":
            node.end_ranks(node.attempt, self.random.choice([1, 2, 3]))
        elif fault in ("cut", "split", "one way", "slow"):
            side = {node.index, self.random.choice(everyone) if fault == "split" else node.index}
            for one, other in itertools.product(side, set(everyone) - side):
                ways = [(one, other), (other, one)]
                for way in [self.random.choice(ways)] if fault == "one way" else ways:
                    self._held[way] = until, fault != "slow"
        elif fault == "freeze":
            node.frozen_until = max(node.frozen_until, until)
        elif fault == "stall":
            node.stalled_until = max(node.stalled_until, until)
        elif fault == "crash":
            node.crash()
        elif fault == "power":
            node.up = False
        elif fault == "shutdown":
            node.handle(events.ShuttingDown())
        else:
            node.handle(events.Requested(fault))

    def play(self):
        while any(node.up for node in self.nodes):
            time, _, function, args = heapq.heappop(self._queue)
            self.now = max(time, self.now + 1e-9)
            assert self.now < LONGEST, "the run does not end"
            function(*args)
            if self.on_exits or len(self.lineups) > 1:
                working = {node.attempt for node in self.nodes if node.is_working}
                assert len(working) <= 1, "two attempts overlap"
                assert not (working and self.on_exits), "ranks run after on_exit has begun"
        return self._check_verdict()

    def _check_verdict(self):
        verdicts = [node.verdict for node in self.nodes if node.verdict]
        final = [verdict for verdict in verdicts if verdict["from_head"]]
        assert all(verdict == final[0] for verdict in final), "two verdicts"
        faults = {(fault, index) for _, fault, index, _ in self.injected}
        for node in self.nodes:
            assert node.verdict or ("power", node.index) in faults, f"{node.name} has no verdict"
        if not final:
            return None
        state, attempt = final[0]["state"], final[0]["attempts"] - 1
        if state == "succeeded":
            assert {(attempt, index) for index in self.lineups[attempt]["members"]} <= self.finished
        if state == "stopped":
            assert any(fault in outcome.REQUESTS for fault, _ in faults), "nobody asked to stop"
        had_turn = all(node.machine.order["has_turn"] for node in self.nodes)
        if (
            self.job["on_exit"]
            and had_turn
            and not {fault for fault, _ in faults}
            & {
                "power",
                "crash",
                "kill",
                "replace",
            }
        ):
            assert self.on_exits, "on_exit was not run"
        return final[0]
