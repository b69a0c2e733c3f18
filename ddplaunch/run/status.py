"""A run's state, put together from what its nodes say."""

from __future__ import annotations

import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ddplaunch.diagnosis.verdict import Failure, Verdict, diagnose, interpret
from ddplaunch.errors import Error
from ddplaunch.node.core import outcome
from ddplaunch.run.conclude import latest_overview
from ddplaunch.run.record.folder import Record

if TYPE_CHECKING:
    from ddplaunch.node.core.order import Snapshot
    from ddplaunch.node.runs import status as node_status
    from ddplaunch.node.state.control import RankStatus


@dataclass(frozen=True)
class NodeStatus:
    name: str
    # queued, starting, running, idle (a spare, or done), silent, ended, unknown or unreachable.
    # With `launch`, also script (outside torchrun) and waiting (for other nodes to reach it).
    state: str
    pid: int | None  # The supervisor's.
    ranks: tuple[RankStatus, ...]
    dropped_lines: int
    problem: str | None
    breakpoints: tuple[tuple[int, str], ...] = ()  # The rank, and where it waits.


@dataclass(frozen=True)
class Checkpoint:
    newest: str  # The file that was saved last.
    age: float  # Seconds.
    files: int
    bytes: int

    @classmethod
    def of(cls, snapshot: Snapshot, now: float) -> Checkpoint:
        age = max(now - snapshot["taken_at"], 0)
        return cls(snapshot["newest"], age, snapshot["files"], snapshot["bytes"])


@dataclass(frozen=True)
class Status:
    id: str
    name: str
    state: str  # queued, starting, running, succeeded, failed, stopped or lost
    attempt: int  # From 0, as in TORCHELASTIC_RESTART_COUNT.
    started: str
    silent: float | None  # Seconds since any rank printed.
    nodes: tuple[NodeStatus, ...]
    failures: tuple[Failure, ...]  # Of the attempts before this one.
    verdict: Verdict | None
    head: str  # The node that leads.
    earlier: tuple[str, ...]  # Why each of those attempts failed, even if a lost node led it.
    checkpoint: Checkpoint | None  # The newest snapshot that is safe.


def summarise(
    record: Record,
    answers: Mapping[str, node_status.Status | Error],
    verdict: outcome.Verdict | None,
) -> Status:
    silences = _silences(answers)
    nodes = tuple(_node(name, answer, silences.get(name)) for name, answer in answers.items())
    states = [answer["state"] for answer in answers.values() if not isinstance(answer, Error)]
    ranks = [rank for node in nodes for rank in node.ranks]
    overview = latest_overview(a for a in answers.values() if not isinstance(a, Error))
    snapshot = overview and overview["snapshot"]
    failures = sorted(
        (f for s in states for f in s.get("failures", [])), key=lambda f: f["attempt"]
    )
    if verdict:
        state: str = verdict["state"]
    elif any(node.state == "queued" for node in nodes):
        state = "queued"
    elif any(node.pid or node.state == "silent" for node in nodes):
        begun = all(rank["pid"] for rank in ranks) and (
            ranks or any(s.get("ranks") for s in states)
        )
        state = "running" if begun else "starting"
    else:
        state = "lost"
    return Status(
        record.id,
        record.spec.name,
        state,
        verdict["attempts"] - 1
        if verdict
        else max((s.get("attempt", 0) for s in states), default=0),
        record.started.isoformat(),
        min(rank["silent"] for rank in ranks) if ranks and not verdict else None,
        nodes,
        tuple(map(diagnose, failures)),
        interpret(record.id, verdict) if verdict else None,
        overview["head"] if overview else record.spec.nodes[0].name,
        tuple(overview["earlier"] if overview else map(outcome.describe, failures)),
        Checkpoint.of(snapshot, time.time()) if snapshot and snapshot["files"] else None,
    )


def _silences(answers: Mapping[str, node_status.Status | Error]) -> dict[str, str]:
    """For each node that another does not hear, a sentence that says so."""
    return {
        silent: f"Silent: {name} has not heard from it for {outcome.seconds_text(round(seconds))}."
        for name, answer in reversed(list(answers.items()))
        if not isinstance(answer, Error) and answer["live"] and "verdict" not in answer["state"]
        for silent, seconds in answer["live"].get("silences", {}).items()
    }


def _node(name: str, answer: node_status.Status | Error, silence: str | None) -> NodeStatus:
    if isinstance(answer, Error):
        problem = " ".join(filter(None, [silence, answer.problems[0].what]))
        return NodeStatus(name, "unreachable", None, (), 0, problem)
    live = answer["live"]
    if live is None:
        state = "ended" if answer["state"] else "unknown"
        return NodeStatus(name, state, None, (), answer["state"].get("dropped", 0), silence)
    if not live:
        return NodeStatus(name, "silent", None, (), 0, silence or "Its supervisor does not answer.")
    ranks = tuple(live["ranks"])
    states = {rank["state"] for rank in ranks} - {"exited"}
    state = "starting" if "starting" in states else "running" if states else "idle"
    state = "queued" if answer["state"].get("is_queued") else live.get("activity") or state
    stops = tuple((stop["rank"], stop["place"]) for stop in live.get("breakpoints", ()))
    return NodeStatus(
        name, "silent" if silence else state, live["pid"], ranks, live["dropped"], silence, stops
    )
