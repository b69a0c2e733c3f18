"""A node's GPUs: what nvidia-smi says, or else the AMD ones."""

from __future__ import annotations

import os
import threading
import time
from typing import Sequence, TypedDict

from ..rpc.session import Refusal, Session
from ..shell.environment import Environment, job_environment, which
from . import amd
from .reading import run_program

TIMEOUT = 20.0
WAKING_TIMEOUT = 180.0  # Without persistence mode, the driver wakes each GPU first.
SAY_WHY_AFTER = 5.0


class Gpu(TypedDict):
    index: int  # nvidia-smi's or HIP's, or -1 for a MIG instance.
    uuid: str
    name: str


class Gpus(TypedDict):
    amd: bool
    devices: list[Gpu]
    visible: list[Gpu] | None  # What a preset CUDA_VISIBLE_DEVICES leaves, in its order.
    driver: str | None
    error: str | None


class Load(TypedDict):
    uuid: str
    used: int | None  # MiB.
    total: int | None
    exclusive: bool  # The compute mode admits one process.
    processes: list[str]  # In a container, only those of the container.


_listed: dict[Session, tuple[list[dict[str, str]], str | None]] = {}
_slow: set[Session] = set()


def query(session: Session, prepared: bool) -> Gpus:
    """Sends a frame if nvidia-smi keeps it waiting."""
    environment = job_environment(session, prepared)
    timer = threading.Timer(SAY_WHY_AFTER, session.send, ["slow"])
    timer.start()
    try:
        find(session, environment.variables, WAKING_TIMEOUT)
    finally:
        timer.cancel()
        timer.join()
    return for_job(session, environment)


def for_job(session: Session, environment: Environment) -> Gpus:
    """AMD GPUs count only with a ROCm torch, since many processors have one built in."""
    variables, python = environment
    found = find(session, variables, WAKING_TIMEOUT)
    if found["amd"] and not (python and amd.has_rocm_torch(python, variables, session.workdir)):
        return {**none(), "amd": True}
    return found


def none(error: str | None = None) -> Gpus:
    return {"amd": False, "devices": [], "visible": None, "driver": None, "error": error}


def find(session: Session, variables: dict[str, str], timeout: float = TIMEOUT) -> Gpus:
    """Asks nvidia-smi once a session."""
    if session not in _listed and which("nvidia-smi", variables, "/"):
        began = time.monotonic()
        try:
            fields = ["index", "uuid", "driver_version", "name"]
            _listed[session] = table(variables, "gpu", fields, timeout), None
        except Refusal as refusal:
            _listed[session] = [], session.redact(refusal.what)
        if time.monotonic() - began > TIMEOUT:
            _slow.add(session)
    no_program = "The node has GPUs, but no nvidia-smi on its PATH."
    rows, error = _listed.get(
        session, ([], no_program if os.path.exists("/dev/nvidiactl") else None)
    )
    devices: list[Gpu] = [
        {"index": int(row["index"]), "uuid": row["uuid"], "name": row["name"]}
        for row in rows
        if row["index"].isdigit()
    ]
    preset = variables.get("CUDA_VISIBLE_DEVICES")
    cards = [] if devices else amd.cards(variables)
    if cards:
        devices = [{"index": n, "uuid": c.device, "name": c.name} for n, c in enumerate(cards)]
        preset = variables.get("HIP_VISIBLE_DEVICES") or preset
    return {
        "amd": bool(cards),
        "devices": devices,
        "visible": None if preset is None else visible(devices, preset),
        "driver": rows[0]["driver_version"] if rows else None,
        "error": error,
    }


def visible(devices: list[Gpu], preset: str) -> list[Gpu]:
    """CUDA reads indices and prefixes of UUIDs, up to the first that names no device."""
    found: list[Gpu] = []
    for word in map(str.strip, preset.split(",")):
        named = [
            gpu
            for gpu in devices
            if word == str(gpu["index"]) or (word[:4] == "GPU-" and gpu["uuid"].startswith(word))
        ]
        if devices and word.startswith("MIG-"):
            named = [{"index": -1, "uuid": word, "name": "MIG instance"}]
        if len(named) != 1 or named[0] in found:
            break
        found += named
    return found


def loads_of(session: Session, found: Gpus, variables: dict[str, str]) -> list[Load]:
    """Nothing where nvidia-smi is so slow that a second answer would not come in time."""
    if found["amd"]:
        return [_amd_load(gpu["uuid"]) for gpu in found["devices"]]
    return loads(variables) if found["devices"] and session not in _slow else []


def _amd_load(device: str) -> Load:
    use = amd.use(device)
    used, total = (amount and amount >> 20 for amount in (use.memory_used, use.memory_total))
    return {"uuid": device, "used": used, "total": total, "exclusive": False, "processes": []}


def loads(variables: dict[str, str]) -> list[Load]:
    """Who uses each GPU now."""
    try:
        rows = table(variables, "gpu", ["uuid", "memory.used", "memory.total", "compute_mode"])
        # Even an idle CUDA context takes memory, so with none in use there is no process to list.
        in_use = any(number(row["memory.used"]) not in range(32) for row in rows)
        apps = (
            table(variables, "compute-apps", ["gpu_uuid", "pid", "process_name"]) if in_use else []
        )
    except Refusal:
        return []
    return [
        {
            "uuid": row["uuid"],
            "used": number(row["memory.used"]),
            "total": number(row["memory.total"]),
            "exclusive": row["compute_mode"] == "Exclusive_Process",
            "processes": [
                f"{os.path.basename(app['process_name'].partition(' ')[0])} (pid {app['pid']})"
                for app in apps
                if app["gpu_uuid"] == row["uuid"]
            ],
        }
        for row in rows
    ]


def table(
    variables: dict[str, str], kind: str, fields: Sequence[str], timeout: float | None = None
) -> list[dict[str, str]]:
    """The rows of `nvidia-smi --query-KIND`. It quotes nothing, so put free text last."""
    program = which("nvidia-smi", variables, "/") or "nvidia-smi"
    options = [f"--query-{kind}={','.join(fields)}", "--format=csv,noheader,nounits"]
    result = run_program([program, *options], variables, timeout or TIMEOUT)
    output = " ".join((result.stdout + result.stderr).split())
    lost = output.find("Unable to determine the device handle")  # nvidia-smi may still exit with 0.
    if result.status != 0 or lost >= 0:
        raise Refusal(f"nvidia-smi failed: {output[max(lost, 0) :][:300] or '(no output)'}")
    rows = (line.split(",", len(fields) - 1) for line in result.stdout.splitlines())
    return [dict(zip(fields, map(str.strip, row))) for row in rows if len(row) == len(fields)]


def number(cell: str) -> int | None:
    """None for `[N/A]`, `[Not Supported]` and their like."""
    return int(cell) if cell.isdigit() else None
