"""Our copies on one node: manifests, and each file's content under its digest.

Where room is short, a file of the job's own stands in for the copy of it. The job may rewrite that
file at any time, and a loss of power may damage a copy, so whatever is read here is verified,
except a copy that is passed on as soon as it is made.
"""

from __future__ import annotations

import errno
import fcntl
import hashlib
import json
import os
import shutil
import threading
import time
from contextlib import contextmanager, suppress
from io import FileIO
from typing import Any, Callable, Collection, Iterable, Iterator

from .draft import Draft
from .manifest import Manifest, all_versions, contents
from .packs import Packs

BLOCK = 1 << 18  # It stays in the processor's cache from one step to the next.
SMALL = 1 << 14
LEAST_PACK, FULL_PACK = 8, 64  # In contents.
UNANNOUNCED = 15.0  # How long a content is waited for that nobody has told us to fetch.
SIGN_OF_LIFE = 1.0  # How often a sender that waits for its own source says so.

Add = Callable[[Iterable[bytes], int], str]


class Store:
    def __init__(self, workdir: str, name: str) -> None:
        self.home = os.path.join(workdir, ".ddplaunch", "checkpoints")
        self.folder, self._lock = _claim(os.path.join(self.home, name))
        self.stand_ins: dict[str, str] = {}  # The job's files, by content.
        self._changed = threading.Condition()
        self._expected: Collection[str] = ()
        self._arriving: dict[str, str] = {}  # Where each is growing.
        self._fresh: set[str] = set()  # Copied since the last pruning, and not yet passed on.
        self._named: dict[str, Collection[str]] = {}  # The contents of some of the manifests.
        shutil.rmtree(f"{self.folder}/partial", ignore_errors=True)
        self.make_folders()
        self._packs = Packs(self.folder, self.write)

    def close(self) -> None:
        os.close(self._lock)

    def make_folders(self) -> None:
        for part in ("contents", "packs", "manifests", "partial"):
            os.makedirs(f"{self.folder}/{part}", exist_ok=True)
        if not os.path.exists(ignore := f"{self.home}/.gitignore"):
            with open(ignore, "w") as file:
                file.write("*\n")

    def read_json(self, name: str) -> Any:
        with suppress(FileNotFoundError, ValueError), open(f"{self.folder}/{name}", "rb") as file:
            return json.load(file)
        return None

    def write(self, name: str, data: bytes | memoryview) -> None:
        with self._draft() as draft:
            draft.write(data)
            draft.keep_as(f"{self.folder}/{name}")

    def manifest(self, snapshot: str) -> Manifest | None:
        manifest: Manifest | None = self.read_json(f"manifests/{snapshot}")
        return manifest

    def add_manifest(self, snapshot: str, text: str, named: Collection[str]) -> None:
        self.write(f"manifests/{snapshot}", text.encode())
        self._named[snapshot] = named

    def held(self) -> set[str]:
        return self.copies() | self.stand_ins.keys()

    def copies(self) -> set[str]:
        return self._packs.contents().union(os.listdir(f"{self.folder}/contents"))

    def room(self, next_save: int) -> int:
        """The bytes that we may add, leaving the job enough for its next save and a little more."""
        disk = os.statvfs(self.folder)
        if not disk.f_blocks:  # Some network file systems report no size.
            return 1 << 60
        spare = min(disk.f_blocks * disk.f_frsize // 20, 1 << 30)
        return disk.f_bavail * disk.f_frsize - spare - next_save

    def add(self, blocks: Iterable[bytes]) -> str:
        digest = hashlib.sha256()
        with self._draft() as draft:
            for block in blocks:
                digest.update(block)
                draft.write(block)
            content = digest.hexdigest()
            self._fresh.add(content)
            draft.keep_as(self._path(content))
        return content

    @contextmanager
    def adding(self) -> Iterator[Add]:
        """Like `add`, given also the size. Small contents are only stored by the end."""
        small: dict[str, bytes] = {}

        def add(blocks: Iterable[bytes], size: int) -> str:
            if size > SMALL:
                return self.add(blocks)
            if len(small) >= FULL_PACK:
                self._add_small(small)
            data = b"".join(blocks)
            content = hashlib.sha256(data).hexdigest()
            small[content] = data
            return content

        try:
            yield add
        finally:
            self._add_small(small)

    def expect(self, wanted: Collection[str]) -> None:
        """Others may ask for these before they have arrived here."""
        self._expected = wanted

    def send(self, wanted: Iterable[tuple[str, int]]) -> Iterator[bytes]:
        """Messages that hold these contents end to end. An empty one means that more will come."""
        waiting: list[bytes] = []
        length, sent_at = 0, time.monotonic()
        for content, size in wanted:
            for block in self._read(content, size, to_pass_on=True):
                if block:
                    waiting.append(block)
                    length += len(block)
                # Nothing is held back while we wait, since our source may be waiting for it.
                pauses = not block and (waiting or time.monotonic() - sent_at >= SIGN_OF_LIFE)
                if pauses or length >= BLOCK:
                    yield b"".join(waiting)
                    waiting, length, sent_at = [], 0, time.monotonic()
        if waiting:
            yield b"".join(waiting)

    def receive(self, wanted: Iterable[tuple[str, int]], message: Callable[[], bytes]) -> None:
        """What another node's `send` gives. Those who wait for it are woken once a message."""
        rest = memoryview(b"")
        small: dict[str, memoryview] = {}

        def take(most: int) -> memoryview:
            nonlocal rest
            while most and not rest:
                self._add_small(small)
                self._wake_readers()
                rest = memoryview(message())
            piece, rest = rest[:most], rest[most:]
            return piece

        try:
            for content, size in wanted:
                if len(piece := take(size)) == size <= SMALL:
                    small[content] = piece
                else:
                    self._receive_in_pieces(content, size, piece, take)
            self._add_small(small)
        finally:
            self._wake_readers()

    def copy_out(self, content: str, size: int, target: str) -> None:
        """Without the room for another copy, ours is moved there."""
        path = self._path(content)
        if is_short := self.room(size) < size:
            self._packs.unpack(content)
        # With a second link, it is also a file that was set aside, which the job must not rewrite.
        if is_short and os.path.exists(path) and os.stat(path).st_nlink == 1:
            for _ in self._read(content, size):
                pass
            shutil.move(path, target)
        else:
            with open(target, "wb") as file:
                file.writelines(self._read(content, size))

    def keep(self, content: str, path: str) -> None:
        """`path` is about to go, or has been set aside. It may be all that we have of `content`."""
        with suppress(OSError):  # There is a copy already, or it is on another disk.
            os.link(path, self._path(content))

    def discard(self, contents: Collection[str]) -> None:
        for content in contents:
            with suppress(FileNotFoundError):
                os.unlink(self._path(content))
        self._packs.discard(contents)

    def prune(self, snapshots: Collection[str], also: Collection[str]) -> None:
        """Keep only what these snapshots name, and the contents in `also`."""
        kept = set(also)
        self._fresh.clear()
        self._named = {name: named for name, named in self._named.items() if name in snapshots}
        for name in os.listdir(f"{self.folder}/manifests"):
            if name not in snapshots:
                os.unlink(f"{self.folder}/manifests/{name}")
            elif name in self._named:
                kept.update(self._named[name])
            elif manifest := self.manifest(name):
                kept.update(contents(all_versions(manifest)))
        self.discard(self.copies() - kept)

    def _path(self, content: str) -> str:
        return f"{self.folder}/contents/{content}"

    def _draft(self) -> Draft:
        return Draft(f"{self.folder}/partial")

    def _add_small(self, small: dict[str, bytes] | dict[str, memoryview]) -> None:
        """Empties `small`."""
        if len(small) >= LEAST_PACK:
            self._packs.add(small)
        else:
            for content, data in small.items():
                self.write(f"contents/{content}", data)
            self._packs.discard(small)  # Only the new copy may count as fresh.
        self._fresh.update(small)
        small.clear()

    def _receive_in_pieces(
        self, content: str, size: int, piece: memoryview, take: Callable[[int], memoryview]
    ) -> None:
        with self._draft() as draft:
            self._arriving[content] = draft.path
            try:
                draft.write(piece)
                while size := size - len(piece):
                    draft.write(piece := take(size))
                draft.keep_as(self._path(content))
                self._fresh.add(content)
            finally:
                if self._arriving.get(content) == draft.path:  # Or a later fetch has it.
                    self._arriving.pop(content, None)

    def _read(self, content: str, size: int, to_pass_on: bool = False) -> Iterator[bytes]:
        """Its blocks, even while it is arriving here. The last comes only if all is well.

        An empty one comes before each wait.
        """
        if not size:
            return
        asked_at = time.monotonic()
        while (found := self._find(content)) is None:
            if content not in self._expected and time.monotonic() > asked_at + UNANNOUNCED:
                raise FileNotFoundError(errno.ENOENT, "A copy of a checkpoint is missing")
            yield b""
            self._wait(lambda: self._has_or_gets(content))
        if isinstance(found, bytes):
            blocks: Iterable[bytes] = [found]
        else:
            blocks = self._follow(content, found, size)
            to_pass_on = to_pass_on and found.name != self.stand_ins.get(content)
        # A new copy has just been hashed, here or on the node where its chain began.
        is_new = content in self._arriving or content in self._fresh
        digest = None if to_pass_on and is_new else hashlib.sha256()
        self._fresh.discard(content)
        for block in blocks:
            if digest:
                digest.update(block)
                if len(block) == size and digest.hexdigest() != content:
                    break
            size -= len(block)
            yield block
        if size:
            self.discard([content])
            raise OSError(errno.EIO, "A copy of a checkpoint was damaged")

    def _follow(self, content: str, file: FileIO, size: int) -> Iterator[bytes]:
        def can_read() -> bool:
            is_growing = self._arriving.get(content) == file.name
            return not is_growing or os.fstat(file.fileno()).st_size > file.tell()

        with file:
            while size:
                while not can_read():
                    yield b""
                    self._wait(can_read)
                if not (block := file.read(min(size, BLOCK))):
                    return
                size -= len(block)
                yield block

    def _find(self, content: str) -> bytes | FileIO | None:
        if (packed := self._packs.read(content)) is not None:
            return packed
        for path in self._arriving.get(content), self._path(content), self.stand_ins.get(content):
            if path:
                with suppress(FileNotFoundError):
                    return FileIO(path)
        return None

    def _has_or_gets(self, content: str) -> bool:
        is_here = content in self._packs or os.path.exists(self._path(content))
        return is_here or content in self._arriving

    def _wait(self, is_over: Callable[[], bool]) -> None:
        with self._changed:
            self._changed.wait_for(is_over, SIGN_OF_LIFE)

    def _wake_readers(self) -> None:
        with self._changed:
            self._changed.notify_all()


def blocks_of(file: FileIO, size: int, check: Callable[[], None] = lambda: None) -> Iterator[bytes]:
    """Its first `size` bytes."""
    while size and (block := file.read(min(size, BLOCK))):
        check()
        size -= len(block)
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
