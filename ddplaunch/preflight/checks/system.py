"""Disks, limits and logins that would end a job hours after it started."""

from __future__ import annotations

import re

from ddplaunch.preflight.checks.evidence import Evidence, Findings, Inspected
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
    if evidence.spec.restarts:
        head = evidence.nodes[0]
        for one in evidence.nodes:
            if _folder(one) != _folder(head):
                yield one.warning(
                    f"It does not share its workdir with {head.node.name}, so after a restart it "
                    "will not find a checkpoint that only rank 0 saved.",
                    "Save to shared storage, or have rank 0 load the file and broadcast it.",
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
        if one.facts["logout"]["removes_ipc"]:
            yield one.warning(
                "systemd may delete the job's shared memory when you log out (RemoveIPC).",
                "Run `loginctl enable-linger` there, once.",
            )


def _folder(one: Inspected) -> str:
    """Equal for one folder, wherever each node mounts it."""
    space = one.facts["disk"]
    if _SHARED.fullmatch(space["type"]):
        return space["source"].rstrip("/") + space["path"].rstrip("/")
    return space["inode"]
