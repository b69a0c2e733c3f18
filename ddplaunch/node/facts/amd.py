"""AMD GPUs, from the kernel's files, which is where ROCm looks.

A node whose ROCm came with torch's wheel has neither amd-smi nor rocm-smi.
"""

from __future__ import annotations

import os
import re
from typing import NamedTuple

from .reading import entries, read, run_program

_TOPOLOGY = "sys/class/kfd/kfd/topology/nodes"
_PYTHON_TIMEOUT = 30.0
_PRINT_TORCH_BUILD = """
import sys
sys.path[:] = filter(None, sys.path)  # A project may have its own `types.py`.
import importlib.util, os
print(open(os.path.dirname(importlib.util.find_spec("torch").origin) + "/version.py").read())
"""


class Card(NamedTuple):
    device: str  # renderD128. Unlike the serial, each partition of a GPU has its own.
    serial: str  # As ROCR_VISIBLE_DEVICES spells it.
    name: str


class Use(NamedTuple):
    utilisation: int | None
    memory_used: int | None  # Bytes.
    memory_total: int | None
    temperature: int | None


def cards(variables: dict[str, str], root: str = "/") -> list[Card]:
    """In HIP's order: those that this user can open, and that ROCR_VISIBLE_DEVICES leaves."""
    found = []
    for node in sorted(entries(root, _TOPOLOGY), key=lambda name: (len(name), name)):
        text = read(root, _TOPOLOGY, node, "properties")
        values = {key: int(value) for key, value in re.findall(r"(\w+) (\d+)", text)}
        device = f"renderD{values.get('drm_render_minor')}"
        paths = (os.path.join(root, "dev", name) for name in ("kfd", f"dri/{device}"))
        if values.get("simd_count") and all(os.access(p, os.R_OK | os.W_OK) for p in paths):
            name = read(device_folder(device, root), "product_name") or "AMD GPU"
            found.append(Card(device, f"gpu-{values.get('unique_id', 0):016x}", name))
    if "ROCR_VISIBLE_DEVICES" not in variables:
        return found
    left: list[Card] = []
    for word in map(str.strip, variables["ROCR_VISIBLE_DEVICES"].lower().split(",")):
        named = [
            card
            for index, card in enumerate(found)
            if word == str(index) or (word[:4] == "gpu-" and card.serial.startswith(word))
        ]
        if len(named) != 1 or named[0] in left:
            break
        left += named
    return left


def use(device: str, root: str = "/") -> Use:
    folder = device_folder(device, root)

    def number(*path: str) -> int | None:
        text = read(folder, *path)
        return int(text) if text.isdigit() else None

    # An MI300 has no sensor at the edge (1), only the junction's (2).
    sensors = (("hwmon", m, f"temp{n}_input") for m in entries(folder, "hwmon") for n in (1, 2))
    millidegrees = next(filter(None, (number(*path) for path in sensors)), None)
    return Use(
        number("gpu_busy_percent"),
        number("mem_info_vram_used"),
        number("mem_info_vram_total"),
        millidegrees and millidegrees // 1000,
    )


def has_rocm_torch(python: str, variables: dict[str, str], workdir: str) -> bool:
    folder = workdir if os.path.isdir(workdir) else None
    command = [python, "-Bc", _PRINT_TORCH_BUILD]
    build = run_program(command, variables, _PYTHON_TIMEOUT, folder=folder).stdout
    return bool(re.search(r"""^hip\b[^=\n]*= *['"]\d""", build, re.MULTILINE))


def device_folder(device: str, root: str) -> str:
    return os.path.join(root, "sys/class/drm", device, "device")
