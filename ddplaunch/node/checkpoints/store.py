"""Our copies on one node: manifests, and each file's content under its digest."""

from __future__ import annotations

import errno
import fcntl
import hashlib
import json
import os
import shutil
import threading
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO, Collection, Iterable, Iterator

from .manifest import Manifest, all_versions, contents

BLOCK = 1 << 20
UNANNOUNCED = 15.0  # How long a content is waited for that nobody has told us to fetch.


class Store:
    def __init__(self, workdir: str, name: str) -> None:
        self.home = os.path.join(workdir, ".ddplaunch", "checkpoints")
        self.folder, self._lock = _claim(os.path.join(self.home, name))
        self._changed = threading.Condition()
        self._expected: Collection[str] = ()
        self._arriving: dict[str, str] = {}  # Where each is growing.
        shutil.rmtree(f"{self.folder}/partial", ignore_errors=True)
        self.make_folders()

    def close(self) -> None:
        os.close(self._lock)

    def make_folders(self) -> None:
        for part in ("contents", "manifests", "partial"):
            os.makedirs(f"{self.folder}/{part}", exist_ok=True)
        if not os.path.exists(ignore := f"{self.home}/.gitignore"):
            with open(ignore, "w") as file:
                file.write("*\n")

    def read_json(self, name: str) -> Any:
        with suppress(FileNotFoundError, ValueError), open(f"{self.folder}/{name}", "rb") as file:
            return json.load(file)
        return None

    def write_json(self, name: str, value: object) -> None:
        with self._partial() as (file, path):
            file.write(json.dumps(value).encode())
            file.flush()
            os.replace(path, f"{self.folder}/{name}")

    def manifest(self, snapshot: str) -> Manifest | None:
        manifest: Manifest | None = self.read_json(f"manifests/{snapshot}")
        return manifest

    def held(self) -> set[str]:
        return set(os.listdir(f"{self.folder}/contents"))

    def room(self, next_save: int) -> int:
        """The bytes that we may add, leaving the job enough for its next save and a little more."""
        disk = os.statvfs(self.folder)
        if not disk.f_blocks:  # Some network file systems report no size.
            return 1 << 60
        spare = min(disk.f_blocks * disk.f_frsize // 20, 1 << 30)
        return disk.f_bavail * disk.f_frsize - spare - next_save

    def add(self, blocks: Iterable[bytes]) -> str:
        digest = hashlib.sha256()
        with self._partial() as (file, path):
            for block in blocks:
                digest.update(block)
                file.write(block)
            file.flush()
            os.replace(path, self._path(digest.hexdigest()))
        return digest.hexdigest()

    def expect(self, wanted: Collection[str]) -> None:
        """Others may ask for these before they have arrived here."""
        with self._changed:
            self._expected = wanted
            self._changed.notify_all()

    def receive(self, content: str, blocks: Iterable[bytes]) -> None:
        with self._partial() as (file, path):
            self._announce(content, path)
            try:
                for block in blocks:
                    file.write(block)
                    file.flush()
                    self._announce(content, path)
                os.replace(path, self._path(content))
            finally:
                self._announce(content, None)

    def send(self, content: str, size: int) -> Iterator[bytes]:
        """Its blocks, as they arrive if it is still on its way here."""
        with self._changed:
            while not (file := self._open(content)):
                if not self._changed.wait(UNANNOUNCED) and content not in self._expected:
                    raise FileNotFoundError(errno.ENOENT, "A copy of a checkpoint is missing")
        with file:
            while size:
                with self._changed:
                    while os.fstat(file.fileno()).st_size <= file.tell():
                        if content not in self._arriving:
                            raise OSError(errno.EIO, "A copy of a checkpoint was cut short")
                        self._changed.wait(1)
                block = file.read(min(size, BLOCK))
                size -= len(block)
                yield block

    def copy_out(self, content: str, target: BinaryIO) -> None:
        """The copies are never flushed to the disk, so a loss of power may have damaged one."""
        digest = hashlib.sha256()
        with open(self._path(content), "rb", buffering=0) as file:
            for block in blocks_of(file):
                digest.update(block)
                target.write(block)
        if digest.hexdigest() != content:
            os.unlink(self._path(content))
            raise OSError(errno.EIO, "A copy of a checkpoint was damaged")

    def prune(self, snapshots: Collection[str], also: Collection[str]) -> None:
        """Keep only what these snapshots name, and the contents in `also`."""
        kept = set(also)
        for name in os.listdir(f"{self.folder}/manifests"):
            if name not in snapshots:
                os.unlink(f"{self.folder}/manifests/{name}")
            elif manifest := self.manifest(name):
                kept.update(contents(all_versions(manifest)))
        for content in self.held() - kept:
            os.unlink(self._path(content))

    def _path(self, content: str) -> str:
        return f"{self.folder}/contents/{content}"

    def _open(self, content: str) -> BinaryIO | None:
        for path in (self._arriving.get(content, ""), self._path(content)):
            with suppress(FileNotFoundError):
                return open(path, "rb", buffering=0)
        return None

    def _announce(self, content: str, path: str | None) -> None:
        with self._changed:
            if path:
                self._arriving[content] = path
            else:
                self._arriving.pop(content, None)
            self._changed.notify_all()

    @contextmanager
    def _partial(self) -> Iterator[tuple[BinaryIO, str]]:
        path = f"{self.folder}/partial/{os.urandom(8).hex()}"
        try:
            with open(path, "xb") as file:
                yield file, path
        finally:
            with suppress(FileNotFoundError):
                os.unlink(path)


def blocks_of(file: BinaryIO) -> Iterator[bytes]:
    return iter(lambda: file.read(BLOCK), b"")


def lock(path: str, wait: bool) -> int:
    """The descriptor that holds it. Raises BlockingIOError."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
    except BlockingIOError:
        os.close(descriptor)
        raise
    except OSError:  # Lustre may have no locks.
        pass
    return descriptor


def _claim(base: str) -> tuple[str, int]:
    """A folder, and its lock. Nodes that share a workdir each get one."""
    number = 0
    while True:
        folder = f"{base}.{number}"
        os.makedirs(folder, 0o700, exist_ok=True)
        with suppress(BlockingIOError):
            return folder, lock(f"{folder}/lock", wait=False)
        number += 1
