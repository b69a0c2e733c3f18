"""What `plan` and `check` show."""

from __future__ import annotations

import shlex
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from ddplaunch.display.style import BOLD, DIM, clean, count, paint
from ddplaunch.launch.plan import Plan
from ddplaunch.spec.resolved import Node, Spec, Sync

if TYPE_CHECKING:
    from ddplaunch.launch.up import Checked


def plan_data(plan: Plan) -> dict[str, Any]:
    spec = plan.spec
    nodes = [
        {**vars(node), **commands, "procs": peer["procs"], "address": peer["address"]}
        for node, commands, peer in zip(
            spec.machines, plan.commands, plan.job["peers"], strict=True
        )
    ]
    return {**vars(spec), "nodes": nodes[: len(spec.nodes)], "spares": nodes[len(spec.nodes) :]}


def plan_text(plan: Plan) -> str:
    spec = plan.spec
    spares = f" and {count(len(spec.spares), 'spare')}" if spec.spares else ""
    lines = [paint(f"{spec.name}: {count(len(spec.nodes), 'node')}{spares}", BOLD)]
    lines += _settings(spec, Spec(spec.name, spec.folder, spec.nodes, spec.run, spec.spares))
    for index, (node, commands) in enumerate(zip(spec.machines, plan.commands, strict=True)):
        role = f"node rank {index}" if index < len(spec.nodes) else "spare"
        lines += ["", f"{paint(node.name, BOLD)} ({role})"]
        lines += _settings(node, Node(node.name, node.name, env=node.env))
        rows = {
            "env": " ".join(
                f"{name}={shlex.quote(value)}" for name, value in commands["env"].items()
            ),
            "torchrun": commands["torchrun"] and shlex.join(commands["torchrun"]) + " SHIM",
            "script" if spec.launch else "each rank": shlex.join(commands["worker"]),
        }
        lines += [_row(label, text) for label, text in rows.items() if text]
    return "\n".join(lines)


def check_data(checked: Checked) -> dict[str, Any]:
    data = plan_data(checked.plan)
    for node, facts in zip(data["nodes"] + data["spares"], checked.survey.facts, strict=True):
        node["facts"] = facts
    return {
        "passed": checked.passed,
        "problems": checked.problems,
        "bandwidth": checked.bandwidth,
        **data,
    }


def check_text(checked: Checked) -> str:
    from ddplaunch.display.bandwidth import bandwidth_text
    from ddplaunch.display.tables import table

    survey, rows = checked.survey, []
    for node, facts, share, route in zip(
        checked.plan.spec.machines, survey.facts, survey.shares, survey.routes, strict=True
    ):
        gpus = f"{len(share.gpus)} × {share.gpus[0]['name']}" if share.gpus else "none"
        versions = facts["python_version"] or "-", facts["torch"] or "-"
        rows.append((node.name, route.address, route.interface, gpus, str(share.procs), *versions))
    nodes = table(("node", "address", "interface", "GPUs", "ranks", "python", "torch"), rows)
    if checked.passed:
        nodes += f"\n{clean(survey.summary)}"
    if checked.bandwidth:
        nodes += f"\n\n{bandwidth_text(checked.bandwidth)}"
    return f"{plan_text(checked.plan)}\n\n{nodes}" if checked.passed else nodes


def _settings(actual: Spec | Node, default: Spec | Node) -> list[str]:
    """The keys that differ from their defaults."""
    changed = {key: value for key, value in vars(actual).items() if value != getattr(default, key)}
    return [_row(key, _value(value)) for key, value in changed.items()]


def _value(value: Any) -> str:
    if isinstance(value, tuple):
        return shlex.join(map(str, value))
    if isinstance(value, Sync):
        return value.source + f", without {_value(value.exclude)}" * bool(value.exclude)
    if hasattr(value, "__dataclass_fields__"):
        return ", ".join(f"{key} {_value(part)}" for key, part in asdict(value).items() if part)
    return f"{value:g} s" if isinstance(value, float) else str(value)


def _row(label: str, text: str) -> str:
    return f"  {paint(f'{label:<13}', DIM)} " + clean(text).strip().replace("\n", "\n" + " " * 16)
