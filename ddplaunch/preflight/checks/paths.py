"""Every node can reach every other, on the ports and addresses that the ranks will use."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from ipaddress import ip_address

from ddplaunch.errors import Problem
from ddplaunch.node.facts import probe
from ddplaunch.node.facts.probe import OK, SMALL
from ddplaunch.preflight.checks.evidence import Evidence, Findings, Trial, origin
from ddplaunch.preflight.network import GLOO, NCCL, USUAL_PORT, Dial, Host

_REASONS = {
    probe.SILENT: "no answer",
    probe.REFUSED: "refused",
    probe.NO_ROUTE: "no route",
    probe.STRANGER: "another machine answered",
    probe.UNKNOWN_NAME: "the name does not lead there",
}
_LOWER_MTU = "Lower the nodes' MTU to what the network carries: `ip link set NAME mtu 1400`."
_WHY = "Ranks connect to each other on random ports."


def interface(trial: Trial) -> Findings:
    network = trial.network
    for host, chosen in zip(network.hosts, trial.chosen, strict=True):
        faults = list(_bad_wishes(host, network.on_loopback))
        for what in faults:
            yield Problem(host.node.name, what, f"Leave it out, or choose from: {_listing(host)}.")
        if network.tunnelled and len({one.stack for one in network.hosts}) > 1 and not faults:
            yield from _past_the_tunnels(host)
        if faults or network.on_loopback:
            continue
        if not chosen:
            what = "It has no address but loopback and link-local ones."
            yield Problem(host.node.name, what, "Bring up its network, or set `network: ssh`.")
            continue
        for key, names in host.wishes.items():
            if key in (GLOO, NCCL) and names[0] != chosen["interface"]:
                yield Problem(
                    host.node.name,
                    f"{origin(host.node, key)} selects another interface than "
                    f"{chosen['interface']}, the one that was tried and chosen.",
                    "Leave it out, unless you know that it connects the nodes.",
                    warning=True,
                )


def address_family(evidence: Evidence) -> Findings:
    trial = evidence.trial
    if trial.network.on_loopback:
        return
    chosen = [pair for pair in zip(trial.network.hosts, trial.chosen, strict=True) if pair[1]]
    if _mixed_families(trial):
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
        if address and (ahead := host.ahead_of(address)):
            nccl_too = any((":" in other["ip"]) == (":" in address["ip"]) for other in ahead)
            yield Problem(
                host.node.name,
                f"The nodes connect only by {address['ip']}, but gloo{' and NCCL' * nccl_too} "
                f"would take {ahead[0]['ip']}, the first address of {address['interface']}.",
                "Give the address an interface or a label of its own, or set `network: ssh`.",
                warning=on_gpus and not nccl_too,
            )


def blocked(trial: Trial) -> Findings:
    if trial.network.tunnelled:
        yield from _ssh_blocked(trial)
    elif not _mixed_families(trial):
        yield from _direct_blocked(trial)
        yield from _address_blocked(trial)


def mtu(trial: Trial) -> Findings:
    hosts = trial.network.hosts
    for dial in _paths(trial):
        if trial.outcomes[dial] == SMALL:
            yield Problem(
                hosts[dial.source].node.name,
                f"Small packets from {hosts[dial.target].node.name} at {dial.host} arrive and "
                "large ones are lost, so the first all-reduce would hang.",
                _LOWER_MTU,
            )


def mtu_passed_over(trial: Trial) -> Findings:
    lossy = {(dial.target, dial.host) for dial, end in trial.outcomes.items() if end == SMALL}
    for target, (host, chosen) in enumerate(zip(trial.network.hosts, trial.chosen, strict=True)):
        ranked = trial.network.candidates[target]
        for own in ranked[: ranked.index(chosen)] if chosen else ():
            if chosen and (target, own["ip"]) in lossy:
                what = f"Large packets are lost on {own['interface']}, the better network, so the "
                what += f"job will use {chosen['interface']}."
                yield Problem(host.node.name, what, _LOWER_MTU, warning=True)


def _bad_wishes(host: Host, on_loopback: bool) -> Iterator[str]:
    outward = {own["interface"] for own in host.outward}
    for key, names in host.wishes.items():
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
            if absent[0] in host.presence["interfaces"]:
                yield f"{label} is `{written}`, and that interface is down or has no address."
            else:
                yield f"{label} is `{written}`, and the node has no such interface."
        elif not on_loopback and not outward.intersection(names):
            yield f"{label} is `{written}`, which no other node can reach."


def _past_the_tunnels(host: Host) -> Findings:
    for key in (GLOO, NCCL):
        if host.wishes.get(key, ["lo"]) != ["lo"]:
            what = f"{origin(host.node, key)} would lead the ranks past the SSH tunnels."
            yield Problem(host.node.name, what, "Leave it out: `network: ssh` works over lo.")


def _listing(host: Host) -> str:
    """Without the addresses, so that nodes with the same interfaces are shown once."""
    return ", ".join(dict.fromkeys(own["interface"] for own in host.outward)) or "lo"


def _mixed_families(trial: Trial) -> bool:
    return len({ip_address(own["ip"]).version for own in trial.chosen if own}) > 1


def _paths(trial: Trial) -> Iterator[Dial]:
    """The dials to the chosen addresses."""
    network = trial.network
    for source, target in () if network.on_loopback else network.pairs:
        if (address := trial.chosen[target]) and trial.chosen[source]:
            yield Dial(source, target, address["ip"], network.hosts[target].presence["port"])


def _direct_blocked(trial: Trial) -> Findings:
    network = trial.network
    paths = list(_paths(trial))
    failed = [dial for dial in paths if trial.outcomes[dial] not in (OK, SMALL)]
    if not failed:
        return
    working = {dial[:2] for dial in set(paths) - set(failed)}
    tried, lost = (Counter(dial.source for dial in dials) for dials in (paths, failed))
    ssh_works = not any(_without_ssh(trial))
    usual = network.port or USUAL_PORT
    usual_works = {d[:3] for d, end in trial.outcomes.items() if d.port == usual and end == OK}
    if ssh_works:
        fix = f"{_WHY} Allow all TCP between the nodes, or set `network: ssh`."
    else:
        fix = f"{_WHY} Put the nodes on one private network, and allow all TCP on it."
    by_source = defaultdict(list)
    for dial in failed:
        by_source[dial.source].append(dial)
    for source, dials in by_source.items():
        # One line for a node that reaches nobody, so that a blocked cluster folds into one.
        nobody = lost[source] == tried[source] > 2
        for dial in dials[:1] if nobody else dials:
            reason = _REASONS[trial.outcomes[dial]]
            if network.is_ambiguous(dial.host):
                reason = "several nodes have that address, so they share no network"
            whom = f"{network.hosts[dial.target].node.name} at {dial.host}"
            what = (
                f"Cannot reach {'any other node' if nobody else whom} on a random port: {reason}."
            )
            if (dial.target, source) in working:
                what += " The other direction works."
            if ssh_works:
                what += f" SSH works{f', and so does port {usual}' * (dial[:3] in usual_works)}."
            else:
                what += f" Port {usual} is open." * (dial[:3] in usual_works)
                what += " SSH ports are unreachable between nodes too."
            yield Problem(network.hosts[source].node.name, what, fix)


def _address_blocked(trial: Trial) -> Findings:
    hosts, paths = trial.network.hosts, set(_paths(trial))
    for dial, outcome in trial.outcomes.items():
        target = hosts[dial.target]
        given = (dial.host, dial.port) == (target.node.address, target.presence["port"])
        if given and outcome not in (OK, SMALL) and dial not in paths:
            yield Problem(
                hosts[dial.source].node.name,
                f"Cannot reach {target.node.name} at its `address`, {dial.host}, on a random "
                f"port: {_REASONS[outcome]}.",
                "Correct `address`, or leave it out to have one found.",
            )


def _without_ssh(trial: Trial) -> Iterator[tuple[Host, Host]]:
    network = trial.network
    tunnels = network.tunnels(trial.outcomes)
    for pair in network.ssh_pairs:
        source, target = network.hosts[pair[0]], network.hosts[pair[1]]
        if pair not in tunnels and source.stack != target.stack:
            yield source, target


def _ssh_blocked(trial: Trial) -> Findings:
    for source, target in _without_ssh(trial):
        login = target.login
        where = f" at {login.hostname}:{login.port}, nor at its own addresses" if login else ""
        yield Problem(
            source.node.name,
            f"Cannot reach the SSH port of {target.node.name}{where}.",
            "`network: ssh` needs each node to reach the others' SSH ports: open them.",
        )
