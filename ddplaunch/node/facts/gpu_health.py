"""What slows a GPU down, and how many errors its memory has had."""

from __future__ import annotations

import re
from contextlib import suppress
from typing import TypedDict

from ..rpc.session import Refusal
from . import amd, gpus
from .reading import entries, read

# The first is the older name, which newer drivers still take. An unknown one fails the whole query.
_REASON_FIELDS = ("clocks_throttle_reasons.active", "clocks_event_reasons.active")
_FIELDS = (
    "uuid",
    "enforced.power.limit",
    "ecc.errors.corrected.volatile.total",
    "ecc.errors.uncorrected.volatile.total",
)
# NVML's bits. The hardware sets its general one beside that for heat or power, so it comes last.
_THROTTLES = {"heat": 0x20 | 0x40, "power": 0x80, "hardware": 0x08}
_POWER_CAP = 0x04


class Health(TypedDict):
    throttled: str | None  # heat, power or hardware.
    power_limit: int | None  # Watts.
    at_power_limit: bool  # As a healthy GPU is under full load.
    ecc_corrected: int | None  # Since the driver was loaded.
    ecc_uncorrected: int | None


def of_nvidia(variables: dict[str, str]) -> dict[str, Health]:
    """By UUID. Empty if nvidia-smi does not tell."""
    for field in _REASON_FIELDS:
        with suppress(Refusal):
            timeout = gpus.TIMEOUT / len(_REASON_FIELDS)
            rows = gpus.table(variables, "gpu", [*_FIELDS, field], timeout)
            return {row["uuid"]: _from_row(row, row[field]) for row in rows}
    return {}


def _from_row(row: dict[str, str], reasons: str) -> Health:
    limit, corrected, uncorrected = (gpus.number(row[f].partition(".")[0]) for f in _FIELDS[1:])
    bits = int(reasons, 16) if re.fullmatch("0x[0-9a-fA-F]+", reasons) else 0
    return {
        "throttled": next((name for name, mask in _THROTTLES.items() if bits & mask), None),
        "power_limit": limit,
        "at_power_limit": bool(bits & _POWER_CAP),
        "ecc_corrected": corrected,
        "ecc_uncorrected": uncorrected,
    }


def of_amd(device: str, root: str = "/") -> Health:
    """A card slows down at a sensor's critical temperature. Other reasons are not told as text."""
    folder = amd.device_folder(device, root)

    def too_hot(monitor: str, sensor: int) -> bool:
        now, critical = (
            gpus.number(read(folder, "hwmon", monitor, f"temp{sensor}_{name}"))
            for name in ("input", "crit")
        )
        return bool(now and critical and now >= critical)

    hot = any(too_hot(monitor, n) for monitor in entries(folder, "hwmon") for n in (1, 2, 3))
    counts = dict(re.findall(r"(\w+): (\d+)", read(folder, "ras/umc_err_count")))
    return {
        "throttled": "heat" if hot else None,
        "power_limit": None,
        "at_power_limit": False,
        "ecc_corrected": gpus.number(counts.get("ce", "")),
        "ecc_uncorrected": gpus.number(counts.get("ue", "")),
    }
