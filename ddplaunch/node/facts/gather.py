"""All the facts of a node, in one call. Run records keep them, so they must hold no secret."""

from __future__ import annotations

import json
import os
import pwd
import re
import resource
from contextlib import suppress
from typing import Any, Mapping, TypedDict, cast

from ..rpc.session import Refusal, Session
from ..shell.environment import Environment, job_environment
from . import entry, gpus, logind, nccl, packages, rdma, storage
from .reading import in_background, read, run_program

DISK_TIMEOUT = 15.0
PYTHON_TIMEOUT = 30.0
_MARK = "-ddplaunch-facts-"
# It first takes the workdir off the path, since a project may have its own `json.py`.
_LOADER = f"""
import sys
if sys.version_info < (3, 8):
    sys.exit("It is Python %d.%d, and 3.8 is the oldest that works." % sys.version_info[:2])
sys.path[:] = filter(None, sys.path)
import json
facts = dict()
for name, source, arguments in json.load(sys.stdin):
    module = sys.modules[name] = type(sys)(name)
    module.__package__ = name.rpartition(".")[0]
    exec(source, vars(module))
    if arguments is not None:
        facts.update(module.describe(*arguments))
print("{_MARK}" + json.dumps(facts))
"""


class Software(packages.Installed, entry.Program):
    python_error: str | None


class Machine(TypedDict):
    hostname: str
    workdir: str
    python: str | None
    refusal: list[str] | None  # What is wrong with `activate` or `env`, and the fix.
    gpus: gpus.Gpus
    gpu_loads: list[gpus.Load]
    rdma: rdma.Rdma
    disk: storage.Disk
    checkpoints: list[storage.Disk]  # Under each of those paths.
    shm: storage.Disk
    open_files: int  # The hard limit.
    logout: logind.Logout


class Facts(Machine, Software):
    pass


def gather(session: Session, target: list[str], prepared: bool, checkpoints: list[str]) -> Facts:
    folders = (re.sub(r"[^/]*[*?[].*", "", pattern) for pattern in ("", *checkpoints))
    paths = [os.path.join(session.workdir, folder) for folder in folders]
    disks = in_background(lambda: [storage.disk(path) for path in paths])(DISK_TIMEOUT)
    if not disks:
        what = f"The disk under {session.workdir} does not answer."
        raise Refusal(what, "Check its mount and its file server, or move `workdir`.")
    (variables, python), refusal = _environment(session, prepared)
    found = gpus.for_job(session, Environment(variables, python))
    loads = in_background(lambda: gpus.loads_of(session, found, variables))
    software = _software(session, python, variables, target, disks[0]["exists"])
    return {
        "hostname": os.uname().nodename,
        "workdir": session.workdir,
        "python": python,
        "refusal": refusal,
        **software,
        "gpus": found,
        "gpu_loads": loads(gpus.TIMEOUT) or [],
        "rdma": rdma.describe(nccl.effective(variables, session.workdir)),
        "disk": disks[0],
        "checkpoints": disks[1:],
        "shm": storage.disk("/dev/shm"),
        "open_files": resource.getrlimit(resource.RLIMIT_NOFILE)[1],
        "logout": logind.describe(_user()),
    }


def script_text(session: Session, path: str) -> str:
    """Nothing for a file that is too large to be a launch script."""
    path = os.path.join(session.workdir, path)
    return read(path) if os.path.isfile(path) and os.path.getsize(path) < 1 << 16 else ""


def _environment(session: Session, prepared: bool) -> tuple[Environment, list[str] | None]:
    """The job's environment. If that fails: the closest one that works, and what went wrong."""
    try:
        return job_environment(session), None
    except Refusal as error:
        refusal = [session.redact(error.what), session.redact(error.fix)]
    with suppress(Refusal):
        variables, python = job_environment(session, prepared=False)
        return Environment(variables, None if prepared else python), refusal
    return Environment(dict(os.environ), None), refusal


def _software(
    session: Session,
    python: str | None,
    variables: dict[str, str],
    target: list[str],
    has_workdir: bool,
) -> Software:
    error = None
    if python:
        calls = {packages.__name__: [], entry.__name__: [target, session.workdir]}
        folder = session.workdir if has_workdir else None
        answer, error = ask_python(session, python, variables, calls, folder)
        if not error:
            return cast(Software, {**answer, "python_error": None})
    return {
        "python_version": None,
        "torch": None,
        "cuda": None,
        "nccl": None,
        "packages": {},
        **entry.describe(target, session.workdir),
        "python_error": error,
    }


def ask_python(
    session: Session,
    python: str,
    variables: dict[str, str],
    calls: Mapping[str, object],
    folder: str | None,
) -> tuple[Any, str | None]:
    """Load modules into the job's python, and call `describe` in those that have arguments.

    Returns their answers, merged, or else the last line of the error.
    """
    modules = [(name, session.sources[name], arguments) for name, arguments in calls.items()]
    result = run_program(
        [python, "-Bc", _LOADER], variables, PYTHON_TIMEOUT, json.dumps(modules), folder
    )
    if _MARK in result.stdout:
        return json.loads(result.stdout.partition(_MARK)[2].partition("\n")[0]), None
    return None, session.redact(result.stderr).strip().rpartition("\n")[2] or "(no output)"


def _user() -> str:
    with suppress(KeyError):  # A container's user may have no name.
        return pwd.getpwuid(os.getuid()).pw_name
    return ""
