"""What `exec`, `sync` and `pull` show."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from ddplaunch.display.style import BOLD, clean, count, paint
from ddplaunch.errors import Problem
from ddplaunch.events import Event, Listener, Output
from ddplaunch.spec.names import fold
from ddplaunch.units import size

if TYPE_CHECKING:
    from ddplaunch.workdir.execute import Result
    from ddplaunch.workdir.pull import PullReport
    from ddplaunch.workdir.sync.push import Synced, SyncReport

MOST_IN_JSON = 16 << 20


class HeldOutput:
    """A listener that keeps what `exec` streams, so that its JSON has one shape however slow."""

    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self._output: defaultdict[str, bytearray] = defaultdict(bytearray)
        self._truncated: set[str] = set()

    def __call__(self, event: Event) -> None:
        if not isinstance(event, Output):
            self._listener(event)
            return
        output = self._output[event.node]
        output += event.data
        if len(output) > MOST_IN_JSON:
            del output[:-MOST_IN_JSON]
            self._truncated.add(event.node)

    def exec_data(self, results: Sequence[Result]) -> list[dict[str, object]]:
        return [
            {
                **vars(r),
                "output": (self._output[r.node] + r.output).decode(errors="replace"),
                "truncated": r.node in self._truncated,
            }
            for r in results
        ]


def exec_text(results: Sequence[Result]) -> str:
    return _folded(
        (r.node, r.output.decode(errors="replace").rstrip("\n")) for r in results if r.output
    )


def exec_failures(results: Sequence[Result]) -> list[Problem]:
    return [Problem(r.node, f"Exit code {r.exit_code}.") for r in results if r.exit_code]


def sync_text(report: SyncReport) -> str:
    def outcome(node: Synced) -> str:
        if node.shares:
            return f"shares its workdir with {node.shares}"
        parts = {
            f"{count(node.files, 'file')} written ({size(node.bytes)})": node.files,
            f"{node.removed} removed": node.removed,
            f"{len(node.kept)} kept": len(node.kept),
        }
        return ", ".join(text for text, number in parts.items() if number) or "up to date"

    code = _folded((node.node, outcome(node)) for node in report.nodes)
    data = _folded((node.node, f"data: {outcome(node)}") for node in report.data)
    return f"{code}\n{data}".strip("\n")


def pull_text(report: PullReport) -> str:
    nodes = (
        (
            n.node,
            f"{count(n.files, 'file')} ({size(n.bytes)})"
            + f", {n.skipped} already here" * bool(n.skipped),
        )
        for n in report.nodes
    )
    return f"{_folded(nodes)}\nSaved in {clean(str(report.destination))}"


def _folded(texts: Iterable[tuple[str, str]]) -> str:
    nodes: defaultdict[str, list[str]] = defaultdict(list)
    for node, text in texts:
        nodes[clean(text)].append(node)
    return "\n".join(
        paint(fold(names) + ":", BOLD) + ("\n" if "\n" in text else " ") + text
        for text, names in nodes.items()
    )
