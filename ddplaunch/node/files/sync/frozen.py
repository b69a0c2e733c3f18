"""A queued run's code: an archive that waits in a nameless file, and so goes with the run."""

from __future__ import annotations

import os
import tempfile
import time
from contextlib import contextmanager
from typing import IO, Iterator

from ...rpc.protocol import Decoder, encode
from ...rpc.session import Session
from ...state.layout import state_folder
from .install import install
from .survey import workdirs
from .workdir import Workdir

_archives: dict[Session, IO[bytes]] = {}


def receive(session: Session) -> None:
    os.makedirs(state_folder(), exist_ok=True)
    file = _archives[session] = tempfile.TemporaryFile(dir=state_folder())  # noqa: SIM115
    chunks = iter(lambda: session.receive().body, b"")
    try:
        file.writelines(encode({}, chunk) for chunk in chunks)
        file.flush()
    finally:
        for _ in chunks:  # The agent would mistake the remaining frames for calls.
            pass


def is_in_place(session: Session, version: str) -> bool:
    return Workdir(session.workdir).recorded_version() == version


@contextmanager
def installed(session: Session, version: str) -> Iterator[None]:
    """Meanwhile, the other nodes that share the workdir wait."""
    workdir = workdirs[session] = Workdir(session.workdir)
    with workdir.held:
        while not workdir.lock():
            workdir.held.close()
            time.sleep(0.1)
        workdir.load()
        if (file := _archives.get(session)) and (workdir.version != version or workdir.drift()):
            file.seek(0)
            decoder, blocks = Decoder(), iter(lambda: file.read(1 << 20), b"")
            chunks = (frame.body for block in blocks for frame in decoder.feed(block))
            install(session, chunks, is_whole=True)
        yield
