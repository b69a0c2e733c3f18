"""A spec after validation: ranges expanded, defaults applied to each node, paths absolute."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from ddplaunch.spec import command


@dataclass(frozen=True)
class Image:
    name: str
    options: tuple[str, ...] = ()  # For `docker run` or `podman run`.


@dataclass(frozen=True)
class Node:
    name: str  # Unique in the spec: the host, `host:port` if that is shared, `local-0`, `local-1`…
    host: str
    user: str | None = None
    ssh_port: int | None = None
    key: str | None = None
    password_env: str | None = None
    jump: str | None = None
    ssh_options: tuple[str, ...] = ()  # `Name=value`, from a pasted `ssh -o`.
    gpus: Literal["auto"] | int | tuple[int, ...] = "auto"
    procs: Literal["auto"] | int = "auto"
    workdir: str = "~"  # Expanded on the node.
    enter: str | None = None
    image: Image | None = None
    setup: str | None = None
    activate: str | None = None
    python: str | None = None
    interface: str = "auto"
    address: str = "auto"
    infiniband: Literal["auto", "on", "off"] = "auto"
    env: dict[str, str] = field(default_factory=dict)  # Unexpanded.

    @property
    def local(self) -> bool:
        return self.host == "local"


@dataclass(frozen=True)
class Rendezvous:
    backend: Literal["static", "c10d"] = "static"
    port: Literal["auto"] | int = "auto"


@dataclass(frozen=True)
class Sync:
    source: str
    exclude: tuple[str, ...] = ()


@dataclass(frozen=True)
class Spec:
    name: str
    folder: str  # Where the file lies, and so where the records go.
    nodes: tuple[Node, ...]
    run: tuple[str, ...] = ()  # Words, without a leading `python`, with `-- ARGS` appended.
    spares: tuple[Node, ...] = ()
    pass_env: tuple[str, ...] = ()
    rendezvous: Rendezvous = Rendezvous()
    network: Literal["direct", "ssh"] = "direct"
    local_rank_arg: Literal["auto"] | bool = "auto"
    start: Literal["cold", "warm"] = "cold"
    restarts: int = 0
    restart_args: tuple[str, ...] = ()
    checkpoints: tuple[str, ...] | None = None  # Empty for `none`.
    min_nodes: int | None = None
    stop_grace: float = 30.0
    node_timeout: Literal["auto"] | float = "auto"
    hang_timeout: float | None = None
    sync: Sync | None = None
    on_exit: str | None = None
    results: tuple[str, ...] = ()
    launch: str | None = None  # In place of `run`.
    launch_args: tuple[str, ...] = ()  # Its `-- ARGS`.
    data: tuple[str, ...] = ()  # Local paths, from `folder`.

    @property
    def machines(self) -> tuple[Node, ...]:
        """The nodes, then the spares."""
        return self.nodes + self.spares

    @property
    def words(self) -> tuple[str, ...]:
        """`run` or `launch`, with the `-- ARGS`."""
        return (self.launch, *self.launch_args) if self.launch else self.run

    @property
    def entry(self) -> list[str]:
        """The script or module that stands for the job, as far as it can be told."""
        return command.launch_script(self.launch) if self.launch else command.entry(self.run)

    @property
    def longest_silence(self) -> float:
        """The `node_timeout` of a node that the run cannot do without."""
        return 600.0 if self.node_timeout == "auto" else self.node_timeout

    @property
    def failover_silence(self) -> float:
        """The `node_timeout` of a node that a restart can do without."""
        return 30.0 if self.node_timeout == "auto" else self.node_timeout
