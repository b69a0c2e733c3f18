"""Puts an archive in a workdir: all of it is staged first, and then renamed into place.

An archive is a line of JSON, the `Order`, and then the content of each file in its `put`, from
its offset. Nodes in different states may get the same one, so each decides here what it needs and
may replace.
"""

from __future__ import annotations

import errno
import io
import json
import os
import signal
import stat
import time
import zlib
from contextlib import suppress
from typing import Any, Iterator, TypedDict

from ...rpc.session import Refusal, Session
from ..signatures import BLOCK, alike, is_folder, mode_of, sign, size_of
from .protection import Protection, Reason, is_stand_in
from .staging import Staging
from .survey import workdirs
from .workdir import Workdir

DAYS_KEPT = 7  # For what was removed. What `--overwrite` replaced is kept for good.


class Order(TypedDict):
    version: str
    source: str
    ignored: list[str]  # Sent although git ignores them.
    overwrite: bool
    put: dict[str, str]  # Signatures by path, folders before what they hold.
    offsets: dict[str, int]  # How much of these is staged already.
    keep: dict[str, str]  # The node has this content already.
    remove: list[str]  # Deleted from the source. The node keeps those that are protected.
    forget: list[str]  # Now ignored or excluded.


class Receipt(TypedDict):
    files: int
    bytes: int
    removed: list[str]
    kept: dict[str, Reason]  # No longer synced, but left in place.
    overwritten: str  # The folder that holds what `--overwrite` replaced, if anything.


def receive(session: Session) -> Receipt | None:
    """Install an archive from the launcher."""
    return install(session, from_launcher(session))


def from_launcher(session: Session) -> Iterator[bytes]:
    while chunk := session.receive().body:
        yield chunk
        session.send({"stop": False})


def install(session: Session, chunks: Iterator[bytes], is_whole: bool = False) -> Receipt | None:
    """None if the archive was cut short, and so nothing has changed.

    One that `is_whole` has every file of its version, so any other was deleted.
    """
    workdir = workdirs[session]
    archive = io.BufferedReader(_Decompressor(chunks), BLOCK)
    try:
        order: Order = json.loads(archive.readline())
        if is_whole:
            order["remove"] = list(workdir.signatures.keys() - order["put"] - set(order["forget"]))
        installation = _Installation(workdir, order)
        installation.stage(archive)
    except EOFError:
        return None
    except OSError:
        session.send({"stop": True})
        raise
    finally:
        for _ in chunks:  # The agent would mistake the remaining frames for calls.
            pass
    installation.verify()
    # A launcher that leaves now must not leave half of the code renamed.
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP])
    try:
        return installation.commit()
    finally:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGHUP])


