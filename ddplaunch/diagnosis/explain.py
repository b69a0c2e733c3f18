"""From a log to the cause of its failure and the fix."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import BinaryIO

from ddplaunch.diagnosis.clues import KNOWN, Clue, clues_in
from ddplaunch.diagnosis.scan import Scan
from ddplaunch.diagnosis.table import load_table

INNERMOST = 4  # An exception's line, and the frame that raised it: its place, code and carets.


@dataclass(frozen=True)
class Finding:
    """A known failure, with the first line that shows it.

    An `echo` is the error of a rank that failed only because another had.
    `count` is the number of such lines: a lower bound past `scan.ENOUGH` or `scan.FLOOD`.
    """

    id: str
    cause: str
    fix: str
    echo: bool
    line: str
    line_number: int
    count: int


@dataclass(frozen=True)
class Explanation:
    """`cause` is None for a healthy log and for an unknown failure, and an echo if the log shows
    nothing better. `last_lines` end with the script's own exception where there is one, and are
    empty for a healthy log.
    """

    failed: bool
    cause: Finding | None
    others: tuple[Finding, ...]
    last_lines: tuple[str, ...]


def explain(stream: BinaryIO) -> Explanation:
    """Read a torchrun, NCCL or gloo log of any size, once and in constant memory."""
    log = Scan(stream)
    found = _findings(log)
    if not (found or log.failed):
        return Explanation(failed=False, cause=None, others=(), last_lines=())
    cause = next((finding for clue, finding in found if _is_cause(clue, finding, log)), None)
    others = tuple(
        finding for clue, finding in found if finding is not cause and not clue.only_at_end
    )
    return Explanation(True, cause, others, log.last_lines)


def _findings(log: Scan) -> list[tuple[Clue, Finding]]:
    """One finding for each failure that the log shows, best first."""
    seen = {clue.failure.id for clue in log.sightings if clue.failure and not clue.only_at_end}
    last_words = _last_words(log)
    found: dict[str, tuple[Clue, Finding]] = {}
    for clue in KNOWN:
        failure, first = clue.failure, log.sightings.get(clue)
        if not failure or not first:
            continue
        confirmed = clue in last_words if clue.only_at_end else failure.only_with & seen
        harmless = clue.in_healthy_logs and not confirmed and clue not in log.last_clues
        if harmless or failure.not_with & seen:
            continue
        where = first.line, first.line_number, log.counts[failure.id]
        finding = Finding(failure.id, failure.cause, failure.fix, failure.echo, *where)
        found.setdefault(failure.id, (clue, finding))
    return list(found.values())


def _last_words(log: Scan) -> set[Clue]:
    """The clues just before a failure. Of an exception, only the innermost frame counts."""
    lines = log.last_lines[-INNERMOST:] if log.own_exception else log.last_lines
    return {clue for line in lines for clue in clues_in(line) if log.failed}


def _is_cause(clue: Clue, finding: Finding, log: Scan) -> bool:
    """A finding that is only a hint may yield to an exception of the script's own."""
    for evidence, symptoms in load_table().evidence.items():
        if log.last_error and re.search(evidence, finding.line):
            return re.search(symptoms, log.last_error) is not None
    if clue.proves or clue.only_at_end or log.own_exception is None:
        return True
    if finding.echo or log.death_followed:
        return False
    return finding.line_number < log.own_exception.line_number
