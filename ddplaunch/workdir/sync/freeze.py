"""Sends the code as it is now, for the nodes to put in place when a queued run's turn comes."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ddplaunch.events import Listener, Step
from ddplaunch.node.files.sync import frozen, survey
from ddplaunch.remote.agent import Agent
from ddplaunch.remote.cluster import each
from ddplaunch.workdir.sync.archive import Archive
from ddplaunch.workdir.sync.changes import Changes
from ddplaunch.workdir.sync.push import rehearse
from ddplaunch.workdir.sync.scan import Scan


def freeze(
    scan: Scan,
    agents: Sequence[Agent],
    listener: Listener,
    overwrite: bool,
    confirm: Callable[[str], bool] | None,
) -> str:
    """All of it, since earlier runs may change any file. Returns its version."""
    users = {
        one["run"] for on_node in each(lambda a: a.call(survey.runs), agents) for one in on_node
    }
    tree, now = rehearse(
        scan, agents, listener, overwrite=overwrite, confirm=confirm, replaced=users
    )
    archive = Archive(
        scan, tree, overwrite, Changes(put=frozenset(tree.signatures), forget=now.forget)
    )

    def send(agent: Agent) -> None:
        receiving = agent.begin(frozen.receive)
        for chunk, done in archive.chunks():
            agent.send({}, chunk)
            listener(Step(agent.node.name, "freezing the code", done, archive.size))
        agent.send({})
        receiving.result()

    each(send, agents)
    return tree.version
