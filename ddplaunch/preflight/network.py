"""Which paths between nodes to try, and which network to use given how they turned out."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from ipaddress import IPv4Network, IPv6Network, ip_address, ip_network
from typing import NamedTuple

from ddplaunch.node.facts.interfaces import Address
from ddplaunch.node.facts.probe import OK, SMALL, Presence, is_loopback
from ddplaunch.remote.transport import Login
from ddplaunch.spec.resolved import Node

ALL_PAIRS_UP_TO = 16
ALL_SSH_PAIRS_UP_TO = 8  # sshd drops, then bans, a crowd of callers that never log in.
MAX_CANDIDATES = 24
USUAL_PORT = 29500
GLOO, NCCL = "GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"
_BRIDGES = ("docker", "br-", "veth", "virbr", "cni", "flannel", "cali", "lxc", "lxd", "podman")


@dataclass(frozen=True)
class Route:
    address: str
    interface: str
    env: dict[str, str]


class Dial(NamedTuple):
    source: int  # Positions in the spec.
    target: int
    host: str
    port: int
    ssh: bool = False


Outcomes = Mapping[Dial, str]


@dataclass(frozen=True)
class Host:
    node: Node
    presence: Presence
    login: Login | None = None

    @cached_property
    def stack(self) -> object:
        """Equal where one loopback is shared. Cloned machines differ only by their addresses."""
        return self.presence["namespace"], *(own["ip"] for own in self.presence["addresses"])

    @cached_property
    def outward(self) -> list[Address]:
        """A link-local address counts only if the spec points to it, as for a direct cable."""
        pointed = self.wishes.get("interface", []) + self.wishes.get("address", [])
        return [
            own
            for own in self.presence["addresses"]
            if not own["loopback"]
            and not own["ip"].startswith("fe80:")
            and (own["interface"] in pointed or not own["ip"].startswith("169.254."))
        ]

    @cached_property
    def allowed(self) -> list[Address]:
        """The addresses that the spec leaves to choose from. A check reports a wish that fails."""
        left = self.outward
        for names in self.wishes.values():
            left = [own for own in left if own["interface"] in names] or left
        return left

    @cached_property
    def wishes(self) -> dict[str, list[str]]:
        """The interfaces that each setting selects, the weightiest setting first."""
        node, addresses = self.node, self.presence["addresses"]
        up = list(dict.fromkeys(own["interface"] for own in addresses))
        wishes = {}
        if "/" in node.interface:
            wanted = ip_network(node.interface, strict=False)
            inside = (own for own in addresses if ip_address(own["ip"]) in wanted)
            wishes["interface"] = [own["interface"] for own in inside]
        elif node.interface != "auto":
            wishes["interface"] = [name for name in up if name == node.interface]
        for own in addresses:
            # A routed address may sit on `lo`, and then says nothing of the interface.
            if own["ip"] == node.address and own["loopback"] == is_loopback(node.address):
                wishes["address"] = [own["interface"]]
        if gloo := self.setting(GLOO):
            wishes[GLOO] = [name for name in gloo.split(",") if name in up]
        if nccl := self.setting(NCCL):
            wishes[NCCL] = [name for name in up if _nccl_selects(nccl, name)]
        return wishes

    def setting(self, name: str) -> str:
        """A variable from `env` or `pass_env`, as the job will see it."""
        return self.presence["given"].get(name, "")

    def ahead_of(self, address: Address) -> list[Address]:
        """gloo takes an interface's first address, and NCCL its first of the chosen family."""
        same = [a for a in self.presence["addresses"] if a["interface"] == address["interface"]]
        return same[: same.index(address)]


