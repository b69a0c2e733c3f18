"""Which interfaces NCCL and gloo are given, and what was replaced or passed over on the way."""

from __future__ import annotations

from ipaddress import ip_address

from ddplaunch.node.facts.interfaces import Address
from ddplaunch.node.facts.probe import NO_ANSWER, OK, SMALL_ONLY
from ddplaunch.preflight.checks import adapters, infiniband
from ddplaunch.preflight.checks.evidence import Evidence, Findings, Probed
from ddplaunch.preflight.network import GLOO, NCCL, Dial, is_overlay
from ddplaunch.units import link_speed


def variables(evidence: Evidence, over_tcp: bool) -> list[dict[str, str]]:
    """For each node. A variable whose presets all work is left out."""
    probed, network = evidence.probed, evidence.probed.network
    working = _working_presets(probed)
    found = []
    for n, route in enumerate(network.routes(probed.chosen)):
        env = dict(route.env)
        if over_tcp and len(cards := _working_cards(probed, n)) > 1:
            env[NCCL] = "=" + ",".join(own["interface"] for own in cards)
        kept = [name for name in working if name in evidence.nodes[n].presets]
        found.append({name: value for name, value in env.items() if name not in kept})
    return found


def over_tcp(evidence: Evidence, transport: infiniband.Transport) -> bool:
    """Whether NCCL's data goes through the interfaces, and not only its first handshake."""
    by_plugin = all(map(adapters.has_plugin, evidence.nodes))
    return evidence.uses_gpus and not transport.link and (not by_plugin or bool(transport.reason))


def _working_cards(probed: Probed, n: int) -> list[Address]:
    return [own for own in _equal_cards(probed, n) if _is_reached(probed, n, own)]


def undecided(probed: Probed, uses_gpus: bool) -> list[Dial]:
    """Dials that were given up early, although their answers decide a variable."""
    wanted = (
        dial
        for n in range(len(probed.chosen))
        for own in (
            *(_equal_cards(probed, n) if uses_gpus else ()),
            *_preset_addresses(probed, n, NCCL),
            *_preset_addresses(probed, n, GLOO),
        )
        if own != probed.chosen[n]
        for dial in probed.network.dials_at(n, own)
    )
    return [d for d in dict.fromkeys(wanted) if probed.outcomes.get(d) in (NO_ANSWER, SMALL_ONLY)]


def check(evidence: Evidence) -> Findings:
    network, transport = evidence.probed.network, infiniband.choose(evidence)
    tcp = over_tcp(evidence, transport)
    for one, host, env in zip(evidence.nodes, network.hosts, variables(evidence, tcp), strict=True):
        reason = "what it selects does not connect the nodes"
        if network.tunnelled or host.selections:
            reason = "the spec chooses the network"
        for name in env:
            if name in one.presets:
                yield from one.conflict(name, env[name], reason)
    if not network.on_loopback and (tcp or not evidence.uses_gpus):
        yield from _passed_over(evidence)


def _passed_over(evidence: Evidence) -> Findings:
    probed = evidence.probed
    faster = [_faster(probed, n) for n in range(len(evidence.nodes))]
    if not all(faster):  # A network that leaves a node out is no path.
        return
    working = _working_presets(probed)
    for one, chosen, own in zip(evidence.nodes, probed.chosen, faster, strict=True):
        assert chosen and own
        if ip_address(own["ip"]).is_global:
            why = "its address is public, and the ranks' traffic is not encrypted"
        elif name := next((name for name in working if name in one.presets), None):
            why = f"of {one.label(name)}"
        else:
            why = "not all nodes reach each other on it"
        speed = f" ({link_speed(own['speed'])})" if own["speed"] else ""
        yield one.warning(
            f"The job will use {chosen['interface']} and not the faster {own['interface']}{speed}, "
            f"because {why}.",
            f"To try it, set `interface: {own['interface']}`. To stay without this line, set "
            f"`interface: {chosen['interface']}`.",
        )


def _faster(probed: Probed, n: int) -> Address | None:
    network, chosen = probed.network, probed.chosen[n]
    if not chosen:
        return None

    def is_faster(own: Address) -> bool:
        ends = {probed.outcomes.get(dial) for dial in network.dials_at(n, own)}
        if is_overlay(chosen):  # Under an overlay, a private address is usually someone's home.
            may_work = ip_address(own["ip"]).is_global and ends <= {OK, NO_ANSWER}
            return may_work or ends == {OK}
        # The `mtu` check names a network that loses large packets.
        return SMALL_ONLY not in ends and 0 < chosen["speed"] < own["speed"]

    others = (own for own in network.cards(n) if own["interface"] != chosen["interface"])
    return max(filter(is_faster, others), key=lambda own: own["speed"], default=None)


def _equal_cards(probed: Probed, n: int) -> list[Address]:
    def traits(own: Address) -> tuple[object, ...]:
        ip = ip_address(own["ip"])
        return own["speed"], ip.version, ip.is_global

    chosen, cards = probed.chosen[n], probed.network.cards(n)
    if probed.network.on_loopback or not chosen or not chosen["speed"] or chosen not in cards:
        return []
    return [own for own in cards if traits(own) == traits(chosen)]


def _preset_addresses(probed: Probed, n: int, name: str) -> list[Address]:
    """The one address that the library would take on each interface that the preset selects."""
    host, chosen = probed.network.hosts[n], probed.chosen[n]
    ipv6 = bool(chosen and ":" in chosen["ip"] and not probed.network.on_loopback)
    first: dict[str, Address] = {}
    for own in host.facts["addresses"]:
        if own["interface"] in host.presets[name] and (name == GLOO or (":" in own["ip"]) == ipv6):
            first.setdefault(own["interface"], own)
    return list(first.values()) if all((":" in a["ip"]) == ipv6 for a in first.values()) else []


def _working_presets(probed: Probed) -> list[str]:
    """One that fails on a node is replaced on all, so that they stay on one network."""
    hosts = list(enumerate(probed.network.hosts))
    return [
        name
        for name in (NCCL, GLOO)
        if all(_preset_works(probed, n, name) for n, host in hosts if name in host.facts["presets"])
    ]


def _preset_works(probed: Probed, n: int, name: str) -> bool:
    network, addresses = probed.network, _preset_addresses(probed, n, name)
    if network.tunnelled:
        return False
    if network.on_loopback:
        return bool(addresses) and not network.hosts[n].selections
    return bool(addresses) and all(_is_reached(probed, n, own) for own in addresses)


def _is_reached(probed: Probed, n: int, own: Address) -> bool:
    return all(probed.outcomes.get(dial) == OK for dial in probed.network.dials_at(n, own))
