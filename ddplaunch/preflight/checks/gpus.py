"""Each worker gets a GPU that works and is free."""

from __future__ import annotations

from ddplaunch.preflight.checks.evidence import Evidence, Findings, Inspected, origin
from ddplaunch.preflight.devices import nccl_host, visible_gpus
from ddplaunch.units import size

OLDEST_DRIVER = {"11": 450, "12": 525, "13": 580}  # By CUDA's major release.
DESKTOP_MIB = 1024  # What a display may take without any job running.
NEEDED_MIB = 512  # About what a CUDA context takes before the first tensor.
_CUDA, _HIP = "CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"
_USE_CPU = "For a job on the CPU, set `gpus: 0`."


def driver(evidence: Evidence) -> Findings:
    for one in evidence.nodes:
        if (error := one.facts["gpus"]["error"]) and one.node.gpus not in (0, ()):
            fix = f"Make `nvidia-smi` work there; after a driver update, reboot. {_USE_CPU}"
            yield one.problem(error, fix, warning=_may_mean_cpu(one))
    for one in evidence.with_final_software:
        cuda, installed = one.facts["cuda"] or "", one.facts["gpus"]["driver"] or ""
        needed = OLDEST_DRIVER.get(cuda.partition(".")[0], 0)
        major = installed.partition(".")[0]
        if one.share.gpus and major.isdigit() and int(major) < needed:
            yield one.warning(
                f"torch's CUDA {cuda} needs driver {needed} or later, and this is {installed}.",
                "Unless NVIDIA's compatibility package is there, install torch for an older CUDA.",
            )


def uncounted(evidence: Evidence) -> Findings:
    """What is left to say when `driver` is skipped."""
    for one in evidence.nodes:
        if one.facts["gpus"]["error"] and one.node.gpus == one.node.procs == "auto":
            what = "Its GPUs could not be counted, so it runs only one rank."
            yield one.warning(what, "Set `gpus` to their number.")


def count(evidence: Evidence) -> Findings:
    holders: dict[tuple[object, str], str] = {}
    working = [one for one in evidence.nodes if not one.facts["gpus"]["error"]]
    for one in working:
        # An AMD node's GPUs count only once its ROCm torch is there.
        if not one.facts["gpus"]["amd"] or one in evidence.with_final_software:
            yield from _wrong_share(one)
        for gpu in one.share.gpus:
            holder = holders.setdefault((nccl_host(one.node), gpu["uuid"]), one.node.name)
            if holder != one.node.name:
                what = f"GPU {gpu['index']} is also given to {holder}."
                yield one.problem(what, "Give each entry its own `gpus`.")
    if example := next((one for one in working if one.share.gpus), None):
        for one in working:
            if not one.share.gpus and one.node.gpus == "auto":
                yield one.warning(
                    f"It has no GPU to use, while {example.node.name} has. NCCL needs one a rank.",
                    "Remove the node, or set `gpus: 0` on it if the job uses gloo.",
                )


def busy(evidence: Evidence) -> Findings:
    for one in evidence.nodes:
        loads = {load["uuid"]: load for load in one.facts["gpu_loads"]}
        for gpu in one.share.gpus:
            if not (load := loads.get(gpu["uuid"])):
                continue
            used, total = load["used"] or 0, load["total"]
            if load["processes"] or used > DESKTOP_MIB:
                who = ", ".join(load["processes"][:3]) or "a process that cannot be seen from here"
                amounts = (size(mib << 20, binary=True) for mib in (used, total or 0))
                memory = f": {' of '.join(amounts)}" if total else ""
                full = total is not None and total - used < NEEDED_MIB
                yield one.problem(
                    f"GPU {gpu['index']} is in use by {who}{memory}.",
                    "End that process, or list free GPUs in `gpus`.",
                    warning=not (full or (load["exclusive"] and "mps-server" not in who)),
                )


def cpu_torch(evidence: Evidence) -> Findings:
    for one in evidence.nodes if evidence.spec.launch else ():
        if one.facts["gpus"]["amd"] and not one.facts["gpus"]["devices"] and one.node.gpus != 0:
            what = "Its AMD GPUs get no rank, since there is no ROCm torch before the script runs."
            yield one.warning(what, f"Set `activate` to the script's environment. {_USE_CPU}")
    for one in evidence.with_final_software:
        found = one.facts["gpus"]
        if found["amd"] and one.facts["torch"] and not found["devices"]:
            if one.node.gpus != 0 and not _may_mean_cpu(one):
                what = f"torch {one.facts['torch']} is not built for ROCm, and cannot use AMD GPUs."
                yield one.warning(what, f"Install a ROCm build. {_USE_CPU}")
        elif one.share.gpus and _torch_lacks_cuda(one):
            yield one.problem(
                f"torch {one.facts['torch']} is built without CUDA, and cannot use the GPUs.",
                f"Install a CUDA build. {_USE_CPU}",
                warning=_may_mean_cpu(one),
            )


def _wrong_share(one: Inspected) -> Findings:
    asked, given, found = one.node.gpus, one.share.gpus, one.facts["gpus"]
    wanted = len(asked) if isinstance(asked, tuple) else 0 if asked == "auto" else asked
    variable = _HIP if found["amd"] and _HIP in one.user_variables else _CUDA
    if wanted and not found["devices"]:
        what = "`gpus` asks for GPUs, and the node has none."
        yield one.problem(what, f"For workers on the CPU, write `procs: {wanted}` in its place.")
    elif len(given) < wanted and isinstance(asked, tuple):
        real = [gpu["index"] for gpu in found["devices"]]
        absent = ", ".join(str(index) for index in asked if index not in real)
        yield one.problem(f"There is no GPU {absent}.", f"Choose `gpus` from {real}.")
    elif len(given) < wanted:
        limit = "" if found["visible"] is None else " under its CUDA_VISIBLE_DEVICES"
        what = f"`gpus` is {wanted}, and the node has {len(given)} to give{limit}."
        yield one.problem(what, "Lower `gpus`, or leave it out to use them all.")
    elif 0 < len(given) < one.share.procs and not _torch_lacks_cuda(one):
        yield one.problem(
            f"`procs` is {one.share.procs}, more workers than GPUs ({len(given)}).",
            f"NCCL refuses two ranks on one GPU: lower `procs` or leave it out. {_USE_CPU}",
        )
    elif (
        variable in one.user_variables and list(given) != visible_gpus(found)[: len(given) or None]
    ):
        yield one.problem(
            f"{origin(one.node, variable)} would put the workers on other GPUs than this entry's.",
            "Remove it, and list the indices in `gpus`.",
        )


def _may_mean_cpu(one: Inspected) -> bool:
    """A spec that sets `procs` and not `gpus` may be for a job on the CPU."""
    return one.node.gpus == "auto" and one.node.procs != "auto"


def _torch_lacks_cuda(one: Inspected) -> bool:
    return bool(one.facts["torch"]) and not one.facts["cuda"] and not one.facts["gpus"]["amd"]
