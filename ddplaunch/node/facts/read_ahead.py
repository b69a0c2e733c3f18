"""The launcher's call that has the job's python read the script ahead, for a warm start."""

from __future__ import annotations

from typing import TYPE_CHECKING, cast

from ..rpc.session import Session
from ..shell.environment import job_environment
from . import entry
from .gather import ask_python

if TYPE_CHECKING:  # Naming it is also what brings its source to the node.
    from .warm_safety import Prelude


def read_ahead(session: Session, target: list[str]) -> Prelude:
    variables, python = job_environment(session)
    assert python
    questions = {entry.__name__: None, f"{__package__}.warm_safety": [target, session.workdir]}
    prelude, error = ask_python(session, python, variables, questions, session.workdir)
    if error:
        obstacle = f"the script could not be read ahead ({error})"
        return {"obstacle": obstacle, "needs_dynamo": False, "sources": []}
    return cast("Prelude", prelude)
