"""Which files are open for writing on this machine, as far as this user can see.

It only reads /proc. A lease would see more, but could make the writer's next `open` fail.
"""

from __future__ import annotations

import os
import stat
from contextlib import suppress


class Writers:
    """As of the moment when it is made."""

    def __init__(self) -> None:
        self._open: set[tuple[int, int]] = set()  # Device and inode.
        # Inode and name. On btrfs and overlays, the device in `maps` is not the one in `stat`.
        self._mapped: set[tuple[int, bytes]] = set()
        for pid in filter(str.isdigit, os.listdir("/proc") if os.path.isdir("/proc") else ()):
            with suppress(OSError):  # Another user's, or just ended.
                self._read_descriptors(pid)
                self._read_maps(pid)

    def has_open(self, path: str, device: int, inode: int) -> bool:
        return (device, inode) in self._open or any(
            inode == mapped and name == os.fsencode(os.path.basename(os.path.realpath(path)))
            for mapped, name in self._mapped
        )

    def _read_descriptors(self, pid: str) -> None:
        for number in os.listdir(f"/proc/{pid}/fd"):
            link = f"/proc/{pid}/fd/{number}"
            with suppress(OSError):
                if os.lstat(link).st_mode & stat.S_IWUSR:  # A link's mode is how it was opened.
                    status = os.stat(link)
                    self._open.add((status.st_dev, status.st_ino))

    def _read_maps(self, pid: str) -> None:
        """A file can be written through memory after it is closed, and its times need not move."""
        with open(f"/proc/{pid}/maps", "rb") as maps:
            for line in maps:
                if b"w-s " in line and not line.endswith(b" (deleted)\n"):
                    fields = line.rstrip(b"\n").split(None, 5)
                    self._mapped.add((int(fields[4]), os.path.basename(fields[-1])))
