"""Our own words: problems, what happens in a run, and its verdict."""

from __future__ import annotations

import shutil
import sys
import textwrap
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from ddplaunch.display.style import (
    BOLD,
    DIM,
    GREEN,
    RED,
    YELLOW,
    clean,
    count,
    duration,
    paint,
)
from ddplaunch.errors import Problem
from ddplaunch.events import Notice, Quiet, Restart, Running
from ddplaunch.node.core.places import ranks_text
from ddplaunch.spec.names import fold

if TYPE_CHECKING:
    from ddplaunch.diagnosis.explain import Explanation
    from ddplaunch.diagnosis.profile import Profile
    from ddplaunch.diagnosis.stacks import StackGroup
    from ddplaunch.diagnosis.verdict import Failure, Verdict

IsAbove = Callable[[Sequence[str]], bool]  # Whether these lines were only just shown.

FRAMES = 12
CROSS, TICK, WARNING = paint("✗", RED), paint("✓", GREEN), paint("!", YELLOW)


def problems(found: Iterable[Problem]) -> str:
    """Warnings first, so that what must be fixed is last on the screen."""
    places: defaultdict[Problem, list[str]] = defaultdict(list)
    for problem in sorted(found, key=lambda problem: not problem.warning):
        places[replace(problem, where="")].append(problem.where)
    return "\n".join(_problem(problem, where) for problem, where in places.items())


def _problem(problem: Problem, places: list[str]) -> str:
    where = places[0] if len(places) == 1 else fold(filter(None, places))
    lines = [
        _headline(WARNING if problem.warning else CROSS, f"{where}: " * bool(where) + problem.what)
    ]
    skip = f" (--skip-check {problem.check})" if problem.check else ""
    if problem.fix or skip:
        lines.append(_prose((problem.fix + skip).strip()))
    return "\n".join(lines)


def event(happened: Notice | Running | Restart | Quiet | Problem, is_above: IsAbove) -> str:
    if isinstance(happened, Problem):
        return problems([happened])
    if isinstance(happened, Notice):
        return clean(happened.text)
    if isinstance(happened, Running):
        again = f" again (attempt {happened.attempt + 1})" if happened.attempt else ""
        return f"Started {count(happened.ranks, 'rank')} on {count(happened.nodes, 'node')}{again}."
    if isinstance(happened, Restart):
        title = f"Attempt {happened.failure.attempt + 1} failed"
        return "\n".join([*_failure(WARNING, title, happened.failure, is_above), "Restarting."])
    title = f"No rank has printed for {duration(happened.seconds)}. The job goes on; it is here:"
    return f"{_headline(WARNING, title)}\n{stacks(happened.stacks)}"


def verdict(ended: Verdict, is_above: IsAbove = lambda _: False) -> str:
    took = f" after {duration(ended.seconds)}" if ended.seconds else ""
    took += f" in attempt {ended.attempts}" if ended.attempts > 1 else ""
    if ended.failure:
        word = "was lost" if ended.state == "lost" else "failed"
        lines = _failure(CROSS, f"Run {ended.id} {word}{took}", ended.failure, is_above)
    elif ended.state == "succeeded":
        size = f"{count(ended.ranks, 'rank')} on {count(ended.nodes, 'node')}"
        lines = [_headline(TICK, f"Run {ended.id} succeeded{took}: {size}.")]
    else:
        lines = [_headline(WARNING, f"Run {ended.id} was stopped{took}.")]
    lines += map(_prose, earlier_attempts(ended.earlier, ended.attempts))
    if ended.note:
        lines.append(_prose(ended.note))
    if ended.unconfirmed:
        silent = f"{fold(ended.unconfirmed)} did not confirm the stop."
        lines.append(_prose(f"{silent} A node that is cut off stops its own ranks."))
    return "\n".join(lines)


def earlier_attempts(causes: Sequence[str], attempts: int) -> list[str]:
    numbered = enumerate(causes, attempts - len(causes))
    return [clean(f"Attempt {n} failed: {cause.splitlines()[0]}") for n, cause in numbered]


def _failure(mark: str, title: str, failure: Failure, is_above: IsAbove) -> list[str]:
    summary = failure.summary.splitlines()[0]
    lines = [_headline(mark, f"{title}: {summary[:500]}{'…' * (len(summary) > 500)}")]
    lines += _quoted(() if is_above(failure.last_lines) else failure.last_lines)
    lines += _quoted(failure.evidence)
    if failure.stacks:
        lines.append(stacks(failure.stacks))
    others = {
        "failed too": failure.also_failed,
        "failed only as a result": failure.followed,
        "had already exited with 0": failure.finished,
        "stopped on our signal": failure.stopped,
    }
    told = [f"{ranks_text(ranks)} {how}" for how, ranks in others.items() if ranks]
    if told:
        lines.append(_prose("; ".join(told).capitalize() + "."))
    return lines + _advice(failure.cause, failure.fix)


def explanation(found: Explanation) -> str:
    if not found.failed:
        return _headline(TICK, "This log shows no failure.")
    if not found.cause:
        title = "This failure is not a known one. The log ends with:"
        return "\n".join([_headline(CROSS, title), *_quoted(found.last_lines)])
    lines = []
    for mark, finding in (
        (CROSS, found.cause),
        *((WARNING, o) for o in found.others if not o.echo),
    ):
        lines.append(_headline(mark, finding.cause))
        lines += _quoted([f"line {finding.line_number}: {finding.line}"])
        lines += _advice(None, finding.fix)
    if found.cause.echo:
        lines += ["The log ends with:", *_quoted(found.last_lines)]
    elif echoes := [str(other.line_number) for other in found.others if other.echo]:
        lines.append(f"Only echoes of that: line {', '.join(echoes)}.")
    return "\n".join(lines)


def stacks(groups: Sequence[StackGroup]) -> str:
    lines = []
    for group in groups:
        lines.append("  " + paint(group.summary, BOLD))
        # The innermost frames, and further out only the user's own.
        shown = [f for depth, f in enumerate(group.frames) if depth < 4 or not f.library][:FRAMES]
        lines += ["    " + paint(str(frame), DIM if frame.library else None) for frame in shown]
    return "\n".join(lines)


def profile(found: Profile) -> str:
    lines = [paint(found.summary, BOLD)]
    for group in found.groups:
        lines += ["", f"  {clean(group.title)}"]
        lines += [f"    {line.share:4.0%}  {clean(line.place)}" for line in group.lines]
    return "\n".join(lines)


def _advice(cause: str | None, fix: str | None) -> list[str]:
    return [_prose(f"{label}: {text}") for label, text in (("Cause", cause), ("Fix", fix)) if text]


def _quoted(lines: Iterable[str]) -> list[str]:
    return [f"  {paint('│', DIM)} {clean(line[:500])}" for line in lines]


def _headline(mark: str, text: str) -> str:
    return f"{mark} {_prose(text)[2:]}"


def _prose(text: str) -> str:
    """Indented, and wrapped for a terminal. Commands in backticks stay whole, to be copied."""
    width = shutil.get_terminal_size().columns if sys.stderr.isatty() else sys.maxsize
    parts = clean(text).split("`")
    parts[1::2] = [part.replace(" ", "\0") for part in parts[1::2]]
    wrapped = (
        row
        for line in "`".join(parts).splitlines()
        for row in textwrap.wrap(
            line, max(width - 2, 20), break_long_words=False, break_on_hyphens=False
        )
    )
    return "\n".join("  " + row.replace("\0", " ") for row in wrapped)
