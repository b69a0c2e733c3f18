"""What the launcher asks about a workdir before it changes anything."""

from __future__ import annotations

import json
import os
import zlib
from typing import TYPE_CHECKING, TypedDict

from ...rpc.session import Session
from .. import sharing
from ..signatures import is_folder
from .protection import Protection
from .workdir import Workdir

if TYPE_CHECKING:
    from ...state.locks import Conflict

workdirs: dict[Session, Workdir] = {}  # Locked, from `begin` until `end`.


class Survey(TypedDict):
    owner: str  # The node that syncs this workdir. Any other leaves the rest blank.
    busy: bool  # Another sync is at work.
    root: str
    empty: bool
    version: str
    source: str
    drift: dict[str, str | None]


class Forecast(TypedDict):
    removes: bool
    protected: list[str]  # Files that may not be replaced.
    in_the_way: list[str]  # Would be left in a folder that is to become a file or a link.


def begin(session: Session, token: str, data: list[str]) -> Survey:
    owner = sharing.find_owner(session, token)
    survey = Survey(owner=owner, busy=False, root="", empty=False, version="", source="", drift={})
    if owner == session.settings["name"]:
        workdir = workdirs[session] = Workdir(session.workdir, data)
        session.cleanup.enter_context(workdir.held)
        if not workdir.lock():
            survey["busy"] = True
            return survey
        workdir.load()
        names = os.listdir(workdir.root)
        if data:
            names = [name for name in names if any(f"{p}/".startswith(f"{name}/") for p in data)]
        survey["empty"] = all(name.startswith(".ddplaunch") for name in names)
        survey["root"], survey["version"] = workdir.root, workdir.version
        survey["source"], survey["drift"] = workdir.source, workdir.drift()
    return survey


def recorded(session: Session) -> dict[str, str]:
    return workdirs[session].recorded()


def look(session: Session) -> dict[str, str]:
    """What exists of the paths in the next frame, which is compressed to spare the uplink."""
    paths = json.loads(zlib.decompress(session.receive().body))
    return {path: signature for path in paths if (signature := workdirs[session].look(path))}


def forecast(
    session: Session, source: str, deleted: list[str], ignored: list[str], replacing: dict[str, str]
) -> Forecast:
    """What would come of a sync. `replacing` has the new signatures of recorded paths."""
    workdir = workdirs[session]
    protection = Protection(workdir, source, deleted, ignored)
    inside = (
        os.path.relpath(f"{parent}/{name}", workdir.root)
        for path in replacing
        if is_folder(workdir.look(path))
        for parent, folders, files in os.walk(f"{workdir.root}/{path}")
        for name in folders + files
    )
    return Forecast(
        removes=any(map(protection.may_remove, deleted)),
        protected=[
            path for path, new in replacing.items() if not protection.may_replace(path, new)
        ],
        in_the_way=[path for path in inside if not protection.may_remove(path)],
    )


def runs(session: Session) -> list[Conflict]:
    """Those that are using the workdir from this node."""
    from ...state import locks  # Slow to import, and a sync with no change can do without.

    return locks.everyones_runs(locks.workdir_lock(session))


def end(session: Session, token: str) -> None:
    sharing.remove_marker(session, token)
    if workdir := workdirs.pop(session, None):
        workdir.held.close()
