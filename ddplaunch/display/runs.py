"""What `status` and `runs` show."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime, timezone
from typing import Any

from ddplaunch.display import messages
from ddplaunch.display.style import STATE_COLOURS, clean, duration, paint, spans
from ddplaunch.display.tables import table
from ddplaunch.node.core.outcome import describe
from ddplaunch.run.record.folder import Record
from ddplaunch.run.status import NodeStatus, Status


def status_text(status: Status) -> str:
    age = datetime.now(timezone.utc) - datetime.fromisoformat(status.started)
    facts = [
        f"Started {duration(max(age.total_seconds(), 0))} ago",
        f"attempt {status.attempt + 1}",
    ]
    if status.silent is not None:
        facts.append(f"silent for {duration(status.silent)}")
    lines = [f"{clean(status.name)} {status.id}: {_state(status.state)}", ", ".join(facts) + "."]
    lines.append(table(("node", "state", "ranks", "silent", ""), map(_node, status.nodes)))
    for failure in status.failures:
        lines.append(
            clean(f"Attempt {failure.attempt + 1} failed: {failure.summary.splitlines()[0]}")
        )
    if status.verdict:
        lines.append(messages.verdict(status.verdict))
    return "\n".join(lines)


def runs_data(records: Sequence[Record]) -> list[dict[str, Any]]:
    rows = []
    for record in records:
        verdict = record.verdict
        failure = verdict and verdict["failure"]
        rows.append(
            {
                "id": record.id,
                "started": record.started.isoformat(),
                "state": verdict["state"] if verdict else "unknown",
                "seconds": verdict["seconds"] if verdict else None,
                "attempts": verdict["attempts"] if verdict else None,
                "cause": describe(failure).splitlines()[0] if failure else None,
                "commit": record.manifest.get("code", {}).get("commit"),
                "folder": str(record.path),
            }
        )
    return rows


def runs_text(rows: Sequence[dict[str, Any]]) -> str:
    if not rows:
        return "No runs yet."
    cells = (
        (
            row["id"],
            _state(row["state"]),
            duration(row["seconds"]) if row["seconds"] else "",
            (row["commit"] or "")[:8],
            clean(row["cause"] or "")[:120]
            if row["state"] != "unknown"
            else "`status` asks the nodes",
        )
        for row in rows
    )
    return table(("run (UTC)", "state", "took", "commit", ""), cells)


def _node(node: NodeStatus) -> tuple[str, ...]:
    silent = duration(min(rank["silent"] for rank in node.ranks)) if node.ranks else ""
    notes = [node.problem, node.dropped_lines and f"{node.dropped_lines} lines lost"]
    notes += [f"rank {r['rank']} is {r['state']}" for r in node.ranks if r["state"] == "stopped"]
    ranks = spans(rank["rank"] for rank in node.ranks)
    return node.name, _state(node.state), ranks, silent, "; ".join(str(n) for n in notes if n)


def _state(state: str) -> str:
    return paint(state, STATE_COLOURS.get(state))
