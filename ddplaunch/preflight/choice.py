"""The network variables that each node's job gets, and one line that says what was chosen."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace

from ddplaunch.preflight.checks import adapters, infiniband, sockets
from ddplaunch.preflight.checks.evidence import Evidence
from ddplaunch.preflight.network import NCCL, Route, is_overlay
from ddplaunch.units import link_speed


@dataclass(frozen=True)
class Choice:
    routes: tuple[Route, ...]
    rdma: bool  # Whether NCCL is expected to use it.
    summary: str


def choose(evidence: Evidence, skip: Collection[str] = ()) -> Choice:
    probed, transport = evidence.probed, infiniband.choose(evidence, skip)
    over_tcp = sockets.over_tcp(evidence, transport)
    interfaces = sockets.variables(evidence, over_tcp)
    routes = tuple(
        replace(route, env=one.not_set_by_user(env | transport.variables_for(one)))
        for route, one, env in zip(
            probed.network.routes(probed.chosen), evidence.nodes, interfaces, strict=True
        )
    )
    parts = _gpus(evidence), _interfaces(evidence, routes), _way(evidence, transport, over_tcp)
    return Choice(routes, bool(transport.link), f"Using {'; '.join(parts)}.")


def _gpus(evidence: Evidence) -> str:
    members = evidence.nodes[: len(evidence.spec.nodes)]
    names = Counter(gpu["name"] for one in members for gpu in one.share.gpus)
    none = "GPUs that could not be listed" if evidence.uses_gpus else "no GPU"
    return " and ".join(f"{count} × {name}" for name, count in names.items()) or none


def _interfaces(evidence: Evidence, routes: tuple[Route, ...]) -> str:
    if evidence.probed.network.on_loopback:
        return "loopback"
    names = (
        route.env.get(NCCL, route.interface).removeprefix("=")
        for route in routes[: len(evidence.spec.nodes)]
    )
    speed = min(0 if not own or is_overlay(own) else own["speed"] for own in evidence.probed.chosen)
    return f"{_few(names)} at {link_speed(speed) if speed else 'an unknown speed'}"


def _way(evidence: Evidence, transport: infiniband.Transport, over_tcp: bool) -> str:
    network = evidence.probed.network
    if len({host.network_id for host in network.hosts}) == 1:
        return "one machine"
    if network.tunnelled:
        return "TCP through SSH"
    if not transport.link:
        return "TCP" if over_tcp or not evidence.uses_gpus else "NCCL's plug-in, or else TCP"
    speed = min(adapters.speed(adapters.active(one, transport.link)) for one in evidence.nodes)
    name = infiniband.title(transport.link) + f" at {link_speed(speed)} a node" * bool(speed)
    # The one doubt that leaves the fabric on is a library that we did not find.
    library = "libnccl-net" if transport.link == adapters.EFA else "libibverbs"
    found = all(library in one.facts["rdma"]["libraries"] for one in evidence.nodes)
    return name if found else f"{name}, if NCCL finds {library}"


def _few(names: Iterable[str]) -> str:
    different = list(dict.fromkeys(names))
    return " or ".join(different[:3]) + " and others" * (len(different) > 3)
