"""What `top` shows: a table of nodes, and one of ranks with their GPUs."""

from __future__ import annotations

import os
import shutil
import signal
import sys
import termios
import threading
import tty
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from itertools import zip_longest
from typing import TYPE_CHECKING, NamedTuple

from ddplaunch.display import messages
from ddplaunch.display.style import DIM, RED, STATE_COLOURS, YELLOW, clean, duration, paint
from ddplaunch.display.tables import table
from ddplaunch.display.terminal import Terminal
from ddplaunch.errors import Problem
from ddplaunch.run.sample import GpuSample, NodeSample, Sample
from ddplaunch.units import size

if TYPE_CHECKING:
    from ddplaunch.node.state.control import RankStatus

_NODES = ("node", "state", "CPU", "RAM GiB", "in/s", "out/s", "GPUs")
_RANKS = ("node", "rank", "state", "silent", "GPU", "use", "GiB", "°C", "")
_BARS = "▁▂▃▄▅▆▇█"
_OTHER_COLUMNS = 63  # The width of the widest row, without the node's name.
_PROBLEM_LINES = 4
_THROTTLES = {"heat": "hot", "power": "power", "hardware": "slow"}


class _Row(NamedTuple):
    cells: tuple[str, ...]
    amiss: bool


def show_live(samples: Iterable[Sample]) -> Sample | None:
    """Redraw until the samples end, or the user presses q or Ctrl-C. Returns the last one."""
    rows: list[str] = []
    last = None
    with suppress(KeyboardInterrupt), _q_interrupts(), closing(Terminal(lambda: rows)):
        for last in samples:
            rows = [*screenful(last).split("\n"), paint("q leaves; the job goes on.", DIM)]
    return last


def screenful(sample: Sample) -> str:
    columns, lines = shutil.get_terminal_size()
    return top_text(sample, columns, lines - 3)


def top_text(sample: Sample, width: int = sys.maxsize, height: int = sys.maxsize) -> str:
    """Where the rows do not all fit, those with something amiss come first."""
    facts = [paint(sample.state, STATE_COLOURS.get(sample.state)), f"attempt {sample.attempt + 1}"]
    if sample.silent is not None:
        facts.append(f"silent for {duration(sample.silent)}")
    name_width = max(width - _OTHER_COLUMNS, 12)
    nodes, ranks = [], []
    for node in sample.nodes:
        name = _shortened(clean(node.name), name_width)
        own = [_rank(name, *pair) for pair in zip_longest(node.ranks, node.gpus) if node.ranks]
        nodes.append(_Row(_node(name, node), bool(node.problem) or any(row.amiss for row in own)))
        ranks += own
    found = [Problem(n.name, text, warning=True) for n in sample.nodes for text in _problems(n)]
    problems = messages.problems(found).splitlines()
    if height != sys.maxsize:
        problems = problems[:_PROBLEM_LINES]
    room = max(height - 4 - len(problems), 4)  # The title, two headers and a gap take four.
    for_nodes = min(len(nodes), max(room - len(ranks), room // 2))
    lines = [f"{clean(sample.name)} {sample.id}: {', '.join(facts)}"]
    lines += [*_table(_NODES, nodes, for_nodes, "nodes"), *problems]
    if ranks:
        lines += ["", *_table(_RANKS, ranks, room - for_nodes, "ranks")]
    return "\n".join(lines)


def _table(header: Sequence[str], rows: list[_Row], room: int, noun: str) -> list[str]:
    rest = []
    if len(rows) > room:
        rows = sorted(rows, key=lambda row: not row.amiss)
        rows, hidden = rows[: room - 1], rows[room - 1 :]
        amiss = sum(row.amiss for row in hidden)
        how = f"{amiss} of them amiss" if amiss else "none amiss"
        rest = [paint(f"… and {len(hidden)} more {noun}, {how}", YELLOW if amiss else DIM)]
    used = [n for n in range(len(header)) if any(row.cells[n] for row in rows)]
    return [table([header[n] for n in used], ([r.cells[n] for n in used] for r in rows)), *rest]


def _node(name: str, node: NodeSample) -> tuple[str, ...]:
    return (
        name,
        paint(node.state, STATE_COLOURS.get(node.state)),
        "" if node.cpu is None else f"{node.cpu:.0f}%",
        _memory(node.memory_used, node.memory_total),
        *("" if rate is None else size(rate) for rate in (node.received, node.sent)),
        "".join(map(_bar, node.gpus)),
    )


def _bar(gpu: GpuSample) -> str:
    if _mark(gpu):
        return paint("!", YELLOW)
    return "?" if gpu.utilisation is None else _BARS[min(gpu.utilisation * 8 // 100, 7)]


def _mark(gpu: GpuSample) -> str:
    """The gravest thing that is amiss with the GPU, since a row has room for one word."""
    if gpu.new_ecc_errors:
        return "ECC"
    if gpu.throttled:
        return _THROTTLES[gpu.throttled]
    return "idle" if gpu.idle else ""


def _problems(node: NodeSample) -> Iterator[str]:
    if node.problem:
        yield node.problem
    for gpu in node.gpus:
        if count := gpu.new_ecc_errors:
            errors = "an ECC error" if count == 1 else f"{count} ECC errors"
            yield f"GPU {gpu.index} has had {errors} since top began."


def _rank(name: str, rank: RankStatus | None, gpu: GpuSample | None) -> _Row:
    own, device = ("",) * 3, ("",) * 5
    amiss = bool(rank and (rank["state"] == "stopped" or rank["code"]))
    if rank:
        state = rank["state"] if rank["code"] is None else f"exited {rank['code']}"
        own = str(rank["rank"]), paint(state, RED if amiss else None), duration(rank["silent"])
    if gpu:
        colour = YELLOW if gpu.idle else None
        device = (
            "MIG" if gpu.index < 0 else str(gpu.index),
            "-" if gpu.utilisation is None else paint(f"{gpu.utilisation}%", colour),
            _memory(gpu.memory_used, gpu.memory_total) or "-",
            "-" if gpu.temperature is None else str(gpu.temperature),
            paint(mark, YELLOW) if (mark := _mark(gpu)) else "",
        )
    return _Row((name, *own, *device), amiss or bool(gpu and _mark(gpu)))


def _memory(used: int | None, total: int | None) -> str:
    if used is None or total is None:
        return ""
    return f"{used / 2**30:.{int(total < 100 << 30)}f}/{total / 2**30:.0f}"


def _shortened(name: str, width: int) -> str:
    """Cuts out the middle, since names differ at the start (gpu1.lab) or the end (host:2201)."""
    half = (width - 1) // 2
    return name if len(name) <= width else f"{name[: width - 1 - half]}…{name[-half:]}"


@contextmanager
def _q_interrupts() -> Iterator[None]:
    """Keys are not echoed meanwhile, since that would shift the rows."""

    def listen() -> None:
        with suppress(OSError):
            while key := os.read(0, 1):
                if key in b"qQ":
                    os.kill(os.getpid(), signal.SIGINT)
                    return

    if not sys.stdin.isatty():
        yield
        return
    settings = termios.tcgetattr(0)
    previous = {
        number: signal.signal(number, signal.default_int_handler)
        for number in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        tty.setcbreak(0)
        threading.Thread(target=listen, daemon=True).start()
        yield
    finally:
        termios.tcsetattr(0, termios.TCSADRAIN, settings)
        for number, handler in previous.items():
            signal.signal(number, handler)
