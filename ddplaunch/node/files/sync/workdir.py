"""A workdir, and its record of what earlier syncs left there."""

from __future__ import annotations

import errno
import fcntl
import json
import os
import stat
import threading
from contextlib import ExitStack, suppress
from typing import Any, Collection

from ...rpc.session import Refusal
from ..signatures import alike, is_folder, lineage, sign, stamp

STATE = ".ddplaunch/sync"
DATA_STATE = ".ddplaunch/data"
STALE_LOCK = 30.0


class Workdir:
    """Given the paths of `data`, it is about those alone. They have a record of their own."""

    def __init__(self, root: str, data: Collection[str] = ()) -> None:
        self.root = os.path.realpath(root)
        self.data = data
        self.state_name = DATA_STATE if data else STATE
        self.state = f"{self.root}/{self.state_name}"
        self.held = ExitStack()  # Unwound when the sync ends.
        self.version = ""  # Of the launcher's tree, if the record matches one.
        self.source = ""  # The launcher's folder that was last synced here.
        self.ignored: set[str] = set()  # Paths that were sent although git ignores them.
        self.signatures: dict[str, str] = {}
        self.stamps: dict[str, int] = {}
        self.found: set[str] = set()  # Were here before any sync, so none may remove them.
        self._folders = {""}  # Known to be real folders, not links.
        self._on_the_way = {part for path in data for part in lineage(path)}
        self._read_before: dict[str, tuple[int, str]] = {}  # Stamps and signatures.

    def lock(self) -> bool:
        if os.path.realpath(self.state) != self.state:
            what = f"{self.state_name} in the workdir leads through a link."
            raise Refusal(what, "Remove the link.")
        os.makedirs(self.state, exist_ok=True)
        # The lock's file has a second use: it hides this folder from git.
        lock = os.open(f"{self.state}/.gitignore", os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
        self.held.callback(os.close, lock)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            has_locks = error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)
            if has_locks or not self._lock_without_flock():
                return False
        if not os.fstat(lock).st_size:
            os.write(lock, b"*\n")
        return True

    def _lock_without_flock(self) -> bool:
        """For Lustre and the like. The holder keeps touching a folder, so a dead one is noticed."""
        lock, clock = f"{self.state}/lock", f"{self.state}/.gitignore"
        try:
            os.mkdir(lock)
        except FileExistsError:
            with suppress(FileNotFoundError):
                os.utime(clock)  # The file server's time may not be this node's.
                if os.stat(clock).st_mtime - os.stat(lock).st_mtime > STALE_LOCK:
                    os.rmdir(lock)
            return False
        released = threading.Event()

        def keep_touching() -> None:
            with suppress(OSError):
                while not released.wait(STALE_LOCK / 10):
                    os.utime(lock)

        threading.Thread(target=keep_touching, daemon=True).start()
        self.held.callback(os.rmdir, lock)
        self.held.callback(released.set)
        return True

    def load(self) -> None:
        if record := self._read("record"):
            self.version, self.found = record["version"], set(record["found"])
            self.source, self.ignored = record.get("source", ""), set(record.get("ignored", ()))
            self.signatures = dict(zip(record["paths"], record["signatures"]))
            self.stamps = dict(zip(record["paths"], record["stamps"]))
        if interrupted := self._read("intent"):
            for path, signature in interrupted.items():
                if alike(self.look(path), signature):
                    self.remember(path, signature)
            self.version = ""
            self.save()

    def recorded_version(self) -> str:
        return str((self._read("record") or {}).get("version"))

    def note_intent(self, writes: dict[str, str]) -> None:
        """If we are killed while making `writes`, the next sync must not take them for edits."""
        self._write("intent", writes)

    def save(self) -> None:
        record = {
            "version": self.version,
            "source": self.source,
            "ignored": list(self.ignored),
            "paths": list(self.signatures),
            "signatures": list(self.signatures.values()),
            "stamps": [self.stamps[path] for path in self.signatures],
            "found": list(self.found),
        }
        self._write("record", record)
        with suppress(FileNotFoundError):
            os.unlink(f"{self.state}/intent")

    def remember(self, path: str, signature: str) -> None:
        self.signatures[path] = signature
        self.stamps[path] = stamp(self._status(path))

    def forget(self, path: str) -> None:
        self.signatures.pop(path, None)
        self.stamps.pop(path, None)
        self.found.discard(path)
        self._folders.discard(path)

    def recorded(self) -> dict[str, str]:
        """Without the data of other specs that use this workdir."""
        if not self.data:
            return self.signatures
        inside = tuple(f"{path}/" for path in self.data)
        return {
            path: signature
            for path, signature in self.signatures.items()
            if path.startswith(inside) or path in self._on_the_way
        }

    def drift(self) -> dict[str, str | None]:
        """The present signature of each recorded path that has changed. None if it is gone."""
        suspects = []
        for path in self.recorded():
            try:
                if stamp(self._status(path)) != self.stamps[path]:
                    suspects.append(path)
            except OSError:
                suspects.append(path)
        # Behind a folder that has become a link, files look untouched.
        if folders := tuple(f"{path}/" for path in suspects if is_folder(self.signatures[path])):
            suspects += [path for path in self.recorded() if path.startswith(folders)]
        drift = {path: self.look(path) for path in suspects}
        only_touched = {p: now for p, now in drift.items() if now and now == self.signatures[p]}
        for path, signature in only_touched.items():
            self.remember(path, signature)
            del drift[path]
        if only_touched:
            self.save()
        return drift

    def look(self, path: str) -> str | None:
        """The signature of what is at `path`. None if nothing is, or if a link leads there."""
        if not self.has_folder(path.rpartition("/")[0]):
            return None
        try:
            status = self._status(path)
        except FileNotFoundError:
            return None
        if stamp(status) == self.stamps.get(path):
            return self.signatures[path]
        if self._read_before.get(path, (None,))[0] != stamp(status):
            self._read_before[path] = stamp(status), sign(f"{self.root}/{path}", status)
        return self._read_before[path][1]

    def has_folder(self, path: str) -> bool:
        if path not in self._folders and self.has_folder(path.rpartition("/")[0]):
            with suppress(FileNotFoundError):
                if stat.S_ISDIR(self._status(path).st_mode):
                    self._folders.add(path)
        return path in self._folders

    def _status(self, path: str) -> os.stat_result:
        """A folder that `data` names may be a link, which is how it gets onto a larger disk."""
        file = f"{self.root}/{path}"
        return os.stat(file) if path in self._on_the_way and os.path.isdir(file) else os.lstat(file)

    def _read(self, name: str) -> Any:
        """With no record, or a damaged one, nothing counts as ours, which is the safe side."""
        with suppress(FileNotFoundError, ValueError), open(f"{self.state}/{name}", "rb") as file:
            return json.loads(file.read())
        return None

    def _write(self, name: str, value: object) -> None:
        draft = f"{self.state}/draft"
        with suppress(FileNotFoundError):
            os.unlink(draft)
        with open(draft, "x") as file:
            file.write(json.dumps(value))
        os.replace(draft, f"{self.state}/{name}")
