"""How hard a node is working: what `top` shows."""

from __future__ import annotations

import os
import time
from functools import lru_cache
from typing import Callable, Generic, NamedTuple, TypedDict, TypeVar, cast

from ..facts import amd, gpu_health, gpus
from ..facts.reading import entries, in_background, read
from ..rpc.session import Refusal, Session
from ..shell.environment import job_environment
from .status import Status, status

GPU_TIMEOUT = 2.0  # So that `top` still shows the ranks when the driver hangs.
_FIELDS = ("uuid", "utilization.gpu", "memory.used", "memory.total", "temperature.gpu")

T = TypeVar("T")


class GpuUse(TypedDict):
    """None stands for what nvidia-smi does not know."""

    utilisation: int | None
    memory_used: int | None  # Bytes.
    memory_total: int | None
    temperature: int | None


class GpuHealth(gpu_health.Health):
    new_ecc_errors: int | None  # Since the session's first reading.


class GpuReading(TypedDict):
    found: gpus.Gpus
    use: dict[str, GpuUse]  # By UUID.
    health: dict[str, GpuHealth]


class Machine(TypedDict):
    cpu: float  # Per cent of all cores.
    memory_used: int
    memory_total: int
    received: float  # Bytes a second.
    sent: float


class Reading(TypedDict):
    status: Status
    machine: Machine
    gpus: GpuReading


class Counters(NamedTuple):
    at: float
    ticks: int
    idle_ticks: int
    interfaces: dict[str, tuple[int, int]]  # Bytes received and sent.
    rdma: dict[str, tuple[int, int]]


def measure(session: Session, key: str, run: str, seconds: float) -> Reading:
    """Takes `seconds`, over which the rates are averaged."""
    meter = _meter(session)
    meter.begin()
    before = counters()
    time.sleep(seconds)
    machine = machine_load(before, counters(), read("/proc/meminfo"))
    return {"machine": machine, "gpus": meter.result(), "status": status(session, key, run)}


def counters(root: str = "/") -> Counters:
    # The columns after the eighth are guests' time, which the first two already include.
    ticks = [int(word) for word in read(root, "proc/stat").split(None, 9)[1:9]]
    interfaces = {}
    for line in read(root, "proc/net/dev").splitlines()[2:]:
        name, _, columns = line.strip().rpartition(":")
        if name != "lo":
            interfaces[name] = int(columns.split()[0]), int(columns.split()[8])
    rdma = {}
    adapters = os.path.join(root, "sys/class/infiniband")
    for adapter in entries(adapters):
        for port in entries(adapters, adapter, "ports"):
            folder = os.path.join(adapters, adapter, "ports", port, "counters")
            received, sent = (
                4 * (gpus.number(read(folder, name)) or 0)  # They count words of four bytes.
                for name in ("port_rcv_data", "port_xmit_data")
            )
            rdma[f"{adapter}:{port}"] = received, sent
    return Counters(time.monotonic(), sum(ticks), ticks[3] + ticks[4], interfaces, rdma)


def machine_load(before: Counters, after: Counters, meminfo: str) -> Machine:
    def growth(
        old: dict[str, tuple[int, int]], new: dict[str, tuple[int, int]]
    ) -> list[tuple[int, int]]:
        both = old.keys() & new.keys()
        return [(max(new[n][0] - old[n][0], 0), max(new[n][1] - old[n][1], 0)) for n in both]

    # Bonds, bridges and tunnels count the same packets again, so only the busiest is taken.
    busiest = max(growth(before.interfaces, after.interfaces), key=sum, default=(0, 0))
    moved = [busiest, *growth(before.rdma, after.rdma)]
    received, sent = (sum(way) / (after.at - before.at) for way in zip(*moved))
    ticks = after.ticks - before.ticks
    busy = ticks - (after.idle_ticks - before.idle_ticks)
    memory = {words[0]: int(words[1]) << 10 for words in map(str.split, meminfo.splitlines())}
    return {
        "cpu": min(max(100 * busy / max(ticks, 1), 0), 100),
        "memory_used": memory["MemTotal:"] - memory["MemAvailable:"],
        "memory_total": memory["MemTotal:"],
        "received": received,
        "sent": sent,
    }


class _Query(Generic[T]):
    """Never starts an nvidia-smi while its last one is still running."""

    def __init__(self, session: Session) -> None:
        self._pending: Callable[[float], T | None] | None = None
        # The agent must not exit before it has killed an nvidia-smi that hangs.
        session.cleanup.callback(self.result, gpus.TIMEOUT + 1)

    def begin(self, work: Callable[[], T]) -> None:
        self._pending = self._pending or in_background(work)

    def result(self, timeout: float) -> T | None:
        answer = self._pending(timeout) if self._pending else None
        if answer is not None:
            self._pending = None
        return answer


class _GpuMeter:
    """Health has a query of its own, so that the figures do not fail or wait with it."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._variables = job_environment(session, prepared=False).variables
        self._health: _Query[dict[str, GpuHealth]] = _Query(session)
        self._use: _Query[GpuReading] = _Query(session)
        self._old_ecc_errors: dict[str, int] = {}

    def begin(self) -> None:
        self._use.begin(self._read_use)

    def result(self) -> GpuReading:
        deadline = time.monotonic() + GPU_TIMEOUT
        reading = self._use.result(GPU_TIMEOUT)
        if not reading:
            return {"found": gpus.none("nvidia-smi does not answer."), "use": {}, "health": {}}
        reading["health"] = self._health.result(deadline - time.monotonic()) or {}
        return reading

    def _read_use(self) -> GpuReading:
        found = gpus.find(self._session, self._variables)
        if found["devices"]:
            self._health.begin(lambda: self._read_health(found))
        if found["amd"]:
            uses = {gpu["uuid"]: amd.use(gpu["uuid"])._asdict() for gpu in found["devices"]}
            return {"found": found, "use": cast("dict[str, GpuUse]", uses), "health": {}}
        try:
            rows = gpus.table(self._variables, "gpu", _FIELDS) if found["devices"] else []
        except Refusal as refusal:
            found["error"], rows = self._session.redact(refusal.what), []
        return {"found": found, "use": {row["uuid"]: _use(row) for row in rows}, "health": {}}

    def _read_health(self, found: gpus.Gpus) -> dict[str, GpuHealth]:
        if found["amd"]:
            healths = {gpu["uuid"]: gpu_health.of_amd(gpu["uuid"]) for gpu in found["devices"]}
        else:
            healths = gpu_health.of_nvidia(self._variables)
        return {
            uuid: {**health, "new_ecc_errors": self._new_ecc_errors(uuid, health)}
            for uuid, health in healths.items()
        }

    def _new_ecc_errors(self, uuid: str, health: gpu_health.Health) -> int | None:
        counts = [n for n in (health["ecc_corrected"], health["ecc_uncorrected"]) if n is not None]
        if not counts:
            return None
        total = sum(counts)
        # The counters start again when the GPU is reset.
        old = self._old_ecc_errors[uuid] = min(self._old_ecc_errors.get(uuid, total), total)
        return total - old


_meter = lru_cache(maxsize=None)(_GpuMeter)


def _use(row: dict[str, str]) -> GpuUse:
    utilisation, used, total, temperature = (gpus.number(row[field]) for field in _FIELDS[1:])
    return {
        "utilisation": utilisation,
        "memory_used": used and used << 20,
        "memory_total": total and total << 20,
        "temperature": temperature,
    }
