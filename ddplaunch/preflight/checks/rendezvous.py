"""The rendezvous can work, on the port and with the backend that the spec names."""

from __future__ import annotations

from ddplaunch.errors import Problem
from ddplaunch.node.facts.probe import OK, SMALL_ONLY
from ddplaunch.preflight.checks.evidence import Evidence, Findings, Probed
from ddplaunch.preflight.checks.software import release
from ddplaunch.preflight.network import Dial

# c10d drops a node whose last heartbeat looks 15 s old, and a node beats every 5 s.
MAX_SKEW = 9.0
_USE_ANY_PORT = "Leave out `rendezvous.port`, and a free one is picked."
_USE_STATIC = "Leave out `rendezvous.backend`: the default, static, works here."


def port(probed: Probed) -> Findings:
    number, hosts = probed.network.port, probed.network.hosts
    if not number:
        return
    head = hosts[0]
    ssh_ports = {host.facts["ssh_port"] for host in hosts}
    ssh_ports |= {host.login.port for host in hosts if host.login}
    if number in ssh_ports:
        yield Problem(
            head.node.name,
            f"The rendezvous port, {number}, is an SSH port. `ssh_port` is where you log in; "
            "the rendezvous port is another, which torchrun opens for the ranks to meet.",
            _USE_ANY_PORT,
        )
    elif error := head.facts["port_error"]:
        why = "is privileged: only root may open it" if error == "EACCES" else "is taken"
        yield Problem(head.node.name, f"The rendezvous port, {number}, {why}.", _USE_ANY_PORT)
    else:
        yield from port_blocked(probed)


def port_blocked(probed: Probed) -> Findings:
    network, address = probed.network, probed.chosen[0]
    if not network.port or not address:
        return
    head = network.hosts[0]
    for source, host in enumerate(network.hosts):
        fixed, random = (
            probed.outcomes.get(Dial(source, 0, address["ip"], number))
            for number in (network.port, head.facts["port"])
        )
        if random == OK and fixed not in (OK, SMALL_ONLY, None):
            yield Problem(
                host.node.name,
                f"Cannot reach {head.node.name} at {address['ip']} on the rendezvous port, "
                f"{network.port}, though a random port works.",
                _USE_ANY_PORT,
            )


def c10d(evidence: Evidence) -> Findings:
    if evidence.spec.rendezvous.backend != "c10d":
        return
    named: dict[str, tuple[str, object]] = {}
    network_ids = {host.node.name: host.network_id for host in evidence.probed.network.hosts}
    for one in evidence.with_final_software:
        version, hostname = release(one), one.facts["hostname"]
        name, network_id = named.setdefault(hostname, (one.node.name, network_ids[one.node.name]))
        if version == (1, 8):
            yield one.problem(f"torch {one.facts['torch']} has no c10d rendezvous.", _USE_STATIC)
        elif version and version < (2, 0) and network_id != network_ids[one.node.name]:
            yield one.problem(
                f"Its hostname, {hostname}, is also {name}'s. Before torch 2, c10d tells nodes "
                "apart by hostname and process id alone.",
                _USE_STATIC,
            )


def clock(evidence: Evidence) -> Findings:
    if evidence.spec.rendezvous.backend != "c10d":
        return
    slowest = min(evidence.nodes, key=lambda one: one.clock[1])
    for one in evidence.nodes:
        if (ahead := one.clock[0] - slowest.clock[1]) > MAX_SKEW:
            yield one.problem(
                f"Its clock is {ahead:.0f} s ahead of {slowest.node.name}'s, so c10d would take "
                "live nodes for dead.",
                "Set the clocks with NTP, or leave out `rendezvous.backend` to use static.",
            )
