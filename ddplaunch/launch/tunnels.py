"""`network: ssh`: whether it can work here, and starting the relays before the job."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import permutations

from ddplaunch.errors import ClusterError, Problem, problems_in
from ddplaunch.events import Listener, Notice, Step
from ddplaunch.node.relay import calls
from ddplaunch.node.relay.ports import LOOPBACK, Holding
from ddplaunch.preflight.survey import Survey
from ddplaunch.remote.agent import Agent
from ddplaunch.remote.cluster import attempt_each, each
from ddplaunch.run.identity import node_key
from ddplaunch.spec.resolved import Node, Spec

MAX_NODES = 16  # Each logs in to every other, and they all share one range of ports.
# A tunnel outlasts the supervisors' lease, so that a dead node is reported as lost.
BEYOND_NODE_TIMEOUT = 5.0


def needed(spec: Spec, found: Survey) -> bool:
    pairs = permutations(spec.machines, 2)
    return spec.network == "ssh" and not all(_same_machine(found, *pair) for pair in pairs)


def obstacles(spec: Spec, found: Survey) -> Iterator[Problem]:
    machines = spec.machines
    if len(machines) > MAX_NODES:
        what = f"`network: ssh` joins at most {MAX_NODES} nodes and spares, not {len(machines)}."
        yield Problem("", what, "Use fewer, or put them on one private network.")
    for index, node in enumerate(machines):
        if node.local:
            what = (
                "With `network: ssh` the other nodes log in to this one, and `local` has no login."
            )
            yield Problem(node.name, what, "List it by its SSH address.")
        elif node.enter:
            what = "`network: ssh` cannot reach into the container that `enter` leads to."
            yield Problem(node.name, what, "Run an sshd in the container, and list that instead.")
        elif node.image:
            what = "`network: ssh` cannot reach into the container of an `image`."
            yield Problem(node.name, what, "Remove one of the two keys.")
        elif twin := next((m for m in machines[:index] if _same_machine(found, node, m)), None):
            what = f"It is the same machine as {twin.name}, and `network: ssh` takes each once."
            yield Problem(node.name, what, "Merge the two entries.")


def inspect(spec: Spec, agents: Sequence[Agent], found: Survey, prepared: bool) -> list[Problem]:
    """Changes nothing. Before `setup` has run, what it could still fix is only a warning."""
    if not needed(spec, found):
        return []
    if problems := list(obstacles(spec, found)):
        return problems
    results = attempt_each(lambda agent: agent.call(calls.inspect), agents)
    refusals = problems_in(results)
    return [Problem(p.where, p.what, p.fix, warning=not prepared) for p in refusals]


def open_all(
    spec: Spec, run: str, agents: Sequence[Agent], found: Survey, listener: Listener
) -> None:
    """A relay lasts as long as its agent, or as the supervisor that this agent then starts."""
    names = [node.name for node in spec.machines]
    if closed := [pair for pair in permutations(names, 2) if pair not in found.tunnels]:
        fix = "`network: ssh` needs each node to reach the others' SSH ports: open them."
        raise ClusterError(*(Problem(a, f"Cannot reach {b}'s SSH port.", fix) for a, b in closed))
    # A key for each node, so that where homes are shared, each finds its own line.
    keys = [_new_key() for _ in agents]

    def start(index: int) -> Holding:
        listener(Step(names[index], "opening tunnels"))
        return agents[index].call(
            calls.start,
            node_key(spec, spec.machines[index]),
            run,
            {
                "index": index,
                "names": names,
                "public_key": keys[index][0],
                "rendezvous": None if spec.rendezvous.port == "auto" else spec.rendezvous.port,
                "patience": spec.longest_silence + BEYOND_NODE_TIMEOUT,
            },
        )

    def destination(source: int, target: int) -> dict[str, object] | None:
        login = agents[target].login
        if source == target or not login:
            return None
        host, port = found.tunnels[names[source], names[target]]
        identity = {"user": login.user, "host_key": login.host_key, "private_key": keys[target][1]}
        return {"host": host, "port": port, **identity}

    def connect(source: int) -> None:
        destinations = [destination(source, target) for target in everyone]
        agents[source].call(calls.ask, "connect", holdings, destinations)

    everyone = range(len(agents))
    holdings = each(start, everyone)
    each(connect, everyone)
    rates: list[float] = each(lambda agent: agent.call(calls.ask, "measure"), agents)
    slowest = rates.index(min(rates))
    path = f"from {names[slowest]} to {names[(slowest + 1) % len(names)]}"
    rate = f"{rates[slowest] / 1e6:,.{1 if rates[slowest] < 1e7 else 0}f} MB/s"
    listener(Notice(f"The nodes talk through SSH. The slowest tunnel measured is {rate}, {path}."))


def _same_machine(found: Survey, one: Node, other: Node) -> bool:
    host, _ = found.tunnels.get((one.name, other.name), ("", 0))
    return (one.local and other.local) or host == LOOPBACK


def _new_key() -> tuple[str, str]:
    """The public and the private half, as OpenSSH writes them."""
    from cryptography.hazmat.primitives import serialization as forms
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

    key = Ed25519PrivateKey.generate()
    public = key.public_key().public_bytes(forms.Encoding.OpenSSH, forms.PublicFormat.OpenSSH)
    private = key.private_bytes(
        forms.Encoding.PEM, forms.PrivateFormat.OpenSSH, forms.NoEncryption()
    )
    return public.decode(), private.decode()
