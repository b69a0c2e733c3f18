"""A sync from top to bottom: lock and survey, compare, refuse or deliver."""

from __future__ import annotations

import json
import os
import time
import zlib
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial

from ddplaunch.errors import ClusterError, Problem, SpecError
from ddplaunch.events import Listener, Notice, Step
from ddplaunch.node.files.signatures import size_of
from ddplaunch.node.files.sync import survey
from ddplaunch.node.files.sync.install import Receipt
from ddplaunch.remote.agent import Agent
from ddplaunch.remote.cluster import each
from ddplaunch.spec.resolved import Sync
from ddplaunch.workdir.sync.archive import Archive
from ddplaunch.workdir.sync.changes import Changes, biggest_parts, compare, union
from ddplaunch.workdir.sync.delivery import Delivery
from ddplaunch.workdir.sync.scan import Scan, Tree

LARGE = 100 * 10**6
PATIENCE = 60.0  # For another sync to finish.


@dataclass(frozen=True)
class Synced:
    node: str
    files: int = 0  # Written, links included.
    bytes: int = 0
    removed: int = 0
    shares: str | None = None  # The node that got the one copy in their common workdir.


@dataclass(frozen=True)
class SyncReport:
    nodes: tuple[Synced, ...]
    uploaded: int  # Bytes that left the launcher, after compression.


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
    with _locked(agents, listener) as surveys:
        tree, changes = _plan(scan, surveys, listener, overwrite, confirm, replaced=())
        pack = cache(partial(Archive, scan.sync.source, tree, overwrite))
        delivery = Delivery(changes, pack, listener)
        delivery.run()
    nodes = (_synced(a, surveys[a]["owner"], delivery.receipts.get(a), listener) for a in agents)
    return SyncReport(tuple(nodes), sum(delivery.uploads))


def rehearse(
    scan: Scan,
    agents: Sequence[Agent],
    listener: Listener,
    *,
    overwrite: bool = False,
    confirm: Callable[[str], bool] | None = None,
    replaced: Collection[str] = (),
) -> None:
    """Raise what `push` would, once the runs in `replaced` have stopped, but change no file.

    A later `push` of the same `scan` does not ask about the upload's size again.
    """
    with _locked(agents, listener) as surveys:
        _plan(scan, surveys, listener, overwrite, confirm, replaced)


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
    tree = scan.tree(before_reading=announce)
    owners = [agent for agent in surveys if surveys[agent]["owner"] == agent.node.name]
    compared = each(lambda agent: _compare(agent, surveys[agent], scan, tree), owners)
    changes = {a: c for a, c in zip(owners, compared, strict=True) if c}
    _refuse_harm(changes, surveys, overwrite, replaced)
    announce({path: size_of(tree.signatures[path]) for path in union(changes.values()).put})
    return tree, changes


@contextmanager
def _locked(agents: Sequence[Agent], listener: Listener) -> Iterator[dict[Agent, survey.Survey]]:
    """Holds all workdirs or none, so that two syncs never wait for each other."""
    for agent in agents:
        listener(Step(agent.node.name, "syncing"))
    deadline, waiting = time.monotonic() + PATIENCE, False
    token = os.urandom(8).hex()
    while True:
        begun = each(lambda agent: agent.call(survey.begin, token), agents)
        surveys = dict(zip(agents, begun, strict=True))
        if not (busy := [agent.node.name for agent in agents if surveys[agent]["busy"]]):
            break
        each(lambda agent: agent.call(survey.end, token), agents)
        if time.monotonic() > deadline:
            what = f"Another sync has held the workdir for {PATIENCE:.0f} s."
            raise ClusterError(*(Problem(node, what, "Retry when it has ended.") for node in busy))
        if not waiting:
            listener(Notice(f"Waiting for another sync to finish on {busy[0]}."))
        waiting = True
        time.sleep(0.05 + os.urandom(1)[0] / 512)
    yield surveys
    each(lambda agent: agent.call(survey.end, token), agents)


