"""How an attempt ended, whether another follows, and the run's verdict. All of it is pure."""

from __future__ import annotations

import re
import signal
from typing import Literal, Sequence, TypedDict

Request = Literal["", "stop", "replace", "kill"]  # What the user may ask for. Later ones prevail.
REQUESTS: tuple[Request, ...] = ("", "stop", "replace", "kill")
REPLACED = "A new run replaces it."
NO_TURN = "It was still in the queue, and never started."
EXIT_CODES = {"succeeded": 0, "failed": 1, "lost": 1, "stopped": 130}


class _EndExtras(TypedDict, total=False):
    fix: str  # For a fault in how the job is written, which a restart would only repeat.
    stack: str  # Where a rank was when it raised, or when NCCL said that it had timed out.


class End(_EndExtras):
    """The end of a rank, or with no rank, a fault of a node or of the whole attempt."""

    kind: Literal["rank", "node", "lost", "hang", "timeout"]
    node: str
    rank: int | None
    at: float  # On the head's clock, once it has reached the head.
    code: int | None  # Negative for a signal. None while a rank that has raised is still exiting.
    signals: list[int]  # What we had sent it by then.
    message: str  # The uncaught exception, or the fault.
    tail: str  # The last output, if it failed.
    evidence: list[str]


class Stack(TypedDict):
    rank: int
    node: str
    state: str
    dump: str


class Missing(TypedDict):
    """A file that the culprit did not find."""

    path: str
    found_on: list[str]


class _FailureExtras(TypedDict, total=False):
    silent: list[str]  # Other nodes that the head could not hear at the time.
    missing: Missing


class Failure(_FailureExtras):
    attempt: int
    seconds: float
    culprit: End
    is_echo: bool  # No rank showed a cause of its own.
    followed: list[int]  # Ranks that failed because of another.
    also_failed: list[int]  # Ranks that failed later, with a cause of their own.
    stopped: list[int]
    finished: list[int]
    stacks: list[Stack]


class _VerdictExtras(TypedDict, total=False):
    earlier: list[str]  # Why the attempts before the last one failed: the latest hundred.
    absent: list[str]  # The nodes that were silent, or had left, at the end.


class Verdict(_VerdictExtras):
    state: Literal["succeeded", "failed", "stopped", "lost"]
    attempts: int
    seconds: float
    nodes: int
    ranks: int
    failure: Failure | None
    note: str  # Why no further attempt was made.
    unconfirmed: list[str]  # Nodes that never said that their workers had ended.
    from_head: bool  # Otherwise it is only the view of a node that lost the head.


def stronger(one: Request, other: Request) -> Request:
    return max(one, other, key=REQUESTS.index)


def fault(kind: Literal["node", "lost", "hang"], node: str, at: float, message: str) -> End:
    return {
        "kind": kind,
        "node": node,
        "rank": None,
        "at": at,
        "code": None,
        "signals": [],
        "message": message,
        "tail": "",
        "evidence": [],
    }


def headless(state: Literal["stopped", "lost"], attempt: int, why: End) -> Verdict:
    """The verdict when the head cannot give one."""
    return {
        "state": state,
        "attempts": attempt + 1,
        "seconds": 0,
        "nodes": 0,
        "ranks": 0,
        "failure": blame([why], [], attempt, 0, []) if state == "lost" else None,
        "note": "",
        "unconfirmed": [],
        "from_head": False,
    }


def role(end: End, echoes: Sequence[str]) -> str:
    """One of "finished", "cause", "suspect", "echo" and "stopped"."""
    code, signals = end["code"], end["signals"]
    if code == 0 and not end["message"]:
        return "stopped" if signals else "finished"
    if any(code in (-number, 128 + number) for number in signals):
        return "stopped"
    # A SIGKILL or a segfault is never an echo, whatever the rank printed last.
    last_words = end["tail"][-2000:] if code is None or code > 0 or code == -signal.SIGABRT else ""
    if end["kind"] in ("rank", "node") and any(
        re.search(
            echo, end["message"] if end["rank"] is not None and end["message"] else last_words
        )
        for echo in echoes
    ):
        return "echo"
    if not signals:
        return "cause"
    # After our SIGTERM a handler may fail in any way, but a crash was probably already under way.
    return "suspect" if (code or 0) < 0 and code != -signal.SIGABRT else "stopped"


def blame(
    ends: Sequence[End], echoes: Sequence[str], attempt: int, seconds: float, stacks: list[Stack]
) -> Failure | None:
    """Choose the culprit by cause against echo first, and then by time."""
    roles = [(role(end, echoes), end) for end in sorted(ends, key=lambda end: end["at"])]
    ranked = [(r, end) for best in ("cause", "suspect", "echo") for r, end in roles if r == best]
    if not ranked:
        return None
    culprit_role, culprit = ranked[0]

    def ranks(*wanted: str) -> list[int]:
        found = (end["rank"] for r, end in roles if r in wanted and end is not culprit)
        return sorted(rank for rank in found if rank is not None)

    return {
        "attempt": attempt,
        "seconds": seconds,
        "culprit": culprit,
        "is_echo": culprit_role == "echo",
        "followed": ranks("echo"),
        "also_failed": ranks("cause"),
        "stopped": ranks("stopped", "suspect"),
        "finished": ranks("finished"),
        "stacks": stacks,
    }


def describe(failure: Failure) -> str:
    first, *rest = _describe(failure["culprit"]).split("\n")
    if silent := failure.get("silent"):
        first += f" (while {', '.join(silent)} {'were' if silent[1:] else 'was'} silent)"
    if missing := failure.get("missing"):
        first += f" ({missing['path']} is only on {', '.join(missing['found_on'][:4])})"
    return "\n".join([first, *rest])


def _describe(end: End) -> str:
    if end["kind"] != "rank":
        return end["message"]
    who = f"rank {end['rank']} on {end['node']}"
    if end["message"]:
        return f"{who} raised {end['message']}"
    return f"{who} {ended_how(end['code'] or 0)}"


def ended_how(code: int) -> str:
    return f"was {ended_by(code)}" if code < 0 else f"exited with code {code}"


def ended_by(code: int) -> str:
    names = {number.value: number.name for number in signal.Signals}
    return f"ended by {names.get(-code, f'signal {-code}')}"


def summarise(verdict: Verdict) -> str:
    if not (failure := verdict["failure"]):
        return verdict["state"]
    earlier = "".join(f"; {line}" for line in earlier_attempts(verdict)[-5:])
    return f"{verdict['state']}: {describe(failure)}{earlier}"


def earlier_attempts(verdict: Verdict) -> list[str]:
    causes = verdict.get("earlier", [])
    return [
        f"attempt {n}: {cause}" for n, cause in enumerate(causes, verdict["attempts"] - len(causes))
    ]


def seconds_text(seconds: float) -> str:
    return f"{seconds / 60:.0f} min" if seconds >= 120 else f"{float(f'{seconds:.3g}'):g} s"
