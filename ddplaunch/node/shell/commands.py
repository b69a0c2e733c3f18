"""Runs the user's own commands, `setup` and `exec`, and streams what they print."""

from __future__ import annotations

import os
import re
import subprocess
import threading
from contextlib import contextmanager
from typing import Iterator

from ..rpc.session import Refusal, Session
from ..system import processes
from .environment import Environment, forget_login, job_environment
from .login import LoginShell

SLOW = 2.0
_SHELL_SYNTAX = re.compile(r"[\s|&;<>()$`\\\"'*?\[~]")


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
            session.send({}, data)
    forget_login()
    return _as_a_shell_reports(shell.status)


def execute(session: Session, command: list[str]) -> int:
    """Besides output, sends {"warning": [what, fix]}, and {"slow": true} after `SLOW` seconds."""
    variables, python = _environment(session)
    variables["PWD"] = _folder(session)
    if len(command) == 1 and _SHELL_SYNTAX.search(command[0]):
        command = [os.environ.get("SHELL") or "/bin/sh", "-c", *command]
    elif command[0] == "python" and python:
        command = [python, *command[1:]]
    processes.prctl(processes.PR_SET_CHILD_SUBREAPER, 1)
    with _killed_if_the_launcher_leaves():
        try:
            process = subprocess.Popen(
                command,
                cwd=variables["PWD"],
                env=variables,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        except OSError as error:
            session.send({}, os.fsencode(f"{error.filename}: {error.strerror}\n"))
            return 127 if isinstance(error, FileNotFoundError) else 126
        slow = threading.Timer(SLOW, session.send, [{"slow": True}])
        slow.start()
        for data in processes.output(process):
            session.send({}, data)
        slow.cancel()
        slow.join()
    return _as_a_shell_reports(process.returncode)


def _environment(session: Session) -> Environment:
    try:
        return job_environment(session)
    except Refusal as refusal:
        plain = job_environment(session, prepared=False)
        what = f"The command runs in the plain login's environment. {refusal.what}"
        session.send({"warning": [session.redact(what), refusal.fix]})
        return plain


def _folder(session: Session) -> str:
    if os.path.isdir(session.workdir):
        return session.workdir
    what = f"The workdir {session.settings['workdir']} is missing, so the command runs at home."
    session.send({"warning": [what, "`ddplaunch sync` creates it."]})
    return os.path.expanduser("~")


@contextmanager
def _killed_if_the_launcher_leaves() -> Iterator[None]:
    try:
        yield
    except SystemExit:
        processes.kill(lambda: processes.descendants(os.getpid()))
        raise


def _as_a_shell_reports(status: int) -> int:
    return status if status >= 0 else 128 - status
