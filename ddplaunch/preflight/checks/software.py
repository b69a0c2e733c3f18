"""Each node has what the job runs, and the same of it."""

from __future__ import annotations

import shlex
from collections.abc import Callable

from ddplaunch.preflight.checks.evidence import Evidence, Findings, Inspected, outliers
from ddplaunch.preflight.releases import torch_release

OLDEST_TORCH = (1, 8)
_VERSIONS: dict[str, Callable[[Inspected], str | None]] = {
    "torch": lambda one: one.facts["torch"],
    "NCCL": lambda one: one.facts["nccl"],
    "torch's CUDA": lambda one: one.facts["cuda"],
}


def release(one: Inspected) -> tuple[int, ...] | None:
    return torch_release(one.facts["torch"])


def activate(evidence: Evidence) -> Findings:
    for one in evidence.nodes:
        if evidence.prepared and (refusal := one.facts["refusal"]):
            yield one.problem(what=refusal[0], fix=refusal[1])


def workdir(evidence: Evidence) -> Findings:
    for one in evidence.nodes:
        if one.facts["disk"]["exists"]:
            continue
        if not one.facts["disk"]["writable"] and not evidence.prepared:
            what = f"The workdir {one.facts['workdir']} does not exist, and cannot be created."
            yield one.problem(what, "Set `workdir` to a folder that you may write to.")
        elif evidence.prepared:
            what = f"The workdir {one.facts['workdir']} does not exist, or cannot be entered."
            yield one.problem(what, "Correct `workdir`, or add `sync: .` to copy your code there.")


def python(evidence: Evidence) -> Findings:
    fix = "Set `activate` to the command that you type after logging in, or `python` to its path."
    for one in evidence.with_final_software:
        if not one.facts["python"]:
            yield one.problem(f"There is no `{one.node.python or 'python'}`.", fix)
        elif error := one.facts["python_error"]:
            yield one.problem(f"{one.facts['python']} cannot run the job: {error}", fix)


def torch(evidence: Evidence) -> Findings:
    for one in evidence.with_final_software:
        if one.facts["python_version"] and not one.facts["torch"]:
            yield one.problem(
                f"torch is not installed for {one.facts['python']}.",
                "Point `activate` or `python` to where it is, or install it in `setup`.",
            )
        elif (release(one) or OLDEST_TORCH) < OLDEST_TORCH:
            yield one.problem(f"torch {one.facts['torch']} is too old.", "Install 1.8 or later.")


def script(evidence: Evidence) -> Findings:
    spec = evidence.spec
    if not spec.entry or not evidence.prepared:
        return
    for one in evidence.nodes:
        # Without the job's python and PATH, only a script can be known to be missing.
        sure = one.facts["python_version"] or spec.launch or spec.run[0].endswith(".py")
        if sure and one.facts["disk"]["exists"] and one.facts["entry"]["kind"] == "missing":
            yield one.problem(
                f"`{shlex.join(spec.entry)}` is not found from {one.facts['workdir']}.",
                f"Correct `{'launch' if spec.launch else 'run'}` or `workdir`, "
                "or add `sync: .` to copy your code there.",
            )


def versions(evidence: Evidence) -> Findings:
    fix = "Install the same on every node, or point `activate` to environments that match."
    nodes = evidence.with_final_software
    on_gpus = any(one.share.gpus for one in nodes)
    for label, version in _VERSIONS.items():
        for one, usual in outliers(nodes, version):
            what = f"{label} is {version(one)} here, and {version(usual)} on {usual.node.name}."
            fatal = {"torch": release(one) != release(usual), "NCCL": on_gpus}.get(label)
            yield one.problem(what, fix, warning=not fatal)


def script_differs(evidence: Evidence) -> Findings:
    if not evidence.prepared:
        return
    scripts = [one for one in evidence.nodes if one.facts["entry"]["path"]]
    for one, usual in outliers(scripts, lambda one: one.facts["entry"]["sha256"]):
        yield one.warning(
            f"{one.facts['entry']['path']} differs from the one on {usual.node.name}.",
            "Add `sync: .` to run the same code everywhere.",
        )
