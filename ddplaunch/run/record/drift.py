"""What has changed between a recorded run and its rerun. Pure."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from ddplaunch.errors import Problem
from ddplaunch.node.facts.code import MAX_FILES, Code

if TYPE_CHECKING:
    from ddplaunch.preflight.survey import Facts

SHOWN = 8


def code_drift(before: Code, now: Code) -> str | None:
    """New files do not count: a job writes some, and code reaches others only by a changed file."""
    changed = [name for name, digest in before["files"].items() if now["files"].get(name) != digest]
    # Files beyond those compared may be what a commit changed.
    if not changed and (before["commit"] == now["commit"] or len(before["files"]) < MAX_FILES):
        return None
    commits = [(code["commit"] or "none")[:10] for code in (before, now)]
    moved = f" (commit {' → '.join(commits)})" if commits[0] != commits[1] else ""
    return f"The code has changed{moved}: {_some(changed) or 'see git'}."


def node_drift(before: Mapping[str, Facts], now: Mapping[str, Facts]) -> Iterator[Problem]:
    for name, facts in now.items():
        for topic, old, new in zip(_TOPICS, _traits(before[name]), _traits(facts), strict=True):
            changes = [
                f"{key} {old.get(key) or 'none'} → {new.get(key) or 'none'}"
                for key in sorted(old.keys() | new.keys())
                if old.get(key) != new.get(key)
            ]
            if changes:
                yield Problem(name, f"{topic} changed: {_some(changes)}.", warning=True)


_TOPICS = ("Packages have", "Drivers have", "The node has")


def _traits(facts: Facts) -> tuple[Mapping[str, str | None], ...]:
    names = [gpu["name"] for gpu in facts["gpus"]["devices"]]
    gpus = ", ".join(f"{names.count(name)} × {name}" for name in dict.fromkeys(names))
    return (
        {"python": facts["python_version"], **facts["packages"]},
        {"NVIDIA driver": facts["gpus"]["driver"], "CUDA": facts["cuda"], "NCCL": facts["nccl"]},
        {"hostname": facts["hostname"], "GPUs": gpus},
    )


def _some(items: Sequence[str]) -> str:
    more = f" and {len(items) - SHOWN} more" if len(items) > SHOWN else ""
    return ", ".join(items[:SHOWN]) + more
