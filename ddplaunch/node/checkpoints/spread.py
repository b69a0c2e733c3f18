"""Gets a snapshot's contents to the nodes that should hold them.

Each content passes along a chain of nodes, so a node sends it once however many need it.
"""

from __future__ import annotations

import json
from collections import defaultdict
from typing import Collection

from .manifest import Manifest, all_versions, contents, seen_from
from .peers import Peers, Trouble

COPIES = 5  # In a small cluster every node so has it, and a restart has nothing to fetch.


class Incomplete(Trouble):
    """No node that answers has some of the files."""


def for_safety(
    peers: Peers,
    nodes: Collection[int],
    snapshot: str,
    manifest: Manifest,
    leaving: Collection[int] = (),
) -> None:
    """To the next nodes that have room. Raises Trouble unless each content is then on two."""
    held, room = _offer(peers, [*nodes, *leaving], snapshot, manifest)
    staying = held.keys() - leaving
    after = {first: sorted(staying, key=lambda node: (node < first, node)) for first in held}
    chains = {}
    for content, size in contents(all_versions(manifest)).items():
        holders = _holders(held, content)
        chains[content] = chain = holders[:1]
        for node in after[chain[0]]:
            if node not in holders and len(holders) < COPIES and room[node] >= size:
                room[node] -= size
                holders.append(node)
                chain.append(node)
        if len(holders) < 2:
            raise Trouble(
                "no second node has room for it"
                if staying - {*holders}
                else "no second node answers"
            )
    pass_along(peers, manifest, chains)


def for_members(
    peers: Peers, nodes: Collection[int], snapshot: str, manifest: Manifest, places: dict[int, int]
) -> dict[str, list[int]]:
    """The chains that bring each member all that it will see at its place."""
    held, room = _offer(peers, nodes, snapshot, manifest)
    for node in places.keys() - held.keys():  # This time its error is raised.
        found, room[node] = peers.call(node, "offer", snapshot, json.dumps(manifest))
        held[node] = set(found)
    chains: dict[str, list[int]] = {}
    for node, place in places.items():
        sizes = contents(seen_from(manifest, place).values())
        lacking = [content for content in sizes if content not in held[node]]
        for content in lacking:
            chains.setdefault(content, _holders(held, content)[:1]).append(node)
        # Without these it cannot resume, so they may take the room that is kept for the next save.
        needed = sum(sizes[content] for content in lacking)
        if lacking and needed > room[node] + manifest["saved_bytes"]:
            raise Trouble(f"{peers.name(node)} has no room for {needed / 1e6:,.0f} MB of them")
    return chains


def size_of(manifest: Manifest, chains: dict[str, list[int]]) -> int:
    sizes = contents(all_versions(manifest))
    return sum(sizes[content] for content in chains)


def _offer(
    peers: Peers, nodes: Collection[int], snapshot: str, manifest: Manifest
) -> tuple[dict[int, set[str]], dict[int, int]]:
    answers = peers.call_any(nodes, "offer", snapshot, json.dumps(manifest))
    held = {node: set(found) for node, (found, _) in answers.items()}
    return held, {node: room for node, (_, room) in answers.items()}


def _holders(held: dict[int, set[str]], content: str) -> list[int]:
    if holders := [node for node in held if content in held[node]]:
        return holders
    raise Incomplete("some of its files are on no node that answers")


def pass_along(peers: Peers, manifest: Manifest, chains: dict[str, list[int]]) -> None:
    """All nodes fetch in one order, so that none waits for a node that waits for it."""
    sizes = contents(all_versions(manifest))
    sources: dict[int, dict[int, list[tuple[str, int]]]] = defaultdict(lambda: defaultdict(list))
    for content, chain in chains.items():
        for source, node in zip(chain, chain[1:]):
            sources[node][source].append((content, sizes[content]))
    with peers.relying_on({source for wanted in sources.values() for source in wanted}):
        peers.call_each("fetch", {node: [wanted] for node, wanted in sources.items()})
