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
        """Put back what has been deleted, or else move elsewhere. Raises OSError."""
        with suppress(OSError):
            if self.folder:  # A script may have been given this path.
                with suppress(FileExistsError):
                    os.mkdir(self.folder, 0o700)
                if _is_ours(self.folder):
                    return self._fill(self.folder)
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
        self._fill(tempfile.mkdtemp(prefix=name, dir=place))

    def _fill(self, folder: str) -> None:
        _check_room(folder)
        for name in set(self._files) - set(os.listdir(folder)):
            descriptor = os.open(os.path.join(folder, name), os.O_WRONLY | os.O_CREAT, 0o700)
            with open(descriptor, "w", encoding="utf-8") as file:
                file.write(self._files[name])
        self.folder = folder


def remove(layout: Layout) -> None:
    for prefix in _prefixes(layout):
        for folder in glob.glob(glob.escape(prefix) + "*"):
            with suppress(OSError):
                if _is_ours(folder):
                    shutil.rmtree(folder, ignore_errors=True)


def _is_ours(folder: str) -> bool:
    return os.lstat(folder).st_uid == os.getuid()


def _prefixes(layout: Layout) -> list[str]:
    """/tmp first, where torchrun itself would write."""
    name = f"ddplaunch-{layout.key}-{layout.run}-"
    return [f"/tmp/{name}", f"/dev/shm/{name}", os.path.join(layout.folder, "scratch")]


def _check_room(folder: str) -> None:
    disk = os.statvfs(folder)
    no_blocks = disk.f_blocks and disk.f_bavail * disk.f_frsize < ROOM
    if no_blocks or (disk.f_files and disk.f_favail < 1000):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), folder)
