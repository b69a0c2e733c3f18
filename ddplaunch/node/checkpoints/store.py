"""Our copies on one node: manifests, and each file's content under its digest.

Where room is short, a file of the job's own stands in for the copy of it. The job may rewrite that
file at any time, and a loss of power may damage a copy, so whatever is read here is verified.
"""

from __future__ import annotations

import errno
import fcntl
import hashlib
import json
import os
import shutil
import threading
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO, Callable, Collection, Iterable, Iterator

from .manifest import Manifest, all_versions, contents

BLOCK = 1 << 20
UNANNOUNCED = 15.0  # How long a content is waited for that nobody has told us to fetch.


class Store:
    def __init__(self, workdir: str, name: str) -> None:
        self.home = os.path.join(workdir, ".ddplaunch", "checkpoints")
        self.folder, self._lock = _claim(os.path.join(self.home, name))
        self.stand_ins: dict[str, str] = {}  # The job's files, by content.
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
        return self.copies() | self.stand_ins.keys()

    def copies(self) -> set[str]:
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

    def read(self, content: str, size: int) -> Iterator[bytes]:
        """Its blocks, even while it is arriving here. The last comes only if all is well."""
        with self._changed:
            while not (file := self._open(content)):
                if not self._changed.wait(UNANNOUNCED) and content not in self._expected:
                    raise FileNotFoundError(errno.ENOENT, "A copy of a checkpoint is missing")
            # What is just arriving has been verified by the node where its chain began.
            digest = None if content in self._arriving else hashlib.sha256()
        with file:
            while size:
                self._await_more(content, file)
                block = file.read(min(size, BLOCK))
                size -= len(block)
                if digest:
                    digest.update(block)
                if not block or (digest and not size and digest.hexdigest() != content):
                    self.discard([content])
                    raise OSError(errno.EIO, "A copy of a checkpoint was damaged")
                yield block

    def copy_out(self, content: str, size: int, target: str) -> None:
        """Without the room for another copy, ours is moved there."""
        path = self._path(content)
        # With a second link, it is also a file that was set aside, which the job must not rewrite.
        if self.room(size) < size and os.path.exists(path) and os.stat(path).st_nlink == 1:
            for _ in self.read(content, size):
                pass
            shutil.move(path, target)
        else:
            with open(target, "wb") as file:
                file.writelines(self.read(content, size))

    def keep(self, content: str, path: str) -> None:
        """`path` is about to go, or has been set aside. It may be all that we have of `content`."""
        with suppress(OSError):  # There is a copy already, or it is on another disk.
            os.link(path, self._path(content))

    def discard(self, contents: Iterable[str]) -> None:
        for content in contents:
            with suppress(FileNotFoundError):
                os.unlink(self._path(content))

    def prune(self, snapshots: Collection[str], also: Collection[str]) -> None:
        """Keep only what these snapshots name, and the contents in `also`."""
        kept = set(also)
        for name in os.listdir(f"{self.folder}/manifests"):
            if name not in snapshots:
                os.unlink(f"{self.folder}/manifests/{name}")
            elif manifest := self.manifest(name):
                kept.update(contents(all_versions(manifest)))
        self.discard(self.copies() - kept)

    def _path(self, content: str) -> str:
        return f"{self.folder}/contents/{content}"

    def _open(self, content: str) -> BinaryIO | None:
        for path in (
            self._arriving.get(content, ""),
            self._path(content),
            self.stand_ins.get(content, ""),
        ):
            with suppress(FileNotFoundError):
                return open(path, "rb", buffering=0)
        return None

    def _await_more(self, content: str, file: BinaryIO) -> None:
        with self._changed:
            while content in self._arriving and os.fstat(file.fileno()).st_size <= file.tell():
                self._changed.wait(1)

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


def blocks_of(file: BinaryIO, check: Callable[[], None] = lambda: None) -> Iterator[bytes]:
    while block := file.read(BLOCK):
        check()
        yield block


def digest_of(blocks: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for block in blocks:
        digest.update(block)
    return digest.hexdigest()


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
