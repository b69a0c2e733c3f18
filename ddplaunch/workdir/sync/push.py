"""A sync from top to bottom: lock and survey, compare, refuse or deliver.

Code and data each take this way, one after the other.
"""

from __future__ import annotations

import json
import os
import shlex
import time
import zlib
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, partial

from ddplaunch.errors import ClusterError, Problem, SpecError
from ddplaunch.events import Listener, Notice, Step
from ddplaunch.node.files.signatures import size_of
from ddplaunch.node.files.sync import survey
from ddplaunch.node.files.sync.install import DAYS_KEPT, Receipt
from ddplaunch.node.files.sync.protection import LARGE, Reason
from ddplaunch.node.files.sync.workdir import DATA_STATE, STATE
from ddplaunch.node.state import locks
from ddplaunch.remote.agent import Agent
from ddplaunch.remote.cluster import each
from ddplaunch.spec.names import fold
from ddplaunch.spec.resolved import Sync
from ddplaunch.units import size
from ddplaunch.workdir.listing import some
from ddplaunch.workdir.sync.archive import Archive
from ddplaunch.workdir.sync.changes import Changes, biggest_parts, compare, union
from ddplaunch.workdir.sync.delivery import Delivery
from ddplaunch.workdir.sync.room import refuse_if_full, resume
from ddplaunch.workdir.sync.scan import Scan, Tree

LARGE_UPLOAD = 100 * 10**6
LOCK_TIMEOUT = 60.0
_WHY_KEPT: dict[Reason, str] = {
    "edited": "it was edited on the node",
    "not synced": "it was there before any sync",
    "ignored": "it is ignored or excluded",
    "large": f"it is {size(LARGE)} or more",
    "other source": "it seems to have come from another folder than this one",
    "data": "`data` is never removed",
}
_STEPS = {"sync": "syncing", "data": "sending data"}


@dataclass(frozen=True)
class Synced:
    node: str
    files: int = 0  # Written, links included.
    bytes: int = 0
    removed: int = 0
    shares: str | None = None  # The node that got the one copy in their common workdir.
    removed_paths: tuple[str, ...] = ()
    kept: dict[str, Reason] = field(default_factory=dict)  # No longer synced, but left in place.


@dataclass(frozen=True)
class SyncReport:
    nodes: tuple[Synced, ...]
    uploaded: int  # Bytes that left the launcher, after compression.
    data: tuple[Synced, ...] = ()  # As `nodes`, which is about the code.


def push(
    sync: Sync | Scan,
    agents: Sequence[Agent],
    listener: Listener,
    *,
    overwrite: bool = False,
    confirm: Callable[[str], bool] | None = None,
) -> SyncReport:
    """Make every workdir match the folder. After an error, close the agents: they hold locks."""
    scan = sync if isinstance(sync, Scan) else Scan(sync)
    with _locked(scan, agents, listener) as surveys:
        tree, changes = _plan(scan, surveys, listener, overwrite, confirm, replaced=())
        if scan.data:
            each(lambda agent: refuse_if_full(scan, tree, agent, changes[agent]), changes)
            resumed = each(lambda agent: resume(scan, tree, agent, changes[agent]), changes)
            changes = dict(zip(changes, resumed, strict=True))
            _announce_data(tree, union(resumed), listener)
        pack = cache(partial(Archive, scan, tree, overwrite))
        delivery = Delivery(changes, pack, partial(resume, scan, tree), listener, _STEPS[scan.key])
        try:
            delivery.run()
        finally:  # One node's failure does not undo what happened on the others.
            _tell(scan, dict(delivery.receipts), listener)
    nodes = (_synced(a.node.name, surveys[a]["owner"], delivery.receipts.get(a)) for a in agents)
    return SyncReport(tuple(nodes), sum(delivery.uploads))


def rehearse(
    scan: Scan,
    agents: Sequence[Agent],
    listener: Listener,
    *,
    overwrite: bool = False,
    confirm: Callable[[str], bool] | None = None,
    replaced: Collection[str] = (),
) -> tuple[Tree, Changes]:
    """Raise what `push` would, once the runs in `replaced` have stopped, but change no file.

    A later `push` of the same `scan` does not ask about the upload's size again.
    """
    with _locked(scan, agents, listener) as surveys:
        tree, changes = _plan(scan, surveys, listener, overwrite, confirm, replaced)
        each(lambda agent: refuse_if_full(scan, tree, agent, changes[agent]), changes)
    return tree, union(changes.values())


