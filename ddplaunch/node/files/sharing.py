"""Which nodes share a workdir. Device numbers cannot tell across NFS, so they race for a file."""

from __future__ import annotations

import os
import time
from contextlib import suppress

from ..rpc.session import Refusal, Session


def find_owner(session: Session, token: str) -> str:
    """The name of the first node to create the marker file for `token` in this workdir."""
    os.makedirs(session.workdir, exist_ok=True)
    name, path = session.settings["name"], _path(session, token)
    try:
        with open(path, "x") as file:
            session.cleanup.callback(remove_marker, session, token)
            file.write(name + "\n")
    except FileExistsError:
        return _read_owner(path)
    except OSError:  # Nodes cannot get in each other's way where they cannot write.
        pass
    return name


def remove_marker(session: Session, token: str) -> None:
    """Call this only once `find_owner` has returned on every node."""
    with suppress(OSError):
        os.unlink(_path(session, token))


def _read_owner(path: str) -> str:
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


def _path(session: Session, token: str) -> str:
    return os.path.join(session.workdir, f".ddplaunch-{token}")
