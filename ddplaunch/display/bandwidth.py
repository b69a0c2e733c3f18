"""What `check --bandwidth` adds to `check`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ddplaunch.display.style import BOLD, YELLOW, clean, count, paint
from ddplaunch.display.tables import table
from ddplaunch.units import size

if TYPE_CHECKING:
    from ddplaunch.launch.bandwidth import Bandwidth


def bandwidth_text(result: Bandwidth) -> str:
    backend = "NCCL" if result.backend == "nccl" else "gloo, over TCP"
    if result.ranks == 1:
        return f"An all-reduce works ({backend}). With one rank there is no bandwidth to measure."
    title = f"Bus bandwidth: {paint(_rate(result.bus), BOLD)}"
    lines = [
        title,
        f"All-reduce of {size(result.size)} on {count(result.ranks, 'rank')}: {backend}",
    ]
    columns = {
        "node": [clean(node.name) for node in result.nodes],
        "in a pair": [_rate(node.bus) if node.bus else "" for node in result.nodes],
        "transport": [clean(", ".join(node.transports)) for node in result.nodes],
        "": [paint("slow", YELLOW) if node.slow else "" for node in result.nodes],
    }
    columns = {name: cells for name, cells in columns.items() if any(cells)}
    if len(columns) > 1:
        lines.append(table(list(columns), zip(*columns.values(), strict=True)))
    return "\n".join(lines)


def _rate(bytes_a_second: float) -> str:
    gigabits = bytes_a_second * 8 / 1e9
    return f"{size(bytes_a_second)}/s ({gigabits:.{2 if gigabits < 10 else 0}f} Gbit/s)"