@dataclass(frozen=True)
class Network:
    hosts: tuple[Host, ...]
    tunnelled: bool = False
    port: int | None = None  # The rendezvous port, where it is fixed.

    @cached_property
    def on_loopback(self) -> bool:
        return self.tunnelled or len({host.stack for host in self.hosts}) == 1

    @cached_property
    def pairs(self) -> list[tuple[int, int]]:
        """On a large cluster each node dials the head, its neighbours and the node opposite."""
        count = len(self.hosts)
        return sorted({*_ring(count, ALL_PAIRS_UP_TO), *((n, 0) for n in range(1, count))})

    @cached_property
    def ssh_pairs(self) -> list[tuple[int, int]]:
        return sorted(_ring(len(self.hosts), ALL_SSH_PAIRS_UP_TO))

    @cached_property
    def candidates(self) -> list[list[Address]]:
        """Each node's addresses, best first."""
        return [
            sorted(host.allowed, key=lambda own: self._rank(host, own))[:MAX_CANDIDATES]
            for host in self.hosts
        ]

    def is_ambiguous(self, ip: str) -> bool:
        return len(self._owners.get(ip, ())) > 1

    def direct_dials(self) -> Iterator[list[Dial]]:
        """Each list holds the ways to one end, best first."""
        if self.on_loopback:
            return
        for source, target in self.pairs:
            yield self._ways(source, target, self.hosts[target].presence["port"])
        if self.port and not self.hosts[0].presence["port_error"]:
            yield from self.head_dials(self.port)
        for target, host in enumerate(self.hosts):
            if host.node.address != "auto":
                # The head's own workers dial its address too, which not every NAT allows.
                for source in self._diallers[target] + [0] * (target == 0):
                    yield [Dial(source, target, host.node.address, host.presence["port"])]

    def head_dials(self, port: int) -> Iterator[list[Dial]]:
        return (self._ways(source, 0, port) for source in self._diallers[0])

    def ssh_dials(self) -> Iterator[list[Dial]]:
        for source, target in self.ssh_pairs:
            ends = self._ssh_ends(source, target)
            yield [Dial(source, target, host, port, ssh=True) for host, port in ends]

    def choose(self, outcomes: Outcomes) -> list[Address | None]:
        """The best network that connects all nodes, or else the one that comes nearest."""
        costs = [
            [(self._faults(target, own, outcomes), self._rank(host, own), own) for own in options]
            for target, (host, options) in enumerate(zip(self.hosts, self.candidates, strict=True))
        ]
        for options in costs:
            options.sort(key=lambda option: option[:2])
        # One subnet if it is as good as any other choice, and otherwise one address family.
        scopes = [subnet(own) for own in self.candidates[0]]
        scopes += [ip_network("0.0.0.0/0"), ip_network("::/0")]
        choices = []
        for scope in scopes:
            inside = ([o for o in options if ip_address(o[2]["ip"]) in scope] for options in costs)
            best = [options[0] for options in inside if options]
            if len(best) == len(self.hosts):
                cost = sum(option[0] for option in best), max(option[1] for option in best)
                choices.append((cost, [option[2] for option in best]))
        if choices:
            return list(min(choices, key=lambda choice: choice[0])[1])
        return [options[0][2] if options else None for options in costs]

    def routes(self, chosen: Sequence[Address | None]) -> list[Route]:
        return [self._route(host, own) for host, own in zip(self.hosts, chosen, strict=True)]

    def tunnels(self, outcomes: Outcomes) -> dict[tuple[int, int], tuple[str, int]]:
        """Where each node finds each other's sshd. An untried pair uses what worked for others."""
        working: dict[tuple[int, int], tuple[str, int]] = {}
        for dial, outcome in outcomes.items():
            if dial.ssh and outcome == OK:
                working.setdefault((dial.source, dial.target), (dial.host, dial.port))
        usual = {
            target: end
            for (source, target), end in working.items()
            if self.hosts[source].stack != self.hosts[target].stack
        }
        tried = set(self.ssh_pairs)
        return working | {
            (source, target): end
            for target, end in usual.items()
            for source in range(len(self.hosts))
            if source != target and (source, target) not in tried
        }

    @cached_property
    def _diallers(self) -> dict[int, list[int]]:
        diallers = defaultdict(list)
        for source, target in self.pairs:
            diallers[target].append(source)
        return diallers

    @cached_property
    def _owners(self) -> dict[str, set[object]]:
        owners = defaultdict(set)
        for host in self.hosts:
            for own in host.outward:
                owners[own["ip"]].add(host.stack)
        return owners

    @cached_property
    def _subnets(self) -> dict[object, tuple[int, int]]:
        """The speed of each subnet's slowest member, and how many members it has."""
        speeds = defaultdict(list)
        for host in self.hosts:
            for own in host.outward:
                speeds[subnet(own)].append(own["speed"])
        return {key: (min(members), len(members)) for key, members in speeds.items()}

    def _rank(self, host: Host, address: Address) -> tuple[int, ...]:
        ip = ip_address(address["ip"])
        speed, members = self._subnets[subnet(address)]
        return (
            bool(host.ahead_of(address)),
            self.is_ambiguous(address["ip"]) or address["interface"].startswith(_BRIDGES),
            ip.is_global,
            address["tunnel"],
            -speed,
            -members,
            bool(host.login and host.login.hostname == address["ip"]),  # The management network.
            ip.version,
        )

    def _ways(self, source: int, target: int, port: int) -> list[Dial]:
        return [Dial(source, target, own["ip"], port) for own in self.candidates[target]]

    def _faults(self, target: int, address: Address, outcomes: Outcomes) -> int:
        port = self.hosts[target].presence["port"]
        dials = (Dial(source, target, address["ip"], port) for source in self._diallers[target])
        return sum({OK: 0, SMALL: 1}.get(outcomes.get(dial, ""), 2) for dial in dials)

    def _ssh_ends(self, source: int, target: int) -> list[tuple[str, int]]:
        """A banner does not say whose sshd it is, so an address that two nodes hold is left out."""
        host = self.hosts[target]
        login, inner = host.login, host.presence["ssh_port"]
        if inner and host.stack == self.hosts[source].stack:
            return [("127.0.0.1", inner)]
        ends = [(login.hostname, login.port)] if login else []
        if host.node.address != "auto":
            ends.append((host.node.address, login.port if login else 22))
        ends += [(own["ip"], inner or 22) for own in self.candidates[target][:4]]
        return [
            (name, port)
            for name, port in dict.fromkeys(ends)
            if not self.is_ambiguous(name) and not is_loopback(name)
        ]

    def _route(self, host: Host, address: Address | None) -> Route:
        if self.on_loopback or not address:
            ip, interface, advertised = "127.0.0.1", "lo", "127.0.0.1"
        else:
            ip, interface = address["ip"], address["interface"]
            advertised = ip if host.node.address == "auto" else host.node.address
        # NCCL reads a name as a prefix: eth1 would bring eth10 with it.
        names = {own["interface"] for own in host.presence["addresses"]} - {interface}
        exact = "=" * any(name.startswith(interface) for name in names)
        family = "AF_INET6" if ":" in ip else "AF_INET"
        env = {NCCL: exact + interface, GLOO: interface, "NCCL_SOCKET_FAMILY": family}
        return Route(advertised, interface, env)


def subnet(address: Address) -> IPv4Network | IPv6Network:
    return ip_network((address["ip"], address["prefix"]), strict=False)


def _ring(count: int, all_up_to: int) -> set[tuple[int, int]]:
    steps = range(1, count) if count <= all_up_to else (1, -1, count // 2, -(count // 2))
    return {(source, (source + step) % count) for source in range(count) for step in steps}


def _nccl_selects(setting: str, interface: str) -> bool:
    names = setting.removeprefix("^")
    if names.startswith("="):
        listed = interface in names[1:].split(",")
    else:
        listed = interface.startswith(tuple(filter(None, names.split(","))))
    return listed != setting.startswith("^")
