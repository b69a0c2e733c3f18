"""Puts an archive in a workdir: all of it is staged first, and then renamed into place.

An archive is a line of JSON, the `Order`, and then the content of each file in its `put`. Nodes
in different states may get the same one, so each decides here what it needs and may replace.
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
from ..signatures import BLOCK, alike, is_folder, mode_of, size_of
from .survey import workdirs
from .workdir import STATE, Workdir


class Order(TypedDict):
    version: str
    overwrite: bool
    put: dict[str, str]  # Signatures by path, folders before what they hold.
    keep: dict[str, str]  # The node has this content already.
    remove: list[str]
    forget: list[str]


class Receipt(TypedDict):
    files: int
    bytes: int
    removed: int
    spared: list[str]  # Not removed, since they were edited here.
    set_aside: str  # The folder that holds what was overwritten, if anything was.


def receive(session: Session) -> Receipt | None:
    """Install an archive from the launcher."""
    return install(session, from_launcher(session))


def from_launcher(session: Session) -> Iterator[bytes]:
    while chunk := session.receive().body:
        yield chunk
        session.send({"stop": False})


def install(session: Session, chunks: Iterator[bytes]) -> Receipt | None:
    """None if the archive was cut short, and so nothing has changed."""
    workdir = workdirs[session]
    archive = io.BufferedReader(_Inflater(chunks), BLOCK)
    try:
        installation = _Installation(workdir, json.loads(archive.readline()))
        installation.stage(archive)
    except EOFError:
        return None
    except OSError:
        session.send({"stop": True})
        raise
    finally:
        for _ in chunks:  # The agent would take what is left for calls.
            pass
    # A launcher that leaves now must not leave half of the code renamed.
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP])
    try:
        return installation.commit()
    finally:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGHUP])


class _Inflater(io.RawIOBase):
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
        self._incoming = f"{workdir.state}/incoming"
        self._staged: dict[str, str] = {}
        self._receipt = Receipt(files=0, bytes=0, removed=0, spared=[], set_aside="")
        for path in (*order["put"], *order["keep"], *order["remove"]):
            if not {"", ".", "..", ".ddplaunch"}.isdisjoint(path.split("/")):
                what = f"The path {path!r} does not belong in the workdir."
                raise Refusal(what, f"Remove {STATE}/record there, and sync again.")

    def stage(self, archive: io.BufferedReader[Any]) -> None:
        if os.path.islink(self._incoming):
            os.unlink(self._incoming)
        self._clear()
        self._workdir.held.callback(self._clear)
        os.mkdir(self._incoming, 0o700)
        for number, (path, signature) in enumerate(self._order["put"].items()):
            size, mode = size_of(signature), mode_of(signature)
            blocks = (archive.read(min(BLOCK, size - at)) for at in range(0, size, BLOCK))
            if alike(self._workdir.look(path), signature):
                self._order["keep"][path] = signature
                for _ in blocks:
                    pass
                continue
            staged = self._staged[path] = f"{self._incoming}/{number}"
            if stat.S_ISLNK(mode):
                os.symlink(b"".join(blocks), staged)
            elif stat.S_ISDIR(mode):
                os.mkdir(staged)
                _chmod(staged, mode)
            else:
                with open(staged, "xb", BLOCK if size > BLOCK else 4096) as file:
                    file.writelines(blocks)
                _chmod(staged, mode)

    def commit(self) -> Receipt:
        workdir, order = self._workdir, self._order
        workdir.intend({path: order["put"][path] for path in self._staged})
        for path in sorted(order["remove"], reverse=True):
            self._remove(path)
        for path in order["forget"]:
            workdir.forget(path)
        for path, staged in self._staged.items():
            self._put(path, staged)
        for path, signature in order["keep"].items():
            self._keep(path, signature)
        workdir.version = order["version"]
        workdir.save()
        return self._receipt

    def _remove(self, path: str) -> None:
        workdir = self._workdir
        if path in workdir.signatures and path not in workdir.found and (now := workdir.look(path)):
            if not alike(now, workdir.signatures[path]):
                self._receipt["spared"].append(path)
            elif is_folder(now):
                with suppress(OSError):  # It holds something of the node's own.
                    os.rmdir(f"{workdir.root}/{path}")
            else:
                os.unlink(f"{workdir.root}/{path}")
                self._receipt["removed"] += 1
        workdir.forget(path)

    def _put(self, path: str, staged: str) -> None:
        workdir, signature = self._workdir, self._order["put"][path]
        target = f"{workdir.root}/{path}"
        if not workdir.has_folder(path.rpartition("/")[0]):
            raise _changed_meanwhile(path)
        if now := workdir.look(path):
            if is_folder(now):
                self._clear_folder(path)
            elif not alike(now, workdir.signatures.get(path)):
                self._set_aside(path)
            elif is_folder(signature):
                os.unlink(target)
        _move(staged, target)
        workdir.forget(path)
        workdir.remember(path, signature)
        self._receipt["files"] += not is_folder(signature)
        self._receipt["bytes"] += size_of(signature)

    def _keep(self, path: str, signature: str) -> None:
        workdir = self._workdir
        if not alike(now := workdir.look(path), signature):
            raise _changed_meanwhile(path)
        if not alike(workdir.signatures.get(path), signature):
            workdir.found.add(path)
        if now != signature and not (is_folder(now) and path in workdir.found):
            _chmod(f"{workdir.root}/{path}", mode_of(signature))
        workdir.remember(path, signature)

    def _clear_folder(self, path: str) -> None:
        try:
            os.rmdir(f"{self._workdir.root}/{path}")
        except OSError:
            self._set_aside(path)

    def _set_aside(self, path: str) -> None:
        if not self._order["overwrite"]:
            raise Refusal(
                f"{path} holds something that no sync put there, and is in the way.",
                "Move it, or give `--overwrite`.",
            )
        if not self._receipt["set_aside"]:
            when = time.strftime("%Y%m%d-%H%M%S")
            self._receipt["set_aside"] = f"{STATE}/overwritten/{when}-{os.urandom(2).hex()}"
        backup = f"{self._workdir.root}/{self._receipt['set_aside']}/{path}"
        os.makedirs(os.path.dirname(backup), exist_ok=True)
        _move(f"{self._workdir.root}/{path}", backup)

    def _clear(self) -> None:
        with suppress(FileNotFoundError):
            for entry in list(os.scandir(self._incoming)):
                (os.rmdir if entry.is_dir(follow_symlinks=False) else os.unlink)(entry)
            os.rmdir(self._incoming)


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

        with suppress(FileNotFoundError):
            os.unlink(target)
        shutil.move(source, target)


def _changed_meanwhile(path: str) -> Refusal:
    return Refusal(f"{path} changed on the node during the sync.", "Sync again.")
