"""Which paths between nodes to try, and which network to use given how they turned out."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from ipaddress import IPv4Network, IPv6Network, ip_address, ip_network
from itertools import starmap
from typing import NamedTuple

from ddplaunch.node.facts.interfaces import Address
from ddplaunch.node.facts.probe import OK, SMALL_ONLY, NetworkFacts, is_loopback
from ddplaunch.remote.transport import Login
from ddplaunch.spec.resolved import Node

ALL_PAIRS_UP_TO = 16
ALL_SSH_PAIRS_UP_TO = 8  # sshd drops, then bans, a crowd of callers that never log in.
MAX_CANDIDATES = 24
USUAL_PORT = 29500
GLOO, NCCL = "GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"
_BRIDGES = ("docker", "br-", "veth", "virbr", "cni", "flannel", "cali", "lxc", "lxd", "podman")
_OVERLAYS = ("tailscale", "zt", "wg", "tun", "tap", "nebula", "ham")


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
    facts: NetworkFacts
    login: Login | None = None

    @cached_property
    def network_id(self) -> object:
        """Equal for nodes that share a loopback. Clones of a running VM differ only by address."""
        return self.facts["namespace"], *(own["ip"] for own in self.facts["addresses"])

    @cached_property
    def external(self) -> list[Address]:
        """What other nodes might reach. Link-local counts only if the spec names it."""
        named = self.selections.get("interface", []) + self.selections.get("address", [])
        return [
            own
            for own in self.facts["addresses"]
            if not own["loopback"]
            and not own["ip"].startswith("fe80:")
            and (own["interface"] in named or not own["ip"].startswith("169.254."))
        ]

    @cached_property
    def allowed(self) -> list[Address]:
        """What the spec leaves to choose from. A check reports a setting that leaves nothing."""
        left = self.external
        for names in self.selections.values():
            left = [own for own in left if own["interface"] in names] or left
        return left

    @cached_property
    def selections(self) -> dict[str, list[str]]:
        """The interfaces that each setting selects, in order of precedence."""
        node, addresses = self.node, self.facts["addresses"]
        up = list(dict.fromkeys(own["interface"] for own in addresses))
        selections = {}
        if "/" in node.interface:
            wanted = ip_network(node.interface, strict=False)
            inside = (own for own in addresses if ip_address(own["ip"]) in wanted)
            selections["interface"] = [own["interface"] for own in inside]
        elif node.interface != "auto":
            selections["interface"] = [name for name in up if name == node.interface]
        for own in addresses:
            # A routed address may sit on `lo`, and then says nothing of the interface.
            if own["ip"] == node.address and own["loopback"] == is_loopback(node.address):
                selections["address"] = [own["interface"]]
        if gloo := self.setting(GLOO):
            selections[GLOO] = [name for name in gloo.split(",") if name in up]
        if nccl := self.setting(NCCL):
            selections[NCCL] = [name for name in up if _nccl_selects(nccl, name)]
        return selections

    @cached_property
    def presets(self) -> dict[str, list[str]]:
        """The interfaces that the node's own variables select. Unlike the spec's, they may lose."""
        up = list(dict.fromkeys(own["interface"] for own in self.facts["addresses"]))
        values = {name: preset["value"] for name, preset in self.facts["presets"].items()}
        nccl, gloo = values.get(NCCL), values.get(GLOO, "").split(",")
        return {
            NCCL: [name for name in up if nccl and _nccl_selects(nccl, name)],
            GLOO: gloo if set(gloo) <= set(up) else [],
        }

    def setting(self, name: str) -> str:
        """A variable from `env` or `pass_env`, as the job will see it."""
        return self.facts["user_variables"].get(name, "")

    def listed_before(self, address: Address) -> list[Address]:
        """On the same interface. gloo takes the first of all, and NCCL the first of a family."""
        same = [a for a in self.facts["addresses"] if a["interface"] == address["interface"]]
        return same[: same.index(address)]


@dataclass(frozen=True)
class Network:
    hosts: tuple[Host, ...]
    tunnelled: bool = False
    port: int | None = None  # The rendezvous port, where it is fixed.

    @cached_property
    def on_loopback(self) -> bool:
        return self.tunnelled or len({host.network_id for host in self.hosts}) == 1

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

    def cards(self, target: int) -> list[Address]:
        """The candidates that are the first address of a real interface."""
        return [
            own
            for own in self.candidates[target]
            if not (
                self.hosts[target].listed_before(own) or self._is_bridge(own) or is_overlay(own)
            )
        ]

    def dials_at(self, target: int, address: Address) -> list[Dial]:
        port = self.hosts[target].facts["port"]
        return [Dial(source, target, address["ip"], port) for source in self._callers[target]]

    def direct_dials(self) -> Iterator[list[Dial]]:
        """Each list holds the dials from one node to one port of another, best address first."""
        if self.on_loopback:
            return
        for source, target in self.pairs:
            yield self._dials_to(source, target, self.hosts[target].facts["port"])
        if self.port and not self.hosts[0].facts["port_error"]:
            yield from self.head_dials(self.port)
        for target, host in enumerate(self.hosts):
            if host.node.address != "auto":
                # The head's own workers dial its address too, which not every NAT allows.
                for source in self._callers[target] + [0] * (target == 0):
                    yield [Dial(source, target, host.node.address, host.facts["port"])]

    def head_dials(self, port: int) -> Iterator[list[Dial]]:
        return (self._dials_to(source, 0, port) for source in self._callers[0])

    def ssh_dials(self) -> Iterator[list[Dial]]:
        for source, target in self.ssh_pairs:
            ends = self._ssh_addresses(source, target)
            yield [Dial(source, target, host, port, ssh=True) for host, port in ends]

    def choose(self, outcomes: Outcomes) -> list[Address | None]:
        """The best network that connects all nodes, or else the one that comes nearest."""

        def cost(target: int, own: Address) -> tuple[int, tuple[int, ...]]:
            return self._failures(target, own, outcomes), self._rank(self.hosts[target], own)

        ranked = [sorted(own, key=partial(cost, n)) for n, own in enumerate(self.candidates)]
        # One subnet if it is as good as any other choice, and otherwise one address family.
        scopes = [subnet(own) for own in self.candidates[0]]
        scopes += [ip_network("0.0.0.0/0"), ip_network("::/0")]
        choices = []
        for scope in scopes:
            inside = ([own for own in each if ip_address(own["ip"]) in scope] for each in ranked)
            best = [each[0] for each in inside if each]
            if len(best) == len(self.hosts):
                failures, ranks = zip(*starmap(cost, enumerate(best)), strict=True)
                choices.append(((sum(failures), max(ranks)), best))
        if choices:
            return list(min(choices, key=lambda choice: choice[0])[1])
        return [each[0] if each else None for each in ranked]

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
            if self.hosts[source].network_id != self.hosts[target].network_id
        }
        tried = set(self.ssh_pairs)
        return working | {
            (source, target): end
            for target, end in usual.items()
            for source in range(len(self.hosts))
            if source != target and (source, target) not in tried
        }

    @cached_property
    def _callers(self) -> dict[int, list[int]]:
        callers = defaultdict(list)
        for source, target in self.pairs:
            callers[target].append(source)
        return callers

    @cached_property
    def _owners(self) -> dict[str, set[object]]:
        owners = defaultdict(set)
        for host in self.hosts:
            for own in host.external:
                owners[own["ip"]].add(host.network_id)
        return owners

    @cached_property
    def _subnets(self) -> dict[object, tuple[int, int]]:
        """The speed of each subnet's slowest member, and how many members it has."""
        speeds = defaultdict(list)
        for host in self.hosts:
            for own in host.external:
                speeds[subnet(own)].append(own["speed"])
        return {key: (min(members), len(members)) for key, members in speeds.items()}

    def _rank(self, host: Host, address: Address) -> tuple[int, ...]:
        """Lower is better."""
        ip = ip_address(address["ip"])
        preset = host.presets[NCCL] or host.presets[GLOO]
        speed, members = self._subnets[subnet(address)]
        return (
            bool(host.listed_before(address)),
            self._is_bridge(address),
            bool(preset) and address["interface"] not in preset,
            ip.is_global,
            is_overlay(address),
            -speed,
            -members,
            bool(host.login and host.login.hostname == address["ip"]),  # The management network.
            ip.version,
        )

    def _is_bridge(self, address: Address) -> bool:
        return self.is_ambiguous(address["ip"]) or address["interface"].startswith(_BRIDGES)

    def _dials_to(self, source: int, target: int, port: int) -> list[Dial]:
        return [Dial(source, target, own["ip"], port) for own in self.candidates[target]]

    def _failures(self, target: int, address: Address, outcomes: Outcomes) -> int:
        dials = self.dials_at(target, address)
        return sum({OK: 0, SMALL_ONLY: 1}.get(outcomes.get(dial, ""), 2) for dial in dials)

    def _ssh_addresses(self, source: int, target: int) -> list[tuple[str, int]]:
        """A banner does not say whose sshd it is, so an address that two nodes hold is left out."""
        host = self.hosts[target]
        login, inner = host.login, host.facts["ssh_port"]
        if inner and host.network_id == self.hosts[source].network_id:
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
        names = {own["interface"] for own in host.facts["addresses"]} - {interface}
        exact = "=" * any(name.startswith(interface) for name in names)
        family = "AF_INET6" if ":" in ip else "AF_INET"
        env = {NCCL: exact + interface, GLOO: interface, "NCCL_SOCKET_FAMILY": family}
        return Route(advertised, interface, env)


def is_overlay(address: Address) -> bool:
    """A VPN. Some pose as Ethernet cards, and the speed that any of them reports is made up."""
    return address["tunnel"] or address["interface"].startswith(_OVERLAYS)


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