def _compare(agent: Agent, state: survey.Survey, scan: Scan, tree: Tree) -> Changes | None:
    if state["version"] == tree.version and not state["drift"]:
        return None
    inside = os.path.relpath(state["root"], os.path.realpath(scan.sync.source))
    if agent.node.local and inside in tree.signatures:
        what = f"The workdir {inside} lies inside the folder that is copied to it."
        raise ClusterError(Problem(agent.node.name, what, "List it under `sync.exclude`."))
    known = {version.version: version.signatures for version in (tree, scan.previous)}
    recorded = known.get(state["version"]) or agent.call(survey.recorded)
    seen = dict(state["drift"])
    if not state["empty"] and (new := sorted(tree.signatures.keys() - recorded.keys())):
        call = agent.begin(survey.look)
        agent.send({}, zlib.compress(json.dumps(new).encode()))
        seen.update(call.result())
    return compare(tree.signatures, scan.ignored, recorded, seen)


def _refuse_harm(
    changes: dict[Agent, Changes],
    surveys: dict[Agent, survey.Survey],
    overwrite: bool,
    replaced: Collection[str],
) -> None:
    """A job may be running on any of the nodes that share a workdir, so all of them are asked."""
    disturbed = {agent.node.name for agent in changes if changes[agent].visible}

    def check(agent: Agent) -> None:
        if runs := [run for run in agent.call(survey.runs) if run not in replaced]:
            what = f"Run {runs[0]} is using this workdir, and the sync would change its code."
            fix = f"Stop it with `ddplaunch down --run {runs[0]}`, or use another `workdir`."
            raise ClusterError(Problem(agent.node.name, what, fix))
        if overwrite or not (own := changes.get(agent)):
            return
        if own.edited:
            what = f"Edited on the node, and different from yours: {_some(own.edited)}."
            fix = "Fetch the edits with `ddplaunch pull`, or replace them with `--overwrite`."
            raise ClusterError(Problem(agent.node.name, what, fix))
        if own.displaced and (
            held := agent.call(survey.left_in, sorted(own.displaced), sorted(own.remove))
        ):
            what = f"In a folder on the node where you have a file or link: {_some(held)}."
            raise ClusterError(Problem(agent.node.name, what, "Move it, or give `--overwrite`."))

    each(check, [agent for agent in surveys if surveys[agent]["owner"] in disturbed])


def _announce_if_large(
    scan: Scan, listener: Listener, confirm: Callable[[str], bool] | None, sizes: dict[str, int]
) -> None:
    """Called before new files are read, and again before files are sent. It speaks only once."""
    total = sum(sizes.values())
    if total - scan.announced <= LARGE:
        return
    parts = ", ".join(f"{name} ({size / 1e6:,.0f} MB)" for name, size in biggest_parts(sizes))
    what = f"`sync` is about to upload up to {total / 1e6:,.0f} MB, most of all {parts}."
    fix = "List what the nodes do not need in .gitignore or `sync.exclude`."
    if not confirm:
        listener(Problem("", what, fix, warning=True))
    elif not confirm(what):
        raise SpecError(Problem("", "Nothing was uploaded.", fix))
    scan.announced = total


def _synced(agent: Agent, owner: str, receipt: Receipt | None, listener: Listener) -> Synced:
    node = agent.node.name
    if not receipt:
        return Synced(node, shares=None if owner == node else owner)
    if receipt["spared"]:
        what = f"Deleted here but edited on the node, and so kept: {_some(receipt['spared'])}."
        listener(Problem(node, what, "Remove what you do not need there.", warning=True))
    if receipt["set_aside"]:
        listener(Notice(f"{node}: what was overwritten is in {receipt['set_aside']}."))
    return Synced(node, receipt["files"], receipt["bytes"], receipt["removed"])


def _some(paths: Collection[str], count: int = 5) -> str:
    more = f" and {len(paths) - count} more" if len(paths) > count else ""
    return ", ".join(sorted(paths)[:count]) + more
