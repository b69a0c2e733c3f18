"""Which nodes share a workdir. Device numbers cannot tell across NFS, so they race for a file."""

from __future__ import annotations

import os
import time
from contextlib import suppress

from ..rpc.session import Refusal, Session


def elect(session: Session, ballot: str) -> str:
    """The name of the first node to get here with this `ballot`, in this workdir."""
    os.makedirs(session.workdir, exist_ok=True)
    name, path = session.settings["name"], _path(session, ballot)
    try:
        with open(path, "x") as file:
            session.cleanup.callback(adjourn, session, ballot)
            file.write(name + "\n")
    except FileExistsError:
        return _winner(path)
    except OSError:  # Nodes cannot get in each other's way where they cannot write.
        pass
    return name


def adjourn(session: Session, ballot: str) -> None:
    """Remove the file, once every node has voted."""
    with suppress(OSError):
        os.unlink(_path(session, ballot))


def _winner(path: str) -> str:
    deadline = time.monotonic() + 10
    while time.monotonic() < deadline:
        with suppress(FileNotFoundError), open(path) as file:
            if (line := file.read()).endswith("\n"):
                return line[:-1]
        time.sleep(0.005)
    raise Refusal(
        "What another node wrote in the shared workdir did not appear here within 10 s.",
        "Check that file system's health and free space.",
    )


def _path(session: Session, ballot: str) -> str:
    return os.path.join(session.workdir, f".ddplaunch-{ballot}")
