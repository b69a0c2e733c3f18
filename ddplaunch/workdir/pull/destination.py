"""The local folder that `pull` fills. It writes nowhere else, and replaces only its own copies.

It keeps a ledger of what was written, and the files that have partly arrived.
"""

from __future__ import annotations

import fcntl
import hashlib
import json
import os
import posixpath
import stat
from contextlib import suppress
from pathlib import Path

from ddplaunch.errors import Problem, SpecError
from ddplaunch.node.files.pull import File
from ddplaunch.node.files.signatures import stamp

_STATE = ".ddplaunch/pull"


class NotPulled(Exception):
    """Why one file was left out: what, and the fix."""


class Destination:
    """Names are paths inside the folder. An `origin` names one version of a node's file."""

    def __init__(self, root: Path) -> None:
        self.root = root
        (root / _STATE).mkdir(parents=True, exist_ok=True)
        self._ledger = (root / _STATE / "ledger").open("a+b", buffering=0)
        try:
            fcntl.flock(self._ledger, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self.close()
            what = f"Another pull is writing to {root}."
            raise SpecError(Problem("", what, "Wait for it, or pick another folder.")) from None
        self._written: dict[str, tuple[str, int]] = {}
        self._ledger.seek(0)
        for line in self._ledger.read().splitlines():
            with suppress(ValueError):  # Torn by a crash.
                name, origin, local = json.loads(line)
                self._written[name] = origin, local
        self._partials = {path.stem: path for path in (root / _STATE).glob("*.*")}

    def close(self) -> None:
        self._ledger.close()

    def look(self, name: str) -> os.stat_result | None:
        """What is at `name`, reached through real folders only."""
        parts = name.split("/")
        reserved = f"{_STATE}/".startswith(f"{name.casefold()}/"[: len(_STATE) + 1])
        if reserved or "\0" in name or not {"", ".", ".."}.isdisjoint(parts):
            raise NotPulled(f"The name {name!r} is not allowed in {self.root}.", "Rename it.")
        path = self.root
        with suppress(FileNotFoundError):
            for part in parts[:-1]:
                path /= part
                if not stat.S_ISDIR(path.lstat().st_mode):
                    raise self.in_the_way(path)
            return (path / parts[-1]).lstat()
        return None

    def origin(self, name: str, status: os.stat_result) -> str | None:
        """None unless pull wrote it, and nobody has changed it since."""
        origin, local = self._written.get(name, (None, None))
        return origin if local == stamp(status) else None

    def names_from(self, node: str) -> list[str]:
        """Of the copies that earlier pulls have brought from a node, and that are still here."""
        its = (name for name, (origin, _) in self._written.items() if origin.startswith(f"{node} "))
        return [name for name in its if os.path.lexists(self.root / name)]

    def partial(self, name: str, origin: str) -> Path:
        """Where the file is downloaded to. A partial copy of another version is deleted."""
        path = self.root / _STATE / f"{_short(name)}.{_short(origin)}"
        if (earlier := self._partials.pop(path.stem, path)) != path:
            earlier.unlink(missing_ok=True)
        return path

    def finish(self, name: str, origin: str, file: File) -> None:
        partial, target = self.partial(name, origin), self.root / name
        if (status := self.look(name)) and not self.origin(name, status):
            raise self.in_the_way(target)
        if file.link:
            partial.unlink(missing_ok=True)
            partial.symlink_to(file.link)
        else:
            partial.chmod(file.mode & 0o777 | 0o600)
            if status:  # Without this, a power cut could lose both copies.
                with partial.open("rb") as arrived:
                    os.fsync(arrived.fileno())
            os.utime(partial, ns=(file.modified, file.modified))
        target.parent.mkdir(parents=True, exist_ok=True)
        partial.replace(target)
        self._written[name] = origin, stamp(target.lstat())
        self._ledger.write(b"\n" + json.dumps([name, *self._written[name]]).encode())

    @staticmethod
    def in_the_way(path: Path) -> NotPulled:
        what = f"{path} is in the way: pull did not write it, or it has been edited since."
        return NotPulled(what, "Move it, or pull into another folder.")


def stays_inside(name: str, target: str) -> bool:
    """Whether a link points into the folder. A `..` after a name could leave by another link."""
    parts = [part for part in target.split("/") if part not in ("", ".")]
    ups = parts.count("..")
    return not posixpath.isabs(target) and ".." not in parts[ups:] and ups <= name.count("/")


def _short(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:24]
