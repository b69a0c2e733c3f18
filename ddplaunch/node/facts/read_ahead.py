"""Has the job's python read the script, to find whether a warm start is safe."""

from __future__ import annotations

from typing import TYPE_CHECKING, cast

from ..rpc.session import Session
from ..shell.environment import job_environment
from . import entry
from .gather import ask_python

if TYPE_CHECKING:  # This import also makes the launcher send that module to the node.
    from .warm_safety import WarmSafety


def read_ahead(session: Session, target: list[str]) -> WarmSafety:
    variables, python = job_environment(session)
    assert python
    calls = {entry.__name__: None, f"{__package__}.warm_safety": [target, session.workdir]}
    safety, error = ask_python(session, python, variables, calls, session.workdir)
    if error:
        obstacle = f"the script could not be read ahead ({error})"
        return {"obstacle": obstacle, "needs_dynamo": False, "sources": []}
    return cast("WarmSafety", safety)
