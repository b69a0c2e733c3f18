"""Every node can reach every other, on the ports and addresses that the ranks will use."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from ipaddress import ip_address

from ddplaunch.errors import Problem
from ddplaunch.node.facts import probe
from ddplaunch.node.facts.probe import OK, SMALL_ONLY
from ddplaunch.preflight.checks.evidence import Evidence, Findings, Probed, origin
from ddplaunch.preflight.network import GLOO, NCCL, USUAL_PORT, Dial, Host

_REASONS = {
    probe.NO_ANSWER: "no answer",
    probe.REFUSED: "refused",
    probe.NO_ROUTE: "no route",
    probe.WRONG_HOST: "another machine answered",
    probe.UNKNOWN_NAME: "the name does not lead there",
}
_LOWER_MTU = "Lower the nodes' MTU to what the network carries: `ip link set NAME mtu 1400`."
_WHY_ALL_PORTS = "Ranks connect to each other on random ports."


def interface(probed: Probed) -> Findings:
    network = probed.network
    for host, chosen in zip(network.hosts, probed.chosen, strict=True):
        faults = list(_bad_selections(host, network.on_loopback))
        for what in faults:
            yield Problem(host.node.name, what, f"Leave it out, or choose from: {_listing(host)}.")
        if network.tunnelled and len({one.network_id for one in network.hosts}) > 1 and not faults:
            yield from _bypasses_tunnels(host)
        if faults or network.on_loopback:
            continue
        if not chosen:
            what = "It has no address but loopback and link-local ones."
            yield Problem(host.node.name, what, "Bring up its network, or set `network: ssh`.")
            continue
        for key, names in host.selections.items():
            if key in (GLOO, NCCL) and names[0] != chosen["interface"]:
                yield Problem(
                    host.node.name,
                    f"{origin(host.node, key)} selects another interface than "
                    f"{chosen['interface']}, the one that was tried and chosen.",
                    "Leave it out, unless you know that it connects the nodes.",
                    warning=True,
                )


def address_family(evidence: Evidence) -> Findings:
    probed = evidence.probed
    if probed.network.on_loopback:
        return
    chosen = [pair for pair in zip(probed.network.hosts, probed.chosen, strict=True) if pair[1]]
    if _mixed_families(probed):
        for host, address in chosen:
            yield Problem(
                host.node.name,
                f"It would use IPv{6 if address and ':' in address['ip'] else 4}, and the nodes "
                "have no address family in common.",
                "Give them all IPv4 or all IPv6, or set `network: ssh`.",
            )
        return
    on_gpus = all(one.share.gpus for one in evidence.nodes)
    for host, address in chosen:
        if address and (ahead := host.listed_before(address)):
            nccl_too = any((":" in other["ip"]) == (":" in address["ip"]) for other in ahead)
            yield Problem(
                host.node.name,
                f"The nodes connect only by {address['ip']}, but gloo{' and NCCL' * nccl_too} "
                f"would take {ahead[0]['ip']}, the first address of {address['interface']}.",
                "Give the address an interface or a label of its own, or set `network: ssh`.",
                warning=on_gpus and not nccl_too,
            )


def blocked(probed: Probed) -> Findings:
    if probed.network.tunnelled:
        yield from _ssh_blocked(probed)
    elif not _mixed_families(probed):
        yield from _direct_blocked(probed)
        yield from _address_blocked(probed)


def mtu(probed: Probed) -> Findings:
    hosts = probed.network.hosts
    for dial in _chosen_dials(probed):
        if probed.outcomes[dial] == SMALL_ONLY:
            yield Problem(
                hosts[dial.source].node.name,
                f"Small packets from {hosts[dial.target].node.name} at {dial.host} arrive and "
                "large ones are lost, so the first all-reduce would hang.",
                _LOWER_MTU,
            )


def mtu_passed_over(probed: Probed) -> Findings:
    lossy = {(dial.target, dial.host) for dial, end in probed.outcomes.items() if end == SMALL_ONLY}
    for target, (host, chosen) in enumerate(zip(probed.network.hosts, probed.chosen, strict=True)):
        ranked = probed.network.candidates[target]
        for own in ranked[: ranked.index(chosen)] if chosen else ():
            if chosen and (target, own["ip"]) in lossy:
                what = f"Large packets are lost on {own['interface']}, the better network, so the "
                what += f"job will use {chosen['interface']}."
                yield Problem(host.node.name, what, _LOWER_MTU, warning=True)


def _bad_selections(host: Host, on_loopback: bool) -> Iterator[str]:
    external = {own["interface"] for own in host.external}
    for key, names in host.selections.items():
        if key in (GLOO, NCCL):
            label, value = origin(host.node, key), host.setting(key)
            written = host.node.env.get(key, f"${key}")
        else:
            label, value = f"`{key}`", getattr(host.node, key)
            written = value
        absent = [name for name in value.split(",") if name not in names]
        if key == GLOO and value[0] in "^=":
            yield f"{label} is `{written}`, which is NCCL's syntax: gloo takes only exact names."
        elif not names or (key == GLOO and absent):
            if absent[0] in host.facts["interfaces"]:
                yield f"{label} is `{written}`, and that interface is down or has no address."
            else:
                yield f"{label} is `{written}`, and the node has no such interface."
        elif not on_loopback and not external.intersection(names):
            yield f"{label} is `{written}`, which no other node can reach."


def _bypasses_tunnels(host: Host) -> Findings:
    for key in (GLOO, NCCL):
        if host.selections.get(key, ["lo"]) != ["lo"]:
            what = f"{origin(host.node, key)} would lead the ranks past the SSH tunnels."
            yield Problem(host.node.name, what, "Leave it out: `network: ssh` works over lo.")


def _listing(host: Host) -> str:
    """Names only, so that nodes with the same interfaces fold into one message."""
    return ", ".join(dict.fromkeys(own["interface"] for own in host.external)) or "lo"


def _mixed_families(probed: Probed) -> bool:
    return len({ip_address(own["ip"]).version for own in probed.chosen if own}) > 1


def _chosen_dials(probed: Probed) -> Iterator[Dial]:
    network = probed.network
    for source, target in () if network.on_loopback else network.pairs:
        if (address := probed.chosen[target]) and probed.chosen[source]:
            yield Dial(source, target, address["ip"], network.hosts[target].facts["port"])


def _direct_blocked(probed: Probed) -> Findings:
    network = probed.network
    paths = list(_chosen_dials(probed))
    failed = [dial for dial in paths if probed.outcomes[dial] not in (OK, SMALL_ONLY)]
    if not failed:
        return
    working = {dial[:2] for dial in set(paths) - set(failed)}
    tried, lost = (Counter(dial.source for dial in dials) for dials in (paths, failed))
    ssh_works = not any(_without_ssh(probed))
    usual = network.port or USUAL_PORT
    usual_works = {d[:3] for d, end in probed.outcomes.items() if d.port == usual and end == OK}
    if ssh_works:
        fix = f"{_WHY_ALL_PORTS} Allow all TCP between the nodes, or set `network: ssh`."
    else:
        fix = f"{_WHY_ALL_PORTS} Put the nodes on one private network, and allow all TCP on it."
    by_source = defaultdict(list)
    for dial in failed:
        by_source[dial.source].append(dial)
    for source, dials in by_source.items():
        # One line for a node that reaches no other, so that a blocked cluster folds into one.
        isolated = lost[source] == tried[source] > 2
        for dial in dials[:1] if isolated else dials:
            reason = _REASONS[probed.outcomes[dial]]
            if network.is_ambiguous(dial.host):
                reason = "several nodes have that address, so they share no network"
            whom = f"{network.hosts[dial.target].node.name} at {dial.host}"
            what = (
                f"Cannot reach {'any other node' if isolated else whom} on a random port: {reason}."
            )
            if (dial.target, source) in working:
                what += " The other direction works."
            if ssh_works:
                what += f" SSH works{f', and so does port {usual}' * (dial[:3] in usual_works)}."
            else:
                what += f" Port {usual} is open." * (dial[:3] in usual_works)
                what += " SSH ports are unreachable between nodes too."
            yield Problem(network.hosts[source].node.name, what, fix)


def _address_blocked(probed: Probed) -> Findings:
    hosts, paths = probed.network.hosts, set(_chosen_dials(probed))
    for dial, outcome in probed.outcomes.items():
        target = hosts[dial.target]
        given = (dial.host, dial.port) == (target.node.address, target.facts["port"])
        if given and outcome not in (OK, SMALL_ONLY) and dial not in paths:
            yield Problem(
                hosts[dial.source].node.name,
                f"Cannot reach {target.node.name} at its `address`, {dial.host}, on a random "
                f"port: {_REASONS[outcome]}.",
                "Correct `address`, or leave it out to have one found.",
            )


def _without_ssh(probed: Probed) -> Iterator[tuple[Host, Host]]:
    network = probed.network
    tunnels = network.tunnels(probed.outcomes)
    for pair in network.ssh_pairs:
        source, target = network.hosts[pair[0]], network.hosts[pair[1]]
        if pair not in tunnels and source.network_id != target.network_id:
            yield source, target


def _ssh_blocked(probed: Probed) -> Findings:
    for source, target in _without_ssh(probed):
        login = target.login
        where = f" at {login.hostname}:{login.port}, nor at its own addresses" if login else ""
        yield Problem(
            source.node.name,
            f"Cannot reach the SSH port of {target.node.name}{where}.",
            "`network: ssh` needs each node to reach the others' SSH ports: open them.",
        )
