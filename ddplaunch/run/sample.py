"""One moment of a run: its status, with the load on its nodes and GPUs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ddplaunch.diagnosis.verdict import Verdict
from ddplaunch.errors import Error
from ddplaunch.preflight import devices
from ddplaunch.run.status import NodeStatus, Status
from ddplaunch.spec.resolved import Node

if TYPE_CHECKING:
    from ddplaunch.node.facts.gpus import Gpu
    from ddplaunch.node.runs.load import Reading
    from ddplaunch.node.state.control import RankStatus

IDLE, BUSY = 10, 50  # Per cent of utilisation.


@dataclass(frozen=True)
class GpuSample:
    index: int  # nvidia-smi's, or -1 for a MIG instance.
    name: str
    idle: bool  # While another of the run's GPUs is busy.
    utilisation: int | None = None  # Per cent.
    memory_used: int | None = None  # Bytes.
    memory_total: int | None = None
    temperature: int | None = None  # °C.


@dataclass(frozen=True)
class NodeSample:
    name: str
    state: str  # As in `NodeStatus`.
    problem: str | None
    ranks: tuple[RankStatus, ...]
    gpus: tuple[GpuSample, ...]  # The run's own, in the order of local ranks.
    cpu: float | None = None  # Per cent of all cores.
    memory_used: int | None = None  # Bytes.
    memory_total: int | None = None
    received: float | None = None  # Bytes a second.
    sent: float | None = None


@dataclass(frozen=True)
class Sample:
    id: str
    name: str
    state: str  # As in `Status`, or unreachable if no node answers.
    attempt: int
    silent: float | None
    nodes: tuple[NodeSample, ...]
    verdict: Verdict | None


def make_sample(
    status: Status, machines: Sequence[Node], answers: Mapping[str, Reading | Error]
) -> Sample:
    readings = {name: a for name, a in answers.items() if not isinstance(a, Error)}
    answered = [node for node in machines if node.name in readings]
    shares = devices.assign(answered, [readings[node.name]["gpus"]["found"] for node in answered])
    own = {node.name: share.gpus for node, share in zip(answered, shares, strict=True)}

    def utilisation(node: NodeStatus, gpu: Gpu) -> int | None:
        """None on a spare, or on a node that has finished: those are meant to be idle."""
        use = readings[node.name]["gpus"]["use"].get(gpu["uuid"])
        return use["utilisation"] if use and node.state == "running" else None

    busy = any(
        (utilisation(node, gpu) or 0) >= BUSY
        for node in status.nodes
        for gpu in own.get(node.name, ())
    )

    def sample(node: NodeStatus) -> NodeSample:
        if not (reading := readings.get(node.name)):
            return NodeSample(node.name, node.state, node.problem, (), ())
        use: Mapping[str, Mapping[str, Any]] = reading["gpus"]["use"]
        gpus = (
            GpuSample(
                gpu["index"],
                gpu["name"],
                busy and utilisation(node, gpu) in range(IDLE),
                **use.get(gpu["uuid"], {}),
            )
            for gpu in own[node.name]
        )
        problem = node.problem or reading["gpus"]["found"]["error"]
        return NodeSample(
            node.name, node.state, problem, node.ranks, tuple(gpus), **reading["machine"]
        )

    return Sample(
        status.id,
        status.name,
        status.state if readings or status.verdict else "unreachable",
        status.attempt,
        status.silent,
        tuple(map(sample, status.nodes)),
        status.verdict,
    )