def _plan(
    scan: Scan,
    surveys: dict[Agent, survey.Survey],
    listener: Listener,
    overwrite: bool,
    confirm: Callable[[str], bool] | None,
    replaced: Collection[str],
) -> tuple[Tree, dict[Agent, Changes]]:
    """What each workdir needs. Everything that can be refused beforehand is refused here."""
    announce = partial(_announce_if_large, scan, listener, confirm)
    owners = [agent for agent in surveys if surveys[agent]["owner"] == agent.node.name]
    owners = [agent for agent in owners if not _holds_the_originals(agent, scan)]

    def show_reading(done: int, total: int) -> None:
        for agent in surveys if scan.data else ():
            listener(Step(agent.node.name, "reading data", done, total))

    tree = scan.tree(announce, show_reading) if owners else scan.previous
    compared = each(lambda agent: _compare(agent, surveys[agent], scan, tree), owners)
    changes = {a: c for a, c in zip(owners, compared, strict=True) if c}
    touched = each(lambda agent: _check(agent, changes[agent], scan, tree, overwrite), changes)
    changing = {agent.node.name for agent, yes in zip(changes, touched, strict=True) if yes}
    # A job may be running on any of the nodes that share a workdir, so all of them are asked.
    sharers = [agent for agent in surveys if surveys[agent]["owner"] in changing]
    each(lambda agent: _refuse_if_in_use(scan, agent, replaced), sharers)
    announce({path: size_of(tree.signatures[path]) for path in union(changes.values()).put})
    return tree, changes


@contextmanager
def _locked(
    scan: Scan, agents: Sequence[Agent], listener: Listener
) -> Iterator[dict[Agent, survey.Survey]]:
    """Holds all workdirs or none, so that two syncs never wait for each other."""
    for agent in agents:
        listener(Step(agent.node.name, "comparing data" if scan.data else "syncing"))
    deadline, waiting = time.monotonic() + LOCK_TIMEOUT, False
    token = os.urandom(8).hex()
    while True:
        begun = each(lambda agent: agent.call(survey.begin, token, list(scan.data)), agents)
        surveys = dict(zip(agents, begun, strict=True))
        if not (busy := [agent.node.name for agent in agents if surveys[agent]["busy"]]):
            break
        each(lambda agent: agent.call(survey.end, token), agents)
        if time.monotonic() > deadline:
            what = f"Another sync has held the workdir for {LOCK_TIMEOUT:.0f} s."
            raise ClusterError(*(Problem(node, what, "Retry when it has ended.") for node in busy))
        if not waiting:
            listener(Notice(f"Waiting for another sync to finish on {busy[0]}."))
        waiting = True
        time.sleep(0.05 + os.urandom(1)[0] / 512)
    yield surveys
    each(lambda agent: agent.call(survey.end, token), agents)


def _holds_the_originals(agent: Agent, scan: Scan) -> bool:
    """As a `local` node does whose workdir is the project."""
    node, real = agent.node, os.path.realpath
    same = (real(f"{node.workdir}/{target}") == real(path) for target, path in scan.data.items())
    return bool(scan.data) and node.local and not node.enter and all(same)


def _compare(agent: Agent, state: survey.Survey, scan: Scan, tree: Tree) -> Changes | None:
    """None if the workdir is up to date."""
    same_source = state["source"] == scan.source
    if state["version"] == tree.version and same_source and not state["drift"]:
        return None
    inside = os.path.relpath(state["root"], scan.source)
    if agent.node.local and inside in tree.signatures:
        what = f"The workdir {inside} lies inside the folder that is copied to it."
        fix = "Use another `workdir`." if scan.data else "List it under `sync.exclude`."
        raise ClusterError(Problem(agent.node.name, what, fix))
    known = {version.version: version.signatures for version in (tree, scan.previous)}
    recorded = known.get(state["version"]) or agent.call(survey.recorded)
    seen = dict(state["drift"])
    if not state["empty"] and (new := sorted(tree.signatures.keys() - recorded.keys())):
        call = agent.begin(survey.look)
        agent.send({}, zlib.compress(json.dumps(new).encode()))
        seen.update(call.result())
    return compare(tree.signatures, scan.folder.is_ignored, recorded, seen, same_source)


