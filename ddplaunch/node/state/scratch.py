"""The folder for our hook and torchrun's own files, which goes when the run ends."""

from __future__ import annotations

import errno
import glob
import os
import shutil
import tempfile
from contextlib import suppress

from .layout import Layout

ROOM = 1 << 20


class Scratch:
    def __init__(self, layout: Layout, files: dict[str, str]) -> None:
        self.folder = ""
        self._layout = layout
        self._files = files

    def renew(self) -> None:
        """Move elsewhere if the folder has been deleted, or its disk is full. Raises OSError."""
        with suppress(OSError):
            if self.folder and set(self._files) <= set(os.listdir(self.folder)):
                return _check_room(self.folder)
        *others, last = _prefixes(self._layout)
        for prefix in others:
            with suppress(OSError):
                return self._make(prefix)
        return self._make(last)

    def hooked(self, variables: dict[str, str]) -> dict[str, str]:
        """The variables with which Python finds our `sitecustomize` first."""
        search = filter(None, [self.folder, variables.get("PYTHONPATH")])
        return {**variables, "PYTHONPATH": ":".join(search)}

    def _make(self, prefix: str) -> None:
        place, name = os.path.split(prefix)
        _check_room(place)
        folder = tempfile.mkdtemp(prefix=name, dir=place)
        for name, text in self._files.items():
            with open(os.path.join(folder, name), "w", encoding="utf-8") as file:
                file.write(text)
        self.folder = folder


def remove(layout: Layout) -> None:
    for prefix in _prefixes(layout):
        for folder in glob.glob(glob.escape(prefix) + "*"):
            with suppress(OSError):
                if os.lstat(folder).st_uid == os.getuid():
                    shutil.rmtree(folder, ignore_errors=True)


def _prefixes(layout: Layout) -> list[str]:
    """/tmp first, where torchrun itself would write."""
    name = f"ddplaunch-{layout.key}-{layout.run}-"
    return [f"/tmp/{name}", f"/dev/shm/{name}", os.path.join(layout.folder, "scratch")]


def _check_room(folder: str) -> None:
    disk = os.statvfs(folder)
    no_blocks = disk.f_blocks and disk.f_bavail * disk.f_frsize < ROOM
    if no_blocks or (disk.f_files and disk.f_favail < 1000):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), folder)
