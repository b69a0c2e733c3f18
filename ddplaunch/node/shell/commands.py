"""Runs the user's own commands, `setup` and `exec`, and streams what they print."""

from __future__ import annotations

import os
import re
import subprocess
import threading
from contextlib import contextmanager, suppress
from typing import Iterator, Literal, TypedDict, Union

from ..rpc.session import Refusal, Session
from ..system import processes
from .environment import Environment, forget_login, job_environment
from .login import LoginShell

SLOW = 2.0
_SHELL_SYNTAX = re.compile(r"[\s|&;<>()$`\\\"'*?\[~]")


class Plain(TypedDict):
    kind: Literal["output", "slow"]  # The latter once the command has run for `SLOW` seconds.


class Caution(TypedDict):
    kind: Literal["warning"]
    what: str
    fix: str


Progress = Union[Plain, Caution]
OUTPUT = Plain(kind="output")


def set_up(session: Session, code: str) -> int:
    os.makedirs(session.workdir, exist_ok=True)
    job = job_environment(session, prepared=False).variables
    variables = dict(os.environ)
    # The spec's values wait under another name, since the start-up files would overwrite them.
    for name in {*session.settings["secrets"], *session.settings["env"]}:
        variables[name] = job[name]
        if re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
            variables[f"DDPLAUNCH_{name}_"] = job[name]
            code = f'export {name}="$DDPLAUNCH_{name}_"; unset DDPLAUNCH_{name}_; {code}'
    shell = LoginShell(session, code, variables)
    with _killed_if_the_launcher_leaves():
        for data in shell:
            session.send(OUTPUT, data)
    forget_login()
    return _as_a_shell_reports(shell.status)


def execute(session: Session, command: list[str]) -> int:
    """Sends a `Progress` with each piece of output, and whenever there is something to say."""
    variables, python = command_environment(session)
    if len(command) == 1 and _SHELL_SYNTAX.search(command[0]):
        command = [os.environ.get("SHELL") or "/bin/sh", "-c", *command]
    elif command[0] == "python" and python:
        command = [python, *command[1:]]
    processes.prctl(processes.PR_SET_CHILD_SUBREAPER, 1)
    with _folder(session) as folder, _killed_if_the_launcher_leaves():
        try:
            process = subprocess.Popen(
                command,
                cwd=folder,
                env={**variables, "PWD": folder},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        except OSError as error:
            session.send(OUTPUT, os.fsencode(f"{error.filename}: {error.strerror}\n"))
            return 127 if isinstance(error, FileNotFoundError) else 126
        slow = threading.Timer(SLOW, session.send, [Plain(kind="slow")])
        slow.start()
        for data in processes.output(process):
            session.send(OUTPUT, data)
        slow.cancel()
        slow.join()
    return _as_a_shell_reports(process.returncode)


def command_environment(session: Session) -> Environment:
    """The job's, or with a `Caution` the login's."""
    try:
        variables, python = job_environment(session)
    except Refusal as refusal:
        variables, python = job_environment(session, prepared=False)
        what = f"The command runs in the plain login's environment. {refusal.what}"
        session.send(Caution(kind="warning", what=session.redact(what), fix=refusal.fix))
    return Environment(with_programs_of(python, session, variables), python)


def with_programs_of(
    python: str | None, session: Session, variables: dict[str, str]
) -> dict[str, str]:
    """The spec's `python` may be in a venv that nothing has activated."""
    programs, path = os.path.dirname(python or ""), variables.get("PATH", os.defpath)
    is_missing = programs and session.settings["python"] and programs != path.split(":")[0]
    return {**variables, "PATH": f"{programs}:{path}"} if is_missing else variables


@contextmanager
def _folder(session: Session) -> Iterator[str]:
    """The workdir, or else an empty folder, where `rm -r data` cannot hit anything else."""
    if os.path.isdir(session.workdir):
        yield session.workdir
        return
    import tempfile  # Slow to import.

    workdir, folder = session.settings["workdir"], tempfile.mkdtemp(prefix="ddplaunch-exec-")
    try:
        what = f"The workdir {workdir} is missing, so the command runs in an empty folder."
        session.send(Caution(kind="warning", what=what, fix="`ddplaunch sync` creates it."))
        yield folder
    finally:
        with suppress(OSError):
            os.rmdir(folder)
    if os.path.isdir(folder):
        what = f"What the command wrote is in {folder}."
        session.send(Caution(kind="warning", what=what, fix="Move or remove it."))


@contextmanager
def _killed_if_the_launcher_leaves() -> Iterator[None]:
    try:
        yield
    except SystemExit:
        processes.kill(lambda: processes.descendants(os.getpid()))
        raise


def _as_a_shell_reports(status: int) -> int:
    return status if status >= 0 else 128 - status
