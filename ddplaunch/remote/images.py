"""Moves agents into containers of their nodes' images."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from ddplaunch.errors import ClusterError, Problem
from ddplaunch.events import Listener, Step
from ddplaunch.node.container import calls
from ddplaunch.node.rpc.redaction import SHORTEST
from ddplaunch.remote import bundle
from ddplaunch.remote.agent import Agent
from ddplaunch.spec.names import fold


def find(agent: Agent) -> str | None:
    """Makes the refusals that need no pull. Returns a digest of the image, if the node has it."""
    node, image = agent.node, agent.node.image
    assert image
    settings = tuple(f"={value}" for value in agent.secrets.values() if len(value) >= SHORTEST)
    if any(option.endswith(settings) for option in image.options):
        what = "`image.options` holds a value of `pass_env`, which `ps` and `inspect` would show."
        raise ClusterError(Problem(node.name, what, "Remove it: the job gets it all the same."))
    return agent.call(calls.find_engine, image.name)


def enter(agent: Agent, contents: str | None, listener: Listener) -> str:
    """`contents` is what `find` gave. Returns the same, after a pull if need be."""
    node, image = agent.node, agent.node.image
    assert image
    if not contents:
        listener(step := Step(node.name, f"pulling {image.name}"))
        for progress, _ in (fetching := agent.begin(calls.fetch, image.name)):
            listener(replace(step, **progress))
        contents = fetching.result()
    listener(Step(node.name, "starting the container"))
    options, has_gpus = list(image.options), node.gpus != 0
    starting = agent.begin(calls.start, image.name, contents, options, has_gpus, bundle.READER)
    outside = next(iter(starting)).head
    agent.boot_in_container(outside["workdir"])
    if agent.call(calls.whereabouts) != outside["machine"]:
        what = "The container does not share the node's processes, so `down` could not end it."
        fix = "Use an engine on the node itself: no `DOCKER_HOST` elsewhere, no Docker Desktop."
        raise ClusterError(Problem(node.name, what, fix))
    return contents


def differences(agents: Sequence[Agent], contents: Sequence[str]) -> list[Problem]:
    """An image that is there is not pulled again, so a tag that has moved can differ by node."""
    versions: defaultdict[str, dict[str, list[str]]] = defaultdict(dict)
    for agent, digest in zip(agents, contents, strict=True):
        assert agent.node.image
        versions[agent.node.image.name].setdefault(digest, []).append(agent.node.name)
    return [
        Problem(
            "",
            f"{name} is not the same image on {' as on '.join(map(fold, groups.values()))}.",
            "Pull it again there, or give each version its own tag.",
            warning=True,
        )
        for name, groups in versions.items()
        if len(groups) > 1
    ]