def _check(agent: Agent, changes: Changes, scan: Scan, tree: Tree, overwrite: bool) -> bool:
    """Refuse to replace what may be the only copy. Returns whether any file would change."""
    forecast = survey.Forecast(removes=False, protected=[], in_the_way=[])
    if changes.remove or changes.doubtful:
        replacing = {path: tree.signatures[path] for path in changes.doubtful}
        deleted, ignored = sorted(changes.remove), sorted(scan.folder.forced)
        forecast = agent.call(survey.forecast, scan.source, deleted, ignored, replacing)
    conflicts: dict[str, Collection[str]] = {
        "Edited on the node, and different from yours": changes.edited,
        "Large or ignored by git, and yours is not just a newer version": forecast["protected"],
        "In a folder on the node where you have a file or a link": forecast["in_the_way"],
    }
    found = [_conflict(agent.node.name, what, paths) for what, paths in conflicts.items() if paths]
    if found and not overwrite:
        raise ClusterError(*found)
    return bool(changes.put) if scan.data else changes.writes or forecast["removes"]


def _conflict(node: str, what: str, paths: Collection[str]) -> Problem:
    first = min(paths)
    pull = shlex.join(["ddplaunch", "pull", f"./{first}" if first[0] in "-~" else first])
    fix = f"Fetch the node's, as with `{pull}`, or replace it with `--overwrite`."
    return Problem(node, f"{what}: {some(paths)}.", fix)


def _refuse_if_in_use(scan: Scan, agent: Agent, replaced: Collection[str]) -> None:
    for holder in agent.call(survey.runs):
        if holder["user"] or holder["run"] not in replaced:
            part = "its data" if scan.data else "its code"
            what = f"{locks.who(holder)} is using this workdir, and the sync would change {part}."
            raise ClusterError(
                Problem(
                    agent.node.name, what, f"{locks.how_to_free(holder)}, or use another `workdir`."
                )
            )


def _announce_data(tree: Tree, changes: Changes, listener: Listener) -> None:
    if total := sum(size_of(tree.signatures[path]) for path in changes.put):
        arrived = sum(offset for _, offset in changes.offsets)
        earlier = f" {size(arrived)} more arrived before an interruption." if arrived else ""
        listener(Notice(f"Uploading {size(total - arrived)} of data.{earlier}"))


def _announce_if_large(
    scan: Scan, listener: Listener, confirm: Callable[[str], bool] | None, sizes: dict[str, int]
) -> None:
    """Called before new files are read and again before they are sent, but asks only once."""
    total = sum(sizes.values())
    if scan.data or total - scan.announced <= LARGE_UPLOAD:
        return
    parts = ", ".join(f"{name} ({size(amount)})" for name, amount in biggest_parts(sizes))
    what = f"`sync` is about to upload up to {size(total)}, most of all {parts}."
    fix = "List what the nodes do not need in .gitignore or `sync.exclude`, and data in `data`."
    if not confirm:
        listener(Problem("", what, fix, warning=True))
    elif not confirm(what):
        raise SpecError(Problem("", "Nothing was uploaded.", fix))
    scan.announced = total


def _tell(scan: Scan, receipts: dict[Agent, Receipt], listener: Listener) -> None:
    """Say what was removed, kept and overwritten."""
    removals: defaultdict[str, list[str]] = defaultdict(list)
    for agent, receipt in receipts.items():
        node = agent.node.name
        for reason, why in _WHY_KEPT.items():
            if kept := [path for path, its in receipt["kept"].items() if its == reason]:
                what = f"No longer synced, but kept since {why}: {some(kept)}."
                listener(Problem(node, what, "Remove what you do not need there.", warning=True))
        if receipt["removed"]:
            removals[some(receipt["removed"], 20)].append(node)
        if receipt["overwritten"]:
            listener(Notice(f"{node}: what was overwritten is in {receipt['overwritten']}."))
    for paths, nodes in removals.items():
        where = f"in {DATA_STATE if scan.data else STATE}/removed/ for {DAYS_KEPT} days"
        listener(Notice(f"{fold(nodes)}: removed {paths} ({where})."))


def _synced(node: str, owner: str, receipt: Receipt | None) -> Synced:
    if not receipt:
        return Synced(node, shares=None if owner == node else owner)
    removed, kept = tuple(sorted(receipt["removed"])), receipt["kept"]
    return Synced(node, receipt["files"], receipt["bytes"], len(removed), None, removed, kept)
