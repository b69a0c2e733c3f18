"""What the node itself knows about a failure, in the words that the table of causes looks for."""

from __future__ import annotations

import os
import re
import time
from contextlib import suppress

_KERNEL = re.compile(r"NVRM: (Xid|GPU .* fallen off)|[Oo]ut of memory: Kill")
_MB = 1 << 20


class Evidence:
    """Made when an attempt starts, so that older events are not held against it."""

    def __init__(self, workdir: str) -> None:
        self._workdir = workdir
        self._since = time.monotonic()
        self._oom_kills = _oom_kills()

    def gather(self, pid: int | None, killed: bool) -> list[str]:
        found = [
            line
            for line in _kernel_log(self._since)
            if _KERNEL.search(line) and ("NVRM" in line or f"process {pid} " in line)
        ][-5:]
        if killed and _oom_kills() > self._oom_kills:
            found.append("out-of-memory kill recorded by the cgroup")
        with suppress(OSError):
            disk, shm = os.statvfs(self._workdir), os.statvfs("/dev/shm")
            if disk.f_blocks and (free := disk.f_bavail * disk.f_frsize // _MB) < 16:
                found.append(f"disk full: {free} MB free under {self._workdir}")
            if shm.f_bavail < shm.f_blocks / 20:
                free, size = (
                    blocks * shm.f_frsize // _MB for blocks in (shm.f_bavail, shm.f_blocks)
                )
                found.append(f"/dev/shm full: {free} MB free of {size} MB")
        return found


def _oom_kills() -> int:
    """Our cgroup's count, in either version. A container has its own cgroup at the mount's root."""
    paths = []
    with suppress(OSError), open("/proc/self/cgroup") as file:
        for _, controllers, path in (line.strip().split(":", 2) for line in file):
            if controllers == "memory":
                paths += [f"memory{folder}/memory.oom_control" for folder in (path, "")]
            elif not controllers:
                paths += [f"{folder}/memory.events" for folder in (path, "")]
    for path in paths:
        with suppress(OSError), open(f"/sys/fs/cgroup/{path}") as file:
            if count := re.search(r"^oom_kill (\d+)", file.read(), re.MULTILINE):
                return int(count[1])
    return 0


def _kernel_log(since: float) -> list[str]:
    """Empty where only root may read it."""
    lines = []
    with suppress(OSError):
        log = os.open("/dev/kmsg", os.O_RDONLY | os.O_NONBLOCK)
        try:
            while record := os.read(log, 8192).decode(errors="replace"):
                fields, _, text = record.partition(";")
                if int(fields.split(",")[2]) / 1e6 >= since:
                    lines.append(text.partition("\n")[0])
        finally:
            os.close(log)
    return lines
