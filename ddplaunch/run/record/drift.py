"""What has changed between a recorded run and its rerun. Pure."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from ddplaunch.errors import Problem
from ddplaunch.node.facts.code import MAX_FILES, Version
from ddplaunch.workdir.listing import some

if TYPE_CHECKING:
    from ddplaunch.preflight.survey import Facts

SHOWN = 8


def code_drift(before: Version, now: Version) -> str | None:
    """New files do not count: a job writes some, and code reaches others only by a changed file."""
    # In a record of 0.1.0, a large file has only the first half of its digest, made from its size.
    changed = [
        name
        for name, old in before["files"].items()
        if not now["files"].get(name, "").startswith(old)
    ]
    # Files beyond those compared may be what a commit changed.
    if not changed and (before["commit"] == now["commit"] or len(before["files"]) < MAX_FILES):
        return None
    commits = [(code["commit"] or "none")[:10] for code in (before, now)]
    moved = f" (commit {' → '.join(commits)})" if commits[0] != commits[1] else ""
    return f"The code has changed{moved}: {some(changed, SHOWN) or 'see git'}."


def node_drift(before: Mapping[str, Facts], now: Mapping[str, Facts]) -> Iterator[Problem]:
    for name, facts in now.items():
        for topic, old, new in zip(_TOPICS, _traits(before[name]), _traits(facts), strict=True):
            changes = [
                f"{key} {old.get(key) or 'none'} → {new.get(key) or 'none'}"
                for key in sorted(old.keys() | new.keys())
                if old.get(key) != new.get(key)
            ]
            if changes:
                yield Problem(name, f"{topic} changed: {some(changes, SHOWN)}.", warning=True)


_TOPICS = ("Packages have", "Drivers have", "The node has")


def _traits(facts: Facts) -> tuple[Mapping[str, str | None], ...]:
    names = [gpu["name"] for gpu in facts["gpus"]["devices"]]
    gpus = ", ".join(f"{names.count(name)} × {name}" for name in dict.fromkeys(names))
    return (
        {"python": facts["python_version"], **facts["packages"]},
        {"NVIDIA driver": facts["gpus"]["driver"], "CUDA": facts["cuda"], "NCCL": facts["nccl"]},
        {"hostname": facts["hostname"], "GPUs": gpus},
    )
