"""Who is to blame for a time-out: not the rank that reports it, but one that it waited for."""

from __future__ import annotations

import re
from collections import defaultdict
from typing import Sequence

from . import outcome
from .outcome import End, Failure, Stack
from .places import Place, main_thread, place_of, ranks_text
from .plan import Job

_WITHOUT_A_PLACE = {
    "exited": "had exited",
    "starting": "was still starting",
    "stopped": "was stopped by SIGSTOP",
}


def is_timeout(end: End, job: Job) -> bool:
    """NCCL's watchdog only prints it, and aborts. A rank that raises may have survived one."""
    said = end["message"] or end["tail"] if end["kind"] == "rank" else ""
    return any(re.search(pattern, said) for pattern in job["timeouts"])


def blame(
    ends: Sequence[End], job: Job, attempt: int, seconds: float, taken: list[Stack], ranks: int
) -> Failure | None:
    """`taken` are the stacks from before any rank was stopped."""
    stacks = {stack["rank"]: stack for stack in taken}
    for end in ends:
        if (rank := end["rank"]) is None:
            continue
        role, dump = outcome.role(end, job["echoes"]), end.get("stack", "")
        # When one gives up, gloo closes the connections on which the others were waiting.
        if role != "stopped" and (role == "echo" or is_timeout(end, job)):
            stacks[rank] = {"rank": rank, "node": end["node"], "state": "timed out", "dump": dump}
        elif role == "finished" and rank not in stacks:
            stacks[rank] = {"rank": rank, "node": end["node"], "state": "exited", "dump": ""}
    failure = outcome.blame(ends, job["echoes"], attempt, seconds, list(stacks.values()))
    if failure and (first := failure["culprit"])["rank"] in stacks:
        message, late = account(stacks[first["rank"] or 0], list(stacks.values()), ranks)
        rank, node = (late["rank"], late["node"]) if late else (None, "")
        failure["culprit"] = {**first, "kind": "timeout", "node": node, "rank": rank}
        failure["culprit"].update({"message": message, "code": None})
        failure["is_echo"] = False
        failure["followed"] = sorted(r for r in stacks if stacks[r]["state"] == "timed out")
        failure["also_failed"] = sorted({*failure["also_failed"]} - {*failure["followed"]})
    return failure


def account(first: Stack, stacks: list[Stack], ranks: int) -> tuple[str, Stack | None]:
    """What held up `first`, which timed out, and the rank that is to blame if that can be told."""
    groups: defaultdict[Place | str, list[Stack]] = defaultdict(list)
    for stack in sorted(stacks, key=lambda stack: stack["rank"]):
        groups[_place(stack) or stack["state"]].append(stack)
    waiting = {_place(s) or s["state"] for s in stacks if s["state"] == "timed out"}
    waiting.update(place for place in groups if isinstance(place, Place) and place.collective)
    late = [(place, group) for place, group in groups.items() if place not in waiting]
    goal = _goal(_place(first))
    # With NCCL, a rank that waits may be at any line, and its watchdog may be a little behind.
    if len(late) == 1 and 2 * len(late[0][1]) <= max(ranks, 2):
        place, group = late[0]
        they = "they" if group[1:] else "it"
        doing = _doing(place).replace("was", "were" if group[1:] else "was", 1)
        return f"{_who(group)} never reached {goal}; {they} {doing}", group[0]
    listed = "; ".join(f"{_who(group)} {_at(place)}" for place, group in list(groups.items())[:4])
    places = [place for place in groups if isinstance(place, Place)]
    if late or len(stacks) < ranks:
        return f"{_who([first])} timed out, and it cannot be told who was late: {listed}", None
    if sum(bool(place.collective) for place in places) > 1:
        return f"ranks wait in different collectives: {listed}", None
    if places[1:]:
        return f"all ranks timed out, at different lines: {listed}", None
    return f"all ranks reached {goal} and timed out, so none was late: suspect the network", None


def _place(stack: Stack) -> Place | None:
    frames = main_thread(stack["dump"]) if stack["state"] != "stopped" else ()
    return place_of(frames) if frames else None


def _goal(place: Place | None) -> str:
    if not place:
        return "the collective in which the others waited"
    call = place.collective or (place.inside.function if place.inside else "")
    return f"the {call} at {place.line}" if call else f"{place.line}, where the others waited"


def _doing(place: Place | str) -> str:
    if isinstance(place, Place):
        return f"was in {place}"
    return _WITHOUT_A_PLACE.get(place, "was at a place that could not be read")


def _at(place: Place | str) -> str:
    return f"in {place}" if isinstance(place, Place) else f"({place})"


def _who(group: list[Stack]) -> str:
    return ranks_text((stack["rank"] for stack in group), (stack["node"] for stack in group))
