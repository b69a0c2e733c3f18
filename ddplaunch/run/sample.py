"""One moment of a run: its status, with the load on its nodes and GPUs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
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
LOW_POWER_LIMIT = 0.9  # Of the highest among the run's GPUs of the same model.


@dataclass(frozen=True)
class GpuSample:
    index: int  # nvidia-smi's, or -1 for a MIG instance.
    name: str
    idle: bool  # While another of the run's GPUs is busy.
    utilisation: int | None = None  # Per cent.
    memory_used: int | None = None  # Bytes.
    memory_total: int | None = None
    temperature: int | None = None  # °C.
    throttled: str | None = None  # heat, power or hardware. None also where it is not known.
    power_limit: int | None = None  # Watts.
    at_power_limit: bool = False  # As a healthy GPU is under full load.
    ecc_corrected: int | None = None  # Since the driver was loaded.
    ecc_uncorrected: int | None = None
    new_ecc_errors: int | None = None  # Of both kinds, since this connection's first sample.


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
        health: Mapping[str, Mapping[str, Any]] = reading["gpus"]["health"]
        gpus = (
            GpuSample(
                gpu["index"],
                gpu["name"],
                busy and utilisation(node, gpu) in range(IDLE),
                **use.get(gpu["uuid"], {}),
                **health.get(gpu["uuid"], {}),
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
        _with_low_power_limits_marked([sample(node) for node in status.nodes]),
        status.verdict,
    )


def _with_low_power_limits_marked(nodes: Sequence[NodeSample]) -> tuple[NodeSample, ...]:
    """A GPU at its power limit holds the run back only if its like may draw more."""
    highest: dict[str, int] = {}
    for gpu in (gpu for node in nodes if node.state == "running" for gpu in node.gpus):
        highest[gpu.name] = max(highest.get(gpu.name, 0), gpu.power_limit or 0)

    def marked(gpu: GpuSample) -> GpuSample:
        low = gpu.power_limit and gpu.power_limit < LOW_POWER_LIMIT * highest.get(gpu.name, 0)
        if low and gpu.at_power_limit and not gpu.throttled:
            return replace(gpu, throttled="power")
        return gpu

    return tuple(replace(node, gpus=tuple(map(marked, node.gpus))) for node in nodes)
