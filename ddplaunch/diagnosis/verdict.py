"""The verdict as the user gets it: the head's account, with the known cause and its fix. Pure."""

from __future__ import annotations

import io
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ddplaunch.diagnosis.harmless import without_harmless_lines
from ddplaunch.node.core import outcome

if TYPE_CHECKING:
    from ddplaunch.diagnosis.stacks import StackGroup

LAST_LINES = 12


@dataclass(frozen=True)
class Failure:
    """Why an attempt ended."""

    attempt: int  # From 0, as in TORCHELASTIC_RESTART_COUNT.
    summary: str
    node: str
    rank: int | None  # None for a fault of a node, or a hang.
    exit_code: int | None  # Negative for a signal.
    last_lines: tuple[str, ...]
    evidence: tuple[str, ...]
    cause: str | None  # None if the failure is not a known one.
    fix: str | None
    followed: tuple[int, ...]
    also_failed: tuple[int, ...]
    stopped: tuple[int, ...]
    finished: tuple[int, ...]
    stacks: tuple[StackGroup, ...]


@dataclass(frozen=True)
class Verdict:
    id: str
    state: str  # succeeded, failed, stopped or lost
    exit_code: int
    attempts: int
    seconds: float
    nodes: int
    ranks: int
    failure: Failure | None
    note: str
    unconfirmed: tuple[str, ...]  # Nodes that never said that their ranks had ended.
    earlier: tuple[str, ...]  # Why each attempt before the last one failed.


def interpret(run: str, verdict: outcome.Verdict) -> Verdict:
    return Verdict(
        run,
        verdict["state"],
        outcome.EXIT_CODES[verdict["state"]],
        verdict["attempts"],
        verdict["seconds"],
        verdict["nodes"],
        verdict["ranks"],
        diagnose(verdict["failure"]) if verdict["failure"] else None,
        verdict["note"],
        tuple(verdict["unconfirmed"]),
        tuple(verdict.get("earlier", ())),
    )


def diagnose(failure: outcome.Failure) -> Failure:
    from ddplaunch.diagnosis.explain import explain  # A success can do without the table.
    from ddplaunch.diagnosis.stacks import RankStack, fold_stacks
    from ddplaunch.diagnosis.table import TIMEOUTS

    end = failure["culprit"]
    code = end["code"] or 0
    unprovoked = code < 0 and -code not in end["signals"] and not end["message"]
    signal = [outcome.ended_by(code)] if unprovoked else []
    text = "\n".join(
        [end["tail"], end["message"] if end["kind"] == "rank" else "", *signal, *end["evidence"]]
    )
    found = explain(io.BytesIO(text.encode(errors="replace"))).cause
    if found and found.echo and not failure["is_echo"]:  # The head saw all the ranks.
        found = None
    if found and found.id in TIMEOUTS and end["kind"] == "timeout":  # The summary says more.
        found = None
    tail = without_harmless_lines(end["tail"]).replace("\r\n", "\n")
    lines = [line.rstrip("\r").rpartition("\r")[2] for line in tail.split("\n")]
    fix = end.get("fix") or (found.fix if found else _FIXES.get(end["kind"]))
    if "missing" in failure:
        fix = _FIXES["missing"]
    return Failure(
        failure["attempt"],
        outcome.describe(failure),
        end["node"],
        end["rank"],
        end["code"],
        tuple(line for line in lines if line.strip())[-LAST_LINES:],
        tuple(end["evidence"]),
        found.cause if found else None,
        fix,
        tuple(failure["followed"]),
        tuple(failure["also_failed"]),
        tuple(failure["stopped"]),
        tuple(failure["finished"]),
        fold_stacks([RankStack(**stack) for stack in failure["stacks"]]),
    )


_FIXES = {
    "lost": "Check that node. A run outlives a node while it has a restart left, and a spare or "
    "`min_nodes`.",
    "timeout": "Have every rank make the same collective calls, with as many batches. For long "
    "work on one rank, raise init_process_group's timeout.",
    "missing": "The nodes share no disk. Send it with `sync` or `data`, make it on every node, or "
    "list it under `checkpoints` if it is to resume from.",
    "hang": "Start with the first stack: the other ranks usually wait for it. If the job is only "
    "quiet, raise `hang_timeout`.",
}
