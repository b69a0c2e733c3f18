"""Whether a failed attempt is followed by another, on which nodes, and from which snapshot."""

from __future__ import annotations

import re
from typing import Collection

from .order import FailedAttempt, Order
from .outcome import Failure, describe
from .plan import Job, Lineup

EARLY = 60.0  # A failure this soon after the start, with nothing saved, is likely to repeat.
REMEMBERED = 100
_NODE_AT_FAULT = re.compile(
    r"NVRM: Xid|[Uu]ncorrectable (ECC|NVLink)|fallen off the bus|GPU is lost|^disk full: "
    r"|No space left on device|No CUDA GPUs are available|no CUDA-capable device|no GPUs found"
    r"|Unable to determine the device handle",
    re.MULTILINE,
)


def remember(order: Order, failure: Failure) -> list[FailedAttempt]:
    """The history, with this failure at its end."""
    culprit = failure["culprit"]
    last_line = culprit["tail"].strip().rpartition("\n")[2]
    sign = culprit["message"] or f"{culprit['code']} {last_line}"
    latest: FailedAttempt = {
        "summary": describe(failure).partition("\n")[0][:300],
        "node": culprit["node"] if culprit["kind"] != "lost" else "",
        "sign": sign[:1000] if _is_early(order, failure) and culprit["kind"] != "lost" else "",
    }
    return [*order["history"], latest][-REMEMBERED:]


def falls_back(order: Order, failure: Failure) -> bool:
    """Whether the script may have choked on the snapshot that it resumed from."""
    culprit = failure["culprit"]
    gave_up = culprit["kind"] == "rank" and (culprit["message"] or (culprit["code"] or 0) > 0)
    snapshots = order["snapshots"]
    has_other = snapshots[1:] and snapshots[0]["files"]
    return bool(gave_up and has_other and _is_early(order, failure) and not _blames_node(failure))


def node_at_fault(job: Job, failure: Failure, history: list[FailedAttempt]) -> int | None:
    culprit = failure["culprit"]
    twice = [past["node"] for past in history[-2:]] == [culprit["node"]] * 2
    names = [peer["name"] for peer in job["peers"]]
    is_at_fault = culprit["node"] in names and (twice or _blames_node(failure))
    return names.index(culprit["node"]) if is_at_fault else None


def repeats(history: list[FailedAttempt]) -> bool:
    signs = [past["sign"] for past in history[-2:]]
    return len(signs) == 2 and signs[0] == signs[1] != ""


def next_lineup(job: Job, order: Order, ready: Collection[int], benched: Collection[int]) -> Lineup:
    """Spares take the places of missing nodes, and then of benched ones. The others keep theirs."""
    last = order["lineup"]
    holders = {place: node for place, node in zip(last["places"], last["members"]) if node in ready}
    spares = sorted(set(ready) - set(holders.values()), key=lambda node: (node in benched, node))
    vacant = [place for place in range(job["nodes"]) if place not in holders]
    holders.update(zip(vacant, spares))
    sound = [node for node in spares[len(vacant) :] if node not in benched]
    holders.update(zip([place for place, node in holders.items() if node in benched], sound))
    attempt, places = last["attempt"] + 1, sorted(holders)
    return {
        "attempt": attempt,
        "term": order["term"],
        "members": [holders[place] for place in places],
        "places": places,
        "port": 0,
        "store_port": 0,
        "failover": attempt < job["restarts"] and len(ready) > job["min_nodes"],
    }


def describe_changes(job: Job, last: Lineup, lineup: Lineup, at_fault: int | None) -> list[str]:
    before = dict(zip(last["places"], last["members"]))
    lines = []
    for place, node in zip(lineup["places"], lineup["members"]):
        name, other = job["peers"][node]["name"], before.get(place)
        if other is None:
            lines.append(f"{name} joins, so the job grows again.")
        elif other != node:
            why = ", which is at fault" * (other == at_fault)
            lines.append(f"{name} takes the place of {job['peers'][other]['name']}{why}.")
    return lines


def _is_early(order: Order, failure: Failure) -> bool:
    saved = bool(order["snapshots"]) and order["snapshots"][0]["id"] != order["resumed_from"]
    return failure["seconds"] < EARLY and not saved


def _blames_node(failure: Failure) -> bool:
    culprit = failure["culprit"]
    said = "\n".join([culprit["message"], culprit["tail"][-2000:], *culprit["evidence"]])
    return bool(_NODE_AT_FAULT.search(said))
