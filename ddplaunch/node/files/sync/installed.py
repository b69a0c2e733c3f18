"""What the last sync left in a workdir."""

from __future__ import annotations

import os

from ...rpc.session import Refusal, Session
from .workdir import Workdir


def signatures(session: Session, paths: list[str]) -> dict[str, str] | None:
    """Of those `paths` that came by a sync. None if there is no workdir yet."""
    if not os.path.isdir(session.workdir):
        return None
    workdir = Workdir(session.workdir)
    with workdir.held:
        if not workdir.lock():
            raise Refusal("Another sync is at work in the workdir.", "Retry when it has ended.")
        workdir.load()
    return {path: workdir.signatures[path] for path in paths if path in workdir.signatures}
