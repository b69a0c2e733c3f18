"""`--nodes` and `--exclude`."""

from __future__ import annotations

from dataclasses import replace

from ddplaunch.errors import Problem, SpecError
from ddplaunch.spec import ranges
from ddplaunch.spec.invalid import reported_at, shown
from ddplaunch.spec.names import fold
from ddplaunch.spec.resolved import Spec


def select(spec: Spec, nodes: str | None, exclude: str | None) -> Spec:
    """The spec on some of its machines, in its own order. A spare that `nodes` names takes part."""
    dropped = set() if exclude is None else _named(spec, exclude, "--exclude")
    if nodes is None:
        chosen, spares = spec.nodes, tuple(n for n in spec.spares if n.name not in dropped)
    else:
        wanted = _named(spec, nodes, "--nodes")
        chosen, spares = tuple(n for n in spec.machines if n.name in wanted), ()
    chosen = tuple(node for node in chosen if node.name not in dropped)
    if not chosen:
        fix = f"Keep at least one of {fold(node.name for node in spec.nodes)}."
        raise SpecError(Problem("--exclude" if dropped else "--nodes", "No node is left.", fix))
    min_nodes = spec.min_nodes and min(spec.min_nodes, len(chosen))
    return replace(spec, nodes=chosen, spares=spares, min_nodes=min_nodes)


def _named(spec: Spec, text: str, option: str) -> set[str]:
    with reported_at(option, "The list"):
        asked = ranges.expand(text)
    known = {label for node in spec.machines for label in (node.name, node.host)}
    if unknown := [name for name in asked if name not in known]:
        fix = f"Choose from {fold(node.name for node in spec.machines)}."
        raise SpecError(Problem(option, f"The spec has no node {shown(fold(unknown))}.", fix))
    wanted = set(asked)
    return {node.name for node in spec.machines if {node.name, node.host} & wanted}
