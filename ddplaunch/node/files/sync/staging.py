"""Where files wait until all of an upload has arrived. Data stays there if it is interrupted."""

from __future__ import annotations

import os
import stat
from contextlib import suppress
from hashlib import sha256
from typing import Collection, Iterable, Iterator

from ..signatures import lineage, mode_of
from .workdir import Workdir

ON_OTHER_DISK = ".ddplaunch-incoming"


def staged_name(path: str, signature: str) -> str:
    """Whatever has this name is the beginning of that very content."""
    return sha256(os.fsencode(f"{signature} {path}")).hexdigest()[:24]


class Staging:
    def __init__(self, workdir: Workdir) -> None:
        self._workdir = workdir
        self._usual = f"{workdir.state}/incoming"
        self._by_root = {root: self._on_the_disk_of(root) for root in workdir.data}
        self._folders = {self._usual, *self._by_root.values()}

    def folder_for(self, path: str) -> str:
        return next((self._by_root[p] for p in lineage(path) if p in self._by_root), self._usual)

    def sizes(self) -> dict[str, int]:
        """Of the files that are waiting, by name."""
        return {entry.name: entry.stat().st_size for entry in self._entries() if _is_file(entry)}

    def taken(self, folder: str) -> tuple[int, int]:
        """The bytes and the inodes that are in use in one of the folders."""
        entries = self._entries([folder])
        blocks = [entry.stat(follow_symlinks=False).st_blocks for entry in entries]
        return 512 * sum(blocks), len(blocks)

    def prepare(self, put: dict[str, str]) -> None:
        """Of what an interrupted upload left, only that stays which is part of `put`."""
        self.clear({staged_name(*pair) for pair in put.items()} if self._workdir.data else ())
        for folder in set(map(self.folder_for, put)):
            os.makedirs(folder, 0o700, exist_ok=True)

    def write(self, path: str, signature: str, offset: int, blocks: Iterable[bytes]) -> str:
        """`blocks` is the content from `offset` on. Returns where it waits."""
        staged, mode = f"{self.folder_for(path)}/{staged_name(path, signature)}", mode_of(signature)
        if stat.S_ISLNK(mode):
            os.symlink(b"".join(blocks), staged)
        elif stat.S_ISDIR(mode):
            os.mkdir(staged)
        else:
            flags = os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW
            try:
                descriptor = os.open(staged, flags, 0o600)
            except PermissionError:  # A read-only file, which had all but reached its place.
                os.chmod(staged, 0o600)
                descriptor = os.open(staged, flags, 0o600)
            with open(descriptor, "wb", 4096) as file:
                file.seek(offset)
                file.writelines(blocks)
        return staged

    def clear(self, but: Collection[str] = ()) -> None:
        for folder in filter(os.path.islink, self._folders):
            os.unlink(folder)
        for entry in list(self._entries()):
            if not (entry.name in but and _is_file(entry)):
                (os.rmdir if entry.is_dir(follow_symlinks=False) else os.unlink)(entry)
        for folder in self._folders:
            with suppress(OSError):
                os.rmdir(folder)

    def _entries(self, folders: Iterable[str] = ()) -> Iterator[os.DirEntry[str]]:
        for folder in folders or self._folders:
            if not os.path.islink(folder):
                with suppress(FileNotFoundError), os.scandir(folder) as entries:
                    yield from entries

    def _on_the_disk_of(self, root: str) -> str:
        """A rename cannot cross disks, and the workdir's own may be far too small."""
        workdir = self._workdir
        nearest = next(filter(workdir.has_folder, lineage(root)), "")
        folder = os.path.realpath(f"{workdir.root}/{nearest}")
        is_same = os.stat(folder).st_dev == os.stat(workdir.state).st_dev
        return self._usual if is_same else f"{folder}/{ON_OTHER_DISK}"


def _is_file(entry: os.DirEntry[str]) -> bool:
    return entry.is_file(follow_symlinks=False)
