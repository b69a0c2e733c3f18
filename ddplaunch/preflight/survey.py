"""Looks at every node and tries the paths between them, before anything is started."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace

from ddplaunch.errors import Problem
from ddplaunch.node.facts import probe
from ddplaunch.node.facts.gather import Facts, gather, script_text
from ddplaunch.preflight import checks, choice, devices
from ddplaunch.preflight.checks import gpus, own_launcher, sockets
from ddplaunch.preflight.checks.evidence import Evidence, Inspected, Probed
from ddplaunch.preflight.checks.system import is_shared
from ddplaunch.preflight.devices import Share
from ddplaunch.preflight.network import USUAL_PORT, Dial, Host, Network, Route
from ddplaunch.remote.agent import Agent, Call
from ddplaunch.remote.cluster import each
from ddplaunch.spec import command
from ddplaunch.spec.resolved import Spec

__all__ = ["Facts", "Route", "Survey", "survey"]

# Both are over a second, which is when the kernel repeats a lost SYN.
FIRST_TIMEOUT = 1.5
SECOND_TIMEOUT = 2.0
EXTRA_TIMEOUT = 0.3  # For an address that the job can do without.


@dataclass(frozen=True)
class Survey:
    facts: tuple[Facts, ...]
    shares: tuple[Share, ...]
    routes: tuple[Route, ...]
    problems: tuple[Problem, ...]
    rdma: bool  # Whether NCCL is expected to use it.
    summary: str  # The GPUs, the interface, its speed and the transport.
    tunnels: dict[tuple[str, str], tuple[str, int]] = field(default_factory=dict)

    @property
    def shares_checkpoints(self) -> bool:
        return all(map(is_shared, zip(*(f["checkpoints"] for f in self.facts), strict=True)))


def survey(
    spec: Spec, agents: Sequence[Agent], *, prepared: bool, skip: Collection[str] = ()
) -> Survey:
    """`agents` are in the order of `spec.machines`. Findings are returned, not raised."""
    port = None if spec.rendezvous.port == "auto" else spec.rendezvous.port
    gathering: dict[Agent, Call[Facts]] = {}
    facts: dict[Agent, Facts] = {}

    def start_listening(agent: Agent) -> Host:
        listening = agent.begin(probe.listen, port if agent is agents[0] else None)
        target = list(command.target(spec.run or spec.entry))
        gathering[agent] = agent.begin(gather, target, prepared, list(spec.checkpoints or ()))
        return Host(agent.node, listening.result(), agent.login)

    def dial_all(groups: Iterable[list[Dial]], timeout: float, stop_early: bool) -> dict[Dial, str]:
        by_source: defaultdict[int, list[list[Dial]]] = defaultdict(list)
        for dials in filter(None, groups):
            by_source[dials[0].source].append(dials)

        def dial_from(source: int) -> dict[Dial, str]:
            agent, mine = agents[source], by_source[source]
            targets = [[_target(network, dial) for dial in dials] for dials in mine]
            dialling = agent.begin(probe.dial, targets, timeout, stop_early)
            if agent not in facts:  # An agent answers its calls in order.
                facts[agent] = gathering[agent].result()
            results = zip(mine, dialling.result(), strict=True)
            return {dial: outcome for pair in results for dial, outcome in zip(*pair, strict=True)}

        return dict(item for got in each(dial_from, range(len(agents))) for item in got.items())

    def read_script(agent: Agent) -> str:
        path = prepared and spec.run and own_launcher.script_path(spec.run, facts[agent])
        return agent.call(script_text, path) if path else ""

    network = Network(tuple(each(start_listening, agents)), spec.network == "ssh", port)
    needed = network.ssh_dials if network.tunnelled else network.direct_dials
    probed = Probed(network, dial_all(needed(), FIRST_TIMEOUT, stop_early=True))
    if checks.paths_failed(probed, skip):
        # Stopping early may have missed the only network that all nodes share. Also try the
        # SSH ports and the usual port, so that an error can say what does work.
        again = list(needed())
        if not network.tunnelled:
            again += network.ssh_dials()
            if port is None and not agents[0].call(probe.also_listen, USUAL_PORT):
                again += network.head_dials(USUAL_PORT)
        # On a lossy path either try may fail, and one success is proof.
        worked = {dial: end for dial, end in probed.outcomes.items() if end == probe.OK}
        probed = Probed(network, dial_all(again, SECOND_TIMEOUT, stop_early=False) | worked)
    elif late := sockets.undecided(probed, any(f["gpus"]["devices"] for f in facts.values())):
        answers = dial_all(([dial] for dial in late), EXTRA_TIMEOUT, stop_early=False)
        probed = Probed(network, {**probed.outcomes, **answers})
    clocks = each(_finish, agents)
    scripts = each(read_script, agents)

    found = [facts[agent] for agent in agents]
    shares = devices.assign(spec.machines, [one["gpus"] for one in found])
    set_by_user = [host.facts["user_variables"] for host in network.hosts]
    presets = [host.facts["presets"] for host in network.hosts]
    nodes = tuple(
        map(Inspected, spec.machines, found, shares, set_by_user, clocks, scripts, presets)
    )
    evidence = Evidence(spec, nodes, probed, prepared)
    chosen = choice.choose(evidence, skip)
    uncounted = gpus.uncounted(evidence) if "driver" in skip else ()
    names = [node.name for node in spec.machines]
    tunnels = network.tunnels(probed.outcomes) if network.tunnelled else {}
    return Survey(
        tuple(found),
        tuple(replace(one.share, env=one.not_set_by_user(one.share.env)) for one in nodes),
        chosen.routes,
        (*checks.run(evidence, skip), *uncounted),
        chosen.rdma,
        chosen.summary,
        {(names[source], names[target]): end for (source, target), end in tunnels.items()},
    )


def _target(network: Network, dial: Dial) -> probe.Target:
    token = network.hosts[dial.target].facts["token"]
    return dial.host, dial.port, probe.SSH_BANNER if dial.ssh else token


def _finish(agent: Agent) -> tuple[float, float]:
    """Returns the least and the most that the node's clock is ahead of ours."""
    before = time.time()
    there = agent.call(probe.finish)
    return there - time.time(), there - before
