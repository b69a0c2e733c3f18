"""The run's state. The head decides it, and every node holds it, so that any node can take over."""

from __future__ import annotations

from typing import Collection, Literal, TypedDict

from .outcome import Verdict
from .plan import Job, Lineup, first_lineup

# prepare ──▶ run ──▶ finish ──▶ ending ──▶ end      Every rank has exited with 0.
#    ▲         └────▶ stop ────▶ ending              `kill` is a `stop` with no grace.
#    └─────────────────┘                             A restart.
Phase = Literal["prepare", "run", "finish", "stop", "kill", "ending", "end"]


class Voters(TypedDict):
    nodes: list[int]
    tie: int  # Exactly half of them are a majority if they include this one.


class Snapshot(TypedDict):
    """The job's checkpoints at one moment. See `files/checkpoints`."""

    id: str
    sequence: int  # Greater for a later one, also in a later run.
    taken_at: float  # In seconds since 1970.
    newest: str  # The file or folder that was saved last. Empty if there is none.
    files: int
    bytes: int


class FailedAttempt(TypedDict):
    summary: str
    node: str  # Where the culprit was.
    sign: str  # Equal for failures that would only repeat. Empty if this one need not.


class Order(TypedDict):
    term: int  # Each elected head has a higher one.
    serial: int
    head: int
    voters: list[Voters]  # Two while they are being changed: a majority of both is then needed.
    lineup: Lineup
    phase: Phase
    has_turn: bool  # False while a queued run waits for any of its nodes.
    step: int  # Every member has come this far, and may go on. See `Progress.step`.
    stacks: bool  # Take them before stopping.
    wanted: str  # A file that the culprit did not find. Every node looks for it.
    gone: list[int]  # The nodes that have left the run.
    benched: list[int]  # Those that were at fault, and take part only if no other can.
    history: list[FailedAttempt]
    snapshots: list[Snapshot]  # The one to resume from, and then the one to fall back on.
    resumed_from: str  # The id of the snapshot with which this attempt began.
    seconds: float  # The run's age when this attempt began.
    verdict: Verdict | None  # Until the phase is "end", only a proposal.


def first_order(job: Job) -> Order:
    return {
        "term": 0,
        "serial": 0,
        "head": 0,
        "voters": [{"nodes": list(range(len(job["peers"]))), "tie": 0}],
        "lineup": first_lineup(job),
        "phase": "prepare",
        "has_turn": not job["is_queued"],
        "step": 0,
        "stacks": False,
        "wanted": "",
        "gone": [],
        "benched": [],
        "history": [],
        "snapshots": [],
        "resumed_from": "",
        "seconds": 0,
        "verdict": None,
    }


def version(order: Order) -> list[int]:
    """A later order has a greater one."""
    return [order["term"], order["serial"]]


def is_majority(order: Order, nodes: Collection[int]) -> bool:
    """Any two majorities have a node in common."""

    def wins(voters: Voters) -> bool:
        votes = sum(index in nodes for index in voters["nodes"])
        return 2 * votes + (voters["tie"] in nodes) > len(voters["nodes"])

    return all(map(wins, order["voters"]))


def allows_elections(job: Job, attempt: int) -> bool:
    """Whether the run could go on without its head."""
    return attempt < job["restarts"] and len(job["peers"]) > job["min_nodes"]


def lineup_id(order: Order) -> list[int]:
    return [order["lineup"]["attempt"], order["lineup"]["term"]]
