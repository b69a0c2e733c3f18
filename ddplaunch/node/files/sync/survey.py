"""What the launcher asks about a workdir before it changes anything."""

from __future__ import annotations

import json
import os
import zlib
from typing import TypedDict

from ...rpc.session import Session
from .. import sharing
from .workdir import Workdir

workdirs: dict[Session, Workdir] = {}  # Locked, from `begin` until `end`.


class Survey(TypedDict):
    owner: str  # The node that syncs this workdir. Any other leaves the rest blank.
    busy: bool  # Another sync is at work.
    root: str
    empty: bool
    version: str
    drift: dict[str, str | None]


def begin(session: Session, token: str) -> Survey:
    owner = sharing.find_owner(session, token)
    survey = Survey(owner=owner, busy=False, root="", empty=False, version="", drift={})
    if owner == session.settings["name"]:
        workdir = workdirs[session] = Workdir(session.workdir)
        session.cleanup.enter_context(workdir.held)
        if not workdir.lock():
            survey["busy"] = True
            return survey
        workdir.load()
        names = os.listdir(workdir.root)
        survey["empty"] = all(name.startswith(".ddplaunch") for name in names)
        survey["root"], survey["version"] = workdir.root, workdir.version
        survey["drift"] = workdir.drift()
    return survey


def recorded(session: Session) -> dict[str, str]:
    return workdirs[session].signatures


def look(session: Session) -> dict[str, str]:
    """What exists of the paths in the next frame, which is compressed to spare the uplink."""
    paths = json.loads(zlib.decompress(session.receive().body))
    return {path: signature for path in paths if (signature := workdirs[session].look(path))}


def left_in(session: Session, folders: list[str], remove: list[str]) -> list[str]:
    """What would still be in these folders once the sync had removed what it may of `remove`."""
    workdir, unwanted = workdirs[session], set(remove)
    paths = (
        os.path.relpath(f"{parent}/{name}", workdir.root)
        for folder in folders
        for parent, subfolders, files in os.walk(f"{workdir.root}/{folder}")
        for name in subfolders + files
    )
    return [path for path in paths if not (path in unwanted and workdir.is_ours(path))]


def runs(session: Session) -> list[str]:
    from ...state import locks  # Slow to import, and a sync with no change can do without.

    return locks.holders(locks.workdir_lock(session))


def end(session: Session, token: str) -> None:
    sharing.remove_marker(session, token)
    if workdir := workdirs.pop(session, None):
        workdir.held.close()
