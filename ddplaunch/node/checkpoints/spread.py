"""Gets a snapshot's contents to the nodes that should hold them.

Each content passes along a chain of nodes, so a node sends it once however many need it.
"""

from __future__ import annotations

from collections import defaultdict
from typing import Callable, Collection

from .manifest import Manifest, all_versions, contents, seen_from
from .peers import Peers, Trouble

COPIES = 5  # In a small cluster every node so has it, and a restart has nothing to fetch.


class Incomplete(Trouble):
    """No node that answers has some of the files."""


def for_safety(peers: Peers, nodes: Collection[int], snapshot: str, manifest: Manifest) -> None:
    """To the next nodes that have room. Raises Trouble unless each content is then on two."""
    held, room = _offer(peers, nodes, snapshot, manifest)
    chains = {}
    for content, size in contents(all_versions(manifest)).items():
        holders = _holders(held, content)
        chains[content] = chain = holders[:1]
        for node in sorted(held, key=lambda node: (node < chain[0], node)):
            if node not in holders and len(holders) < COPIES and room[node] >= size:
                room[node] -= size
                holders.append(node)
                chain.append(node)
        if len(holders) < 2:
            raise Trouble(
                "no second node has room for it"
                if held.keys() - holders
                else "no second node answers"
            )
    _pass_along(peers, manifest, chains)


def for_members(
    peers: Peers,
    nodes: Collection[int],
    snapshot: str,
    manifest: Manifest,
    places: dict[int, int],
    announce: Callable[[int], None],
) -> None:
    """`places` has each member's. Each gets all that it will see."""
    held, _ = _offer(peers, nodes, snapshot, manifest)
    if absent := places.keys() - held.keys():
        held.update(
            {node: set(peers.call(node, "offer", snapshot, manifest)[0]) for node in absent}
        )
    chains: dict[str, list[int]] = {}
    for node, place in places.items():
        for content in contents(seen_from(manifest, place).values()).keys() - held[node]:
            chains.setdefault(content, _holders(held, content)[:1]).append(node)
    sizes = contents(all_versions(manifest))
    announce(sum(sizes[content] for content in chains))
    _pass_along(peers, manifest, chains)


def _offer(
    peers: Peers, nodes: Collection[int], snapshot: str, manifest: Manifest
) -> tuple[dict[int, set[str]], dict[int, int]]:
    answers = peers.call_any(nodes, "offer", snapshot, manifest)
    held = {node: set(found) for node, (found, _) in answers.items()}
    return held, {node: room for node, (_, room) in answers.items()}


def _holders(held: dict[int, set[str]], content: str) -> list[int]:
    if holders := [node for node in held if content in held[node]]:
        return holders
    raise Incomplete("some of its files are on no node that answers")


def _pass_along(peers: Peers, manifest: Manifest, chains: dict[str, list[int]]) -> None:
    """All nodes fetch in one order, so that none waits for a node that waits for it."""
    sizes = contents(all_versions(manifest))
    sources: dict[int, dict[int, list[tuple[str, int]]]] = defaultdict(lambda: defaultdict(list))
    for content, chain in chains.items():
        for source, node in zip(chain, chain[1:]):
            sources[node][source].append((content, sizes[content]))
    peers.call_each("fetch", {node: [wanted] for node, wanted in sources.items()})
