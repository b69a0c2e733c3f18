"""What has arrived of an interrupted upload, and whether the rest will fit."""

from __future__ import annotations

import os
from typing import TypedDict

from ...rpc.session import Session
from .staging import Staging
from .survey import workdirs


class Shortage(TypedDict):
    folder: str
    unit: str  # "bytes" or "inodes".
    needed: int
    free: int


def arrived(session: Session) -> dict[str, int]:
    """Sizes, by `staged_name`."""
    return Staging(workdirs[session]).sizes()


def shortage(session: Session, needs: dict[str, tuple[int, int]]) -> Shortage | None:
    """`needs` has the bytes and the number of the files that are to go under each path."""
    workdir = workdirs[session]
    staging = Staging(workdir)
    by_disk: dict[int, dict[str, list[str]]] = {}
    for path in needs:
        folder = staging.folder_for(path)
        device = os.stat(os.path.dirname(folder)).st_dev
        by_disk.setdefault(device, {}).setdefault(folder, []).append(path)
    for folders in by_disk.values():
        size = count = 0
        for folder, paths in folders.items():
            used_size, used_count = staging.taken(folder)  # It is either kept or cleared.
            size += sum(needs[path][0] for path in paths) - used_size
            count += sum(needs[path][1] for path in paths) - used_count
        where = os.path.dirname(folder)
        disk = os.statvfs(where)
        where = workdir.root if where == workdir.state else where
        free = (disk.f_bavail if os.geteuid() else disk.f_bfree) * disk.f_frsize
        if disk.f_blocks and free < size:  # A file system that does not say has a total of 0.
            return Shortage(folder=where, unit="bytes", needed=size, free=free)
        if disk.f_files and disk.f_favail < count:
            return Shortage(folder=where, unit="inodes", needed=count, free=disk.f_favail)
    return None
