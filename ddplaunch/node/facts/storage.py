"""The disk under the workdir, and /dev/shm."""

from __future__ import annotations

import os
import re
from typing import TypedDict

from ..system import machine
from .reading import read


class Disk(TypedDict):
    exists: bool  # If not, the rest is about the nearest folder above that does.
    writable: bool
    free: int  # Bytes.
    size: int
    mount: str
    type: str
    source: str
    path: str  # Within the file system, wherever that is mounted.
    inode: str  # Equal only for one folder on one running machine.


def disk(folder: str, root: str = "/") -> Disk:
    real = nearest = os.path.realpath(folder)
    while not os.path.isdir(nearest):
        nearest = os.path.dirname(nearest)
    space, status = os.statvfs(nearest), os.stat(nearest)
    inside, mount, kind, source = _mount(real, read(root, "proc/self/mountinfo"))
    below = os.path.relpath(real, nearest)
    return {
        "exists": real == nearest and os.access(real, os.X_OK),
        "writable": os.access(nearest, os.W_OK),
        "free": space.f_bavail * space.f_frsize,
        "size": space.f_blocks * space.f_frsize,
        "mount": mount,
        "type": kind,
        "source": source,
        "path": os.path.normpath(os.path.join(inside, os.path.relpath(real, mount))),
        "inode": f"{machine.identity()} {status.st_dev} {status.st_ino} {below}",
    }


def _mount(path: str, mountinfo: str) -> tuple[str, str, str, str]:
    found = ("/", "/", "", "")
    for line in mountinfo.split("\n"):
        fields = [
            re.sub(r"\\([0-7]{3})", lambda escape: chr(int(escape[1], 8)), field)
            for field in line.split(" ")
        ]
        if "-" in fields[6:]:
            inside, mount = fields[3:5]
            kind, source = fields[fields.index("-", 6) + 1 :][:2]
            if f"{path}/".startswith(mount.rstrip("/") + "/") and len(mount) >= len(found[1]):
                found = inside, mount, kind, source
    return found
