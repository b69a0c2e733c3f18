"""`ssh`: a shell where the job runs, and ports from there."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import cast

from ddplaunch.errors import ClusterError, Problem, SpecError
from ddplaunch.events import Listener, Notice, ignore
from ddplaunch.node.shell import terminal
from ddplaunch.remote.agent import Agent
from ddplaunch.remote.cluster import Ask, Cluster
from ddplaunch.run.handle import Run
from ddplaunch.run.record.folder import Record, find_record
from ddplaunch.spec import variables
from ddplaunch.spec.resolved import Spec
from ddplaunch.spec.run_id import with_run_id
from ddplaunch.spec.select import one_node


class Shell:
    """Iterate for what its terminal shows; then read `exit_code`. Any one thread may `type`."""

    exit_code: int

    def __init__(self, agent: Agent, listener: Listener, term: str, size: tuple[int, int]) -> None:
        self._agent = agent
        self._listener = listener
        self._size = size
        self._call = agent.begin(terminal.open_shell, term, list(size))

    def type(self, keys: bytes, size: tuple[int, int] | None = None) -> None:
        """`size` is the window's new number of columns and lines."""
        self._size = size or self._size
        self._agent.send({"size": self._size}, keys)

    def __iter__(self) -> Iterator[bytes]:
        for head, data in self._call:
            news = cast(terminal.News, head)
            if news["kind"] == "ended":
                self.exit_code = news["code"]
                return
            if news["kind"] == "warning":
                node = self._agent.node.name
                self._listener(Problem(node, news["what"], news["fix"], warning=True))
            yield data


@contextmanager
def open_shell(
    spec: Spec,
    node: str | None = None,
    ports: Mapping[int, int] | None = None,
    *,
    term: str = "dumb",
    size: tuple[int, int] = (80, 24),
    listener: Listener = ignore,
    ask: Ask | None = None,
) -> Iterator[Shell]:
    """On the head, by default. `ports` leads from this machine's to the node's."""
    with Cluster(listener, ask) as cluster, ExitStack() as forwards:
        latest = find_record(spec, None)
        spec = with_run_id(spec, latest.id if latest else "RUN")
        chosen = one_node(spec, node or _head(cluster, spec, latest))
        (agent,) = cluster.agents([chosen], variables.secrets(spec, os.environ))
        for here, there in (ports or {}).items():
            if not chosen.local:
                _forward(forwards, agent, here, there, listener)
            address = f"http://localhost:{there if chosen.local else here}"
            listener(Notice(f"{address} leads to port {there} of {chosen.name}."))
        yield Shell(agent, listener, term, size)


def _head(cluster: Cluster, spec: Spec, latest: Record | None) -> str:
    head = latest.spec.nodes[0].name if latest else ""
    if latest and latest.spec.restarts and not latest.verdict:  # Another may lead by now.
        with suppress(ClusterError):
            head = Run(cluster, latest).status().head
    return head if any(node.name == head for node in spec.machines) else spec.nodes[0].name


def _forward(stack: ExitStack, agent: Agent, here: int, there: int, listener: Listener) -> None:
    from ddplaunch.remote.ssh.connection import SshConnection
    from ddplaunch.remote.ssh.forward import forward

    def refused(why: str) -> None:
        listener(
            Problem(agent.node.name, f"Its port {there} does not answer: {why}.", warning=True)
        )

    try:
        stack.enter_context(forward(cast(SshConnection, agent.connection), here, there, refused))
    except OSError as error:
        what = f"Port {here} cannot be used on this machine: {os.strerror(error.errno or 0)}."
        raise SpecError(Problem("-L", what, f"Choose another, as in `-L 16006:{there}`.")) from None
