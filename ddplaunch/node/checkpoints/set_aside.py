"""Where the job's files go when they are in a snapshot's way."""

from __future__ import annotations

import errno
import os
import time
from pathlib import PurePath


class SetAside:
    def __init__(self, workdir: str, home: str) -> None:
        self.folders: list[str] = []  # That have got files, as paths in the workdir.
        self._workdir = workdir
        self._home = os.path.relpath(home, workdir)
        self._name = f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}"

    def move(self, path: str) -> str:
        """Returns its new path. It stays on its disk, since a copy could fill another."""
        nearer = (
            f"{parent}/.ddplaunch-set-aside" for parent in list(PurePath(path).parents)[-2::-1]
        )
        for root in (f"{self._home}/set-aside", *nearer):
            folder = f"{root}/{self._name}"
            target = f"{self._workdir}/{folder}/{path}"
            os.makedirs(os.path.dirname(target), exist_ok=True)
            try:
                os.rename(f"{self._workdir}/{path}", target)
            except OSError as error:
                if error.errno != errno.EXDEV:
                    raise
            else:
                self.folders += [folder] * (folder not in self.folders)
                return target
        raise OSError(errno.EXDEV, "It cannot be moved aside on its own disk", path)
