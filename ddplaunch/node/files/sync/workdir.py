"""A workdir, and its record of what earlier syncs left there."""

from __future__ import annotations

import errno
import fcntl
import json
import os
import stat
from contextlib import ExitStack, suppress
from typing import Any

from ...rpc.session import Refusal
from ..signatures import alike, is_folder, sign, stamp

STATE = ".ddplaunch/sync"


class Workdir:
    def __init__(self, root: str) -> None:
        self.root = os.path.realpath(root)
        self.state = f"{self.root}/{STATE}"
        self.held = ExitStack()  # Unwound when the sync ends.
        self.version = ""  # Of the launcher's tree, if the record matches one.
        self.signatures: dict[str, str] = {}
        self.stamps: dict[str, int] = {}
        self.found: set[str] = set()  # Were here before any sync, so none may remove them.
        self._folders = {""}

    def lock(self) -> bool:
        if os.path.realpath(self.state) != self.state:
            raise Refusal(f"{STATE} in the workdir leads through a link.", "Remove the link.")
        os.makedirs(self.state, exist_ok=True)
        # The lock's file has a second use: it hides this folder from git.
        lock = os.open(f"{self.state}/.gitignore", os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
        self.held.callback(os.close, lock)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            if error.errno not in (errno.ENOSYS, errno.ENOLCK):  # Lustre may have no locks.
                return False
        if not os.fstat(lock).st_size:
            os.write(lock, b"*\n")
        return True

    def load(self) -> None:
        if record := self._read("record"):
            self.version, self.found = record["version"], set(record["found"])
            self.signatures = dict(zip(record["paths"], record["signatures"]))
            self.stamps = dict(zip(record["paths"], record["stamps"]))
        if interrupted := self._read("intent"):
            for path, signature in interrupted.items():
                if alike(self.look(path), signature):
                    self.remember(path, signature)
            self.version = ""
            self.save()

    def intend(self, writes: dict[str, str]) -> None:
        """If we are killed while making `writes`, the next sync must not take them for edits."""
        self._write("intent", writes)

    def save(self) -> None:
        record = {
            "version": self.version,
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
        self.stamps[path] = stamp(os.lstat(f"{self.root}/{path}"))

    def forget(self, path: str) -> None:
        self.signatures.pop(path, None)
        self.stamps.pop(path, None)
        self.found.discard(path)
        self._folders.discard(path)

    def drift(self) -> dict[str, str | None]:
        """What now stands at each recorded path whose stamp has moved."""
        moved = []
        root = os.open(self.root, os.O_RDONLY)
        self.held.callback(os.close, root)
        for path, recorded in self.stamps.items():
            try:
                if stamp(os.lstat(path, dir_fd=root)) != recorded:
                    moved.append(path)
            except OSError:
                moved.append(path)
        # Behind a folder that has become a link, files look untouched.
        if folders := tuple(f"{path}/" for path in moved if is_folder(self.signatures[path])):
            moved += [path for path in self.stamps if path.startswith(folders)]
        drift = {path: self.look(path) for path in moved}
        touched = {path: now for path, now in drift.items() if now and now == self.signatures[path]}
        for path, signature in touched.items():
            self.remember(path, signature)
            del drift[path]
        if touched:
            self.save()
        return drift

    def look(self, path: str) -> str | None:
        """The signature of what is at `path`. Nothing is, if the way there is through a link."""
        if not self.has_folder(path.rpartition("/")[0]):
            return None
        try:
            status = os.lstat(f"{self.root}/{path}")
        except FileNotFoundError:
            return None
        if stamp(status) == self.stamps.get(path):
            return self.signatures[path]
        return sign(f"{self.root}/{path}", status)

    def is_ours(self, path: str) -> bool:
        """Whether a sync wrote it, and nobody has changed it since."""
        return path not in self.found and alike(self.look(path), self.signatures.get(path))

    def has_folder(self, path: str) -> bool:
        if path not in self._folders and self.has_folder(path.rpartition("/")[0]):
            with suppress(FileNotFoundError):
                if stat.S_ISDIR(os.lstat(f"{self.root}/{path}").st_mode):
                    self._folders.add(path)
        return path in self._folders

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
