"""Looks at every node and tries the paths between them, before anything is started."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace

from ddplaunch.errors import Problem
from ddplaunch.node.facts import probe
from ddplaunch.node.facts.gather import Facts, gather
from ddplaunch.preflight import checks, devices
from ddplaunch.preflight.checks import infiniband
from ddplaunch.preflight.checks.evidence import Evidence, Inspected, Trial
from ddplaunch.preflight.devices import Share
from ddplaunch.preflight.network import USUAL_PORT, Dial, Host, Network, Route
from ddplaunch.remote.agent import Agent, Call
from ddplaunch.remote.cluster import each
from ddplaunch.spec import command
from ddplaunch.spec.resolved import Spec

__all__ = ["Facts", "Route", "Survey", "survey"]

# Each outlasts the first repeat of a lost SYN, which comes after a second.
FIRST_TRY = 1.5
SECOND_TRY = 2.0


@dataclass(frozen=True)
class Survey:
    facts: tuple[Facts, ...]
    shares: tuple[Share, ...]
    routes: tuple[Route, ...]
    problems: tuple[Problem, ...]
    rdma: bool  # Whether NCCL is left free to use it.
    tunnels: dict[tuple[str, str], tuple[str, int]] = field(default_factory=dict)


def survey(
    spec: Spec, agents: Sequence[Agent], *, prepared: bool, skip: Collection[str] = ()
) -> Survey:
    """`agents` are in the order of `spec.machines`. Findings are returned, not raised."""
    port = None if spec.rendezvous.port == "auto" else spec.rendezvous.port
    gathering: dict[Agent, Call[Facts]] = {}
    facts: dict[Agent, Facts] = {}

    def meet(agent: Agent) -> Host:
        listening = agent.begin(probe.listen, port if agent is agents[0] else None)
        gathering[agent] = agent.begin(gather, list(command.target(spec.run)), prepared)
        return Host(agent.node, listening.result(), agent.login)

    def attempt(ends: Iterable[list[Dial]], timeout: float, hasty: bool) -> dict[Dial, str]:
        by_source: defaultdict[int, list[list[Dial]]] = defaultdict(list)
        for ways in filter(None, ends):
            by_source[ways[0].source].append(ways)

        def dial(source: int) -> dict[Dial, str]:
            agent, mine = agents[source], by_source[source]
            targets = [[_target(network, way) for way in ways] for ways in mine]
            dialling = agent.begin(probe.dial, targets, timeout, hasty)
            if agent not in facts:  # The dials were queued while it gathered.
                facts[agent] = gathering[agent].result()
            results = zip(mine, dialling.result(), strict=True)
            return {way: end for pair in results for way, end in zip(*pair, strict=True)}

        return {way: end for got in each(dial, range(len(agents))) for way, end in got.items()}

    network = Network(tuple(each(meet, agents)), spec.network == "ssh", port)
    ends = network.ssh_dials if network.tunnelled else network.direct_dials
    trial = Trial(network, attempt(ends(), FIRST_TRY, hasty=True))
    if checks.paths_failed(trial, skip):
        # Haste may have cut off the only way that all nodes share. If not, learn what does work.
        again = list(ends())
        if not network.tunnelled:
            again += network.ssh_dials()
            if port is None and not agents[0].call(probe.also_listen, USUAL_PORT):
                again += network.head_dials(USUAL_PORT)
        trial = Trial(network, attempt(again, SECOND_TRY, hasty=False))
    clocks = each(_finish, agents)

    found = [facts[agent] for agent in agents]
    shares = devices.assign(spec.machines, [one["gpus"] for one in found])
    given = [host.presence["given"] for host in network.hosts]
    nodes = tuple(map(Inspected, spec.machines, found, shares, given, clocks))
    evidence = Evidence(spec, nodes, trial, prepared)
    switch = infiniband.switch(evidence, skip)
    routes = network.routes(trial.chosen)
    names = [node.name for node in spec.machines]
    tunnels = network.tunnels(trial.outcomes) if network.tunnelled else {}
    return Survey(
        tuple(found),
        tuple(replace(one.share, env=one.left_to_us(one.share.env)) for one in nodes),
        tuple(
            replace(route, env=one.left_to_us(route.env | switch))
            for route, one in zip(routes, nodes, strict=True)
        ),
        checks.run(evidence, skip),
        switch.get("NCCL_IB_DISABLE") != "1",
        {(names[source], names[target]): end for (source, target), end in tunnels.items()},
    )


def _target(network: Network, dial: Dial) -> probe.Target:
    token = network.hosts[dial.target].presence["token"]
    return dial.host, dial.port, probe.SSH_BANNER if dial.ssh else token


def _finish(agent: Agent) -> tuple[float, float]:
    before = time.time()
    there = agent.call(probe.finish)
    return there - time.time(), there - before
