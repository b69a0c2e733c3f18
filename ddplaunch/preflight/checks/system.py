"""Disks, limits and logins that would end a job hours after it started."""

from __future__ import annotations

import re
from collections.abc import Iterable

from ddplaunch.node.facts.storage import Disk
from ddplaunch.preflight.checks.evidence import Evidence, Findings
from ddplaunch.units import size

LOW_SHM = 1 << 30
LOW_DISK = 1 << 30
LOW_OPEN_FILES = 4096
_SHARED = re.compile(
    r"nfs4?|lustre|gpfs|ceph|beegfs|wekafs|cifs|smb3|panfs|virtiofs"
    r"|fuse(\.(?!.*(overlay|merger)).+)?"
)


def shm(evidence: Evidence) -> Findings:
    for one in evidence.nodes:
        space = one.facts["shm"]
        if not space["exists"] or (space["size"] and space["free"] < LOW_SHM):
            free = size(space["free"] if space["exists"] else 0, binary=True)
            yield one.warning(
                f"/dev/shm has {free} free. NCCL and data loaders die when it fills.",
                "Empty or enlarge it; start a container with `--shm-size=16g` or `--ipc=host`.",
            )


def disk(evidence: Evidence) -> Findings:
    for one in evidence.nodes:
        space = one.facts["disk"]
        # Some network file systems report no size at all.
        low = max(LOW_DISK, min(space["size"] // 50, 10 * LOW_DISK))
        if space["size"] and space["free"] < low:
            yield one.warning(
                f"The disk under {one.facts['workdir']} has "
                f"{size(space['free'], binary=True)} free.",
                "Make room for checkpoints, or move `workdir`.",
            )


def throwaway_disk(evidence: Evidence) -> Findings:
    for one in evidence.nodes:
        space = one.facts["disk"]
        if space["mount"] == "/" and space["type"] in ("overlay", "aufs", "fuse.fuse-overlayfs"):
            yield one.warning(
                f"{one.facts['workdir']} is on the container's own disk, and goes when it does.",
                "Put `workdir` on a volume, such as /workspace, or save checkpoints to one.",
            )


def shared_workdir(evidence: Evidence) -> Findings:
    head, spec = evidence.nodes[0], evidence.spec
    for one in evidence.nodes if spec.restarts and spec.checkpoints is None else ():
        if not is_shared([head.facts["disk"], one.facts["disk"]]):
            yield one.problem(
                f"It does not share its workdir with {head.node.name}, so after a restart the "
                "nodes would not see the same checkpoint.",
                "Add `checkpoints: out/`, with the path that the script saves to. If it saves "
                "outside the workdir, or not at all, add `checkpoints: none`.",
            )


def open_files(evidence: Evidence) -> Findings:
    for one in evidence.nodes:
        if 0 <= one.facts["open_files"] < LOW_OPEN_FILES:
            yield one.warning(
                f"A process may open only {one.facts['open_files']} files, and data loaders "
                "use one for each tensor that they share.",
                "Raise `nofile` in /etc/security/limits.conf, or with `--ulimit nofile=65536`.",
            )


def logout(evidence: Evidence) -> Findings:
    for one in evidence.nodes:
        if one.facts["logout"]["kills"]:
            yield one.warning(
                "systemd will kill the job when this login ends (KillUserProcesses).",
                "Add your user to `KillExcludeUsers` in /etc/systemd/logind.conf.",
            )


def is_shared(disks: Iterable[Disk]) -> bool:
    """Whether they are one folder, wherever each node mounts it."""

    def identity(disk: Disk) -> str:
        if _SHARED.fullmatch(disk["type"]):
            return disk["source"].rstrip("/") + disk["path"].rstrip("/")
        return disk["inode"]

    return len(set(map(identity, disks))) == 1
