"""What `status` and `runs` show."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime, timezone
from typing import Any

from ddplaunch.display import messages
from ddplaunch.display.style import STATE_COLOURS, clean, count, duration, paint
from ddplaunch.display.tables import table
from ddplaunch.node.core.outcome import describe
from ddplaunch.node.core.places import spans
from ddplaunch.run.everyone import LiveRun
from ddplaunch.run.record.folder import Record
from ddplaunch.run.status import NodeStatus, Status
from ddplaunch.spec.names import fold
from ddplaunch.units import size


def status_text(status: Status) -> str:
    age = datetime.now(timezone.utc) - datetime.fromisoformat(status.started)
    verb = "Queued" if status.state == "queued" else "Started"
    facts = [
        f"{verb} {duration(max(age.total_seconds(), 0))} ago",
        f"attempt {status.attempt + 1}",
    ]
    if status.silent is not None:
        facts.append(f"silent for {duration(status.silent)}")
    lines = [f"{clean(status.name)} {status.id}: {_state(status.state)}", ", ".join(facts) + "."]
    lines.append(table(("node", "state", "ranks", "silent", ""), map(_node, status.nodes)))
    if saved := status.checkpoint:
        amount = f"{count(saved.files, 'file')}, {size(saved.bytes)}"
        lines.append(
            clean(f"Newest safe checkpoint: {saved.newest}, {duration(saved.age)} old ({amount}).")
        )
    if status.verdict:
        lines.append(messages.verdict(status.verdict))
    else:
        lines += messages.earlier_attempts(status.earlier, status.attempt + 1)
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
                "earlier": verdict.get("earlier", []) if verdict else [],
                "commit": record.launch and record.launch.code["commit"],
                "owner": record.owner,
                "arguments": record.arguments,
                "folder": str(record.path),
            }
        )
    return rows


def runs_text(rows: Sequence[dict[str, Any]]) -> str:
    if not rows:
        return "No runs yet."
    cells: list[tuple[str, ...]] = []
    for row in rows:
        cause = (
            clean(row["cause"] or "") if row["state"] != "unknown" else "`status` asks the nodes"
        )
        took = duration(row["seconds"]) if row["seconds"] else ""
        made = (row["commit"] or "")[:8], clean(row["owner"]), _arguments(row["arguments"])
        cells.append((row["id"], _state(row["state"]), took, *made, cause[:120]))
        earlier = messages.earlier_attempts(row["earlier"], row["attempts"] or 0)
        cells += [("", "", "", "", "", "", line[:120]) for line in earlier]
    return table(("run (UTC)", "state", "took", "commit", "owner", "arguments", ""), cells)


def live_runs_text(runs: Sequence[LiveRun]) -> str:
    rows = [
        (
            r.id,
            _state(r.state),
            *map(clean, (r.name, r.owner, fold(r.nodes))),
            _arguments(r.arguments),
        )
        for r in runs
    ]
    headings = "run (UTC)", "state", "name", "owner", "nodes", "arguments"
    return table(headings, rows) if rows else "No run is live on these nodes."


def _arguments(words: Sequence[str]) -> str:
    """The end of them, where the runs of a sweep differ."""
    text = " ".join(clean(" ".join(words)).split())
    return text if len(text) <= 60 else f"…{text[-59:]}"


def _node(node: NodeStatus) -> tuple[str, ...]:
    silent = duration(min(rank["silent"] for rank in node.ranks)) if node.ranks else ""
    notes = [node.problem, node.dropped_lines and f"{node.dropped_lines} lines lost"]
    notes += [f"rank {r['rank']} is {r['state']}" for r in node.ranks if r["state"] == "stopped"]
    notes += [f"rank {rank} waits at a breakpoint, at {place}" for rank, place in node.breakpoints]
    ranks = spans(rank["rank"] for rank in node.ranks)
    return node.name, _state(node.state), ranks, silent, "; ".join(str(n) for n in notes if n)


def _state(state: str) -> str:
    return paint(state, STATE_COLOURS.get(state))