class _Decompressor(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks
        self._data = io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not (count := self._data.readinto(buffer)):
            if not (chunk := next(self._chunks, b"")):
                raise EOFError
            self._data = io.BytesIO(zlib.decompress(chunk))
        return count


class _Installation:
    def __init__(self, workdir: Workdir, order: Order) -> None:
        self._workdir = workdir
        self._order = order
        self._staging = Staging(workdir)
        self._staged: dict[str, str] = {}
        self._receipt = Receipt(files=0, bytes=0, removed=[], kept={}, overwritten="")
        self._protection = Protection(workdir, order["source"], order["remove"], order["ignored"])
        self._id = time.strftime("%Y%m%d-%H%M%S-") + os.urandom(2).hex()
        for path in (*order["put"], *order["keep"], *order["remove"]):
            if not {"", ".", "..", ".ddplaunch"}.isdisjoint(path.split("/")):
                what = f"The path {path!r} does not belong in the workdir."
                raise Refusal(what, f"Remove {workdir.state_name}/record there, and sync again.")

    def stage(self, archive: io.BufferedReader[Any]) -> None:
        workdir, staging, put = self._workdir, self._staging, self._order["put"]
        if not workdir.data:
            workdir.held.callback(staging.clear)
        staging.prepare(put)
        for path, signature in put.items():
            offset, size = self._order["offsets"].get(path, 0), size_of(signature)
            blocks = (archive.read(min(BLOCK, size - at)) for at in range(offset, size, BLOCK))
            if alike(workdir.look(path), signature):
                self._order["keep"][path] = signature
                for _ in blocks:
                    pass
            else:
                self._staged[path] = staging.write(path, signature, offset, blocks)

    def verify(self) -> None:
        """The launcher vouches only for files that it has sent in one piece."""
        damaged = []
        for path in self._order["offsets"].keys() & self._staged.keys():
            staged = self._staged[path]
            if not alike(sign(staged, os.lstat(staged)), self._order["put"][path]):
                os.unlink(staged)
                damaged.append(path)
        if damaged:
            what = (
                f"What an interrupted upload left of {min(damaged)} was damaged, and is discarded."
            )
            raise Refusal(what, "Sync again.")

    def commit(self) -> Receipt:
        workdir, order = self._workdir, self._order
        workdir.note_intent({path: order["put"][path] for path in self._staged})
        self._empty_old_trash()
        self._remove_deleted()
        for path, staged in self._staged.items():
            self._put(path, staged)
        for path, signature in order["keep"].items():
            self._keep(path, signature)
        workdir.version, workdir.source = order["version"], order["source"]
        workdir.ignored = set(order["ignored"])
        workdir.save()
        self._staging.clear()
        return self._receipt

    def _remove_deleted(self) -> None:
        workdir, excluded = self._workdir, set(self._order["forget"])
        paths = sorted(workdir.signatures.keys() & {*self._order["remove"], *excluded})
        why: Reason = "data" if workdir.data else "ignored"
        reasons: dict[str, Reason | None] = {
            path: why if path in excluded else self._protection.reason_to_keep(path)
            for path in reversed(paths)  # What a folder holds comes before the folder.
            if workdir.look(path)
        }
        for path, reason in reasons.items():
            if is_folder(workdir.look(path)):
                if not reason:
                    with suppress(OSError):  # It holds something that stays.
                        os.rmdir(f"{workdir.root}/{path}")
            elif reason:
                self._receipt["kept"][path] = reason
            else:
                self._move_aside(path, "removed")
                self._receipt["removed"].append(path)
        for path in paths:
            workdir.forget(path)

    def _put(self, path: str, staged: str) -> None:
        workdir, signature = self._workdir, self._order["put"][path]
        if not workdir.has_folder(path.rpartition("/")[0]):
            raise _changed_meanwhile(path)
        if now := workdir.look(path):
            self._make_way(path, now, signature)
        if not stat.S_ISLNK(mode_of(signature)):
            _chmod(staged, mode_of(signature))
        _move(staged, f"{workdir.root}/{path}")
        workdir.forget(path)
        workdir.remember(path, signature)
        self._receipt["files"] += not is_folder(signature)
        self._receipt["bytes"] += size_of(signature)

    def _make_way(self, path: str, now: str, new: str) -> None:
        """An ordinary new version needs nothing: its rename replaces the old one."""
        workdir, protection = self._workdir, self._protection
        if is_folder(now):
            try:
                os.rmdir(f"{workdir.root}/{path}")
            except OSError:
                self._overwrite(path)
        elif not (alike(now, workdir.signatures.get(path)) and protection.may_replace(path, new)):
            self._overwrite(path)
        elif stat.S_IFMT(mode_of(now)) != stat.S_IFMT(mode_of(new)):
            self._move_aside(path, "removed")
            self._receipt["removed"].append(path)
        elif protection.is_other_source or is_stand_in(now, new):
            self._move_aside(path, "removed")

    def _keep(self, path: str, signature: str) -> None:
        workdir = self._workdir
        if not alike(now := workdir.look(path), signature):
            raise _changed_meanwhile(path)
        if not alike(workdir.signatures.get(path), signature):
            workdir.found.add(path)
        is_the_nodes_own = path in workdir.found and (workdir.data or is_folder(now))
        if now != signature and not is_the_nodes_own:
            _chmod(f"{workdir.root}/{path}", mode_of(signature))
        workdir.remember(path, signature)

    def _overwrite(self, path: str) -> None:
        if not self._order["overwrite"]:
            what = f"{path} is in the way, and may be the only copy."
            raise Refusal(what, "Move it, or give `--overwrite`.")
        self._receipt["overwritten"] = self._move_aside(path, "overwritten")

    def _move_aside(self, path: str, kind: str) -> str:
        folder = f"{self._workdir.state_name}/{kind}/{self._id}"
        target = f"{self._workdir.root}/{folder}/{path}"
        os.makedirs(os.path.dirname(target), exist_ok=True)
        _move(f"{self._workdir.root}/{path}", target)
        return folder

    def _empty_old_trash(self) -> None:
        trash = f"{self._workdir.state}/removed"
        if os.path.islink(trash):
            os.unlink(trash)
        with suppress(FileNotFoundError):
            for entry in list(os.scandir(trash)):
                if time.time() - entry.stat().st_mtime > DAYS_KEPT * 86400:
                    import shutil  # Slow to import.

                    shutil.rmtree(entry, ignore_errors=True)


def _chmod(path: str, mode: int) -> None:
    """Folders stay writable, or the next sync could not fill them."""
    os.chmod(path, stat.S_IMODE(mode) | (0o700 if stat.S_ISDIR(mode) else 0))


def _move(source: str, target: str) -> None:
    try:
        os.replace(source, target)
    except OSError as error:
        if error.errno != errno.EXDEV:  # Another disk is mounted inside the workdir.
            raise OSError(error.errno, error.strerror, target) from None
        import shutil

        draft = f"{os.path.dirname(target)}/.ddplaunch-{os.urandom(8).hex()}"
        shutil.move(source, draft)
        os.replace(draft, target)


def _changed_meanwhile(path: str) -> Refusal:
    return Refusal(f"{path} changed on the node during the sync.", "Sync again.")
