"""What has arrived of an interrupted upload, and whether the rest will fit."""

from __future__ import annotations

from dataclasses import replace

from ddplaunch.errors import ClusterError, Problem
from ddplaunch.node.files.signatures import lineage, size_of
from ddplaunch.node.files.sync import room
from ddplaunch.node.files.sync.staging import staged_name
from ddplaunch.remote.agent import Agent
from ddplaunch.units import size
from ddplaunch.workdir.sync.changes import Changes
from ddplaunch.workdir.sync.scan import Scan, Tree

_DISK_BLOCK = 4096


def resume(scan: Scan, tree: Tree, agent: Agent, changes: Changes) -> Changes:
    if not (scan.data and changes.put and (arrived := agent.call(room.arrived))):
        return changes
    offsets = ((p, arrived.get(staged_name(p, tree.signatures[p]), 0)) for p in changes.put)
    usable = ((p, at) for p, at in offsets if 0 < at <= size_of(tree.signatures[p]))
    return replace(changes, offsets=frozenset(usable))


def refuse_if_full(scan: Scan, tree: Tree, agent: Agent, changes: Changes) -> None:
    needs: dict[str, tuple[int, int]] = {}
    for path in changes.put:
        root = next((part for part in lineage(path) if part in scan.data), "")
        amount, count = needs.get(root, (0, 0))
        length = size_of(tree.signatures[path])
        needs[root] = amount + length + -length % _DISK_BLOCK, count + 1
    if needs and (short := agent.call(room.shortage, needs)):
        needed, free = short["needed"], short["free"]
        if short["unit"] == "bytes":
            what = f"needs {size(needed)} in {short['folder']}, and {size(free)} is free"
        else:
            what = f"needs {needed:,} inodes in {short['folder']}, and {free:,} are free"
        fix = "Make room there"
        if scan.data:
            fix += ", or make the data's folder there a link to a larger disk"
        raise ClusterError(Problem(agent.node.name, f"`{scan.key}` {what}.", f"{fix}."))
