"""`--nodes` and `--exclude`."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from ddplaunch.errors import Problem, SpecError
from ddplaunch.spec import ranges
from ddplaunch.spec.invalid import reported_at, shown
from ddplaunch.spec.names import fold
from ddplaunch.spec.resolved import Node, Spec


def select(spec: Spec, nodes: str | None, exclude: str | None) -> Spec:
    """The spec on some of its machines, in its own order. A spare that `nodes` names takes part."""
    dropped = set() if exclude is None else _named(spec, exclude, "--exclude")
    chosen = spec
    if nodes is not None:
        wanted = _named(spec, nodes, "--nodes")
        chosen = replace(spec, nodes=tuple(n for n in spec.machines if n.name in wanted), spares=())
    chosen = without(chosen, dropped)
    if not chosen.nodes:
        fix = f"Keep at least one of {fold(node.name for node in spec.nodes)}."
        raise SpecError(Problem("--exclude" if dropped else "--nodes", "No node is left.", fix))
    return chosen


def one_node(spec: Spec, name: str) -> Node:
    """By its name, its host or its node rank."""
    by_rank = {str(rank): node for rank, node in enumerate(spec.machines)}
    names = {by_rank[name].name} if name in by_rank else _named(spec, name, "--node")
    if len(names) > 1:
        raise SpecError(Problem("--node", f"That is {len(names)} nodes.", "Name one."))
    return next(node for node in spec.machines if node.name in names)


def without(spec: Spec, names: Collection[str]) -> Spec:
    """Spares take the places of the nodes that are left out, as long as there are any."""
    spares = (node for node in spec.spares if node.name not in names)
    places = [next(spares, None) if node.name in names else node for node in spec.nodes]
    nodes = tuple(filter(None, places))
    min_nodes = spec.min_nodes and min(spec.min_nodes, len(nodes))
    return replace(spec, nodes=nodes, spares=tuple(spares), min_nodes=min_nodes)


def _named(spec: Spec, text: str, option: str) -> set[str]:
    with reported_at(option, "The list"):
        asked = ranges.expand(text)
    known = {label for node in spec.machines for label in (node.name, node.host)}
    if unknown := [name for name in asked if name not in known]:
        fix = f"Choose from {fold(node.name for node in spec.machines)}."
        raise SpecError(Problem(option, f"The spec has no node {shown(fold(unknown))}.", fix))
    wanted = set(asked)
    return {node.name for node in spec.machines if {node.name, node.host} & wanted}
