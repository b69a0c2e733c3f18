"""Removes all that a run has written on a node, for `check`, which must change nothing."""

from __future__ import annotations

import os
import shutil
from contextlib import suppress

from ..rpc.session import Session
from ..state.layout import Layout, state_folder
from .stop import stop


def existing_folder(session: Session) -> str:
    """The innermost folder that is already there, on the way to where runs keep their state."""
    folder = state_folder()
    while not os.path.lexists(folder):
        folder = os.path.dirname(folder)
    return folder


def erase(session: Session, key: str, run: str, existed: str) -> None:
    """End the run, and remove its folder and the empty ones that were made for it."""
    stop(session, key, run, "kill", grace=0, limit=30)
    folder = Layout(key, run).folder
    shutil.rmtree(folder, ignore_errors=True)
    while (folder := os.path.dirname(folder)).startswith(existed + os.sep):
        with suppress(OSError):
            os.rmdir(folder)
