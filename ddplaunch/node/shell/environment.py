"""The job's variables and its python: the login's, then `activate`, `pass_env` and `env`."""

from __future__ import annotations

import os
import re
from functools import lru_cache
from typing import NamedTuple

from ..core.variables import is_torchruns
from ..rpc.session import Refusal, Session
from . import limits
from .login import LoginShell, in_other_shell, last_lines, other_shell

LOGIN_TIMEOUT = 120
_REFERENCE = re.compile(r"\$(?:\$|([A-Za-z_][A-Za-z0-9_]*)|\{([A-Za-z_][A-Za-z0-9_]*)\})")
_CUT = "-ddplaunch-cut-"
_DUMP = f"""
_status=$?; [ $_status = 0 ] || exit $_status 2>/dev/null
{{ printf %s {_CUT}; command -v python || :; printf %s {_CUT}
  /bin/cat /proc/self/environ; printf %s {_CUT}
  {limits.DUMP}; printf %s {_CUT}; }} 2>/dev/null
"""


class Environment(NamedTuple):
    variables: dict[str, str]
    python: str | None  # An absolute path, if there is such a python.


def job_environment(session: Session, prepared: bool = True) -> Environment:
    """Before `sync` and `setup` have run (`prepared` is false), `activate` is left out."""
    settings = session.settings
    login, alias, _ = _log_in(session, settings["activate"] if prepared else None)
    variables = {name: value for name, value in login.items() if not is_torchruns(name)}
    variables.update(settings["secrets"], PWD=session.workdir)
    for name, text in settings["env"].items():
        variables[name] = expand(name, text, variables, strict=prepared)
    names = [settings["python"]] if settings["python"] else [alias or "python", "python3"]
    found = (which(name, variables, session.workdir) for name in names)
    return Environment(variables, next(filter(None, found), None))


def login_variables(session: Session) -> dict[str, str]:
    """With nothing of the spec's."""
    return _log_in(session, None)[0]


def job_limits(session: Session, prepared: bool = True) -> limits.Limits:
    return limits.Limits(_log_in(session, session.settings["activate"] if prepared else None)[2])


def expand(name: str, text: str, variables: dict[str, str], strict: bool = True) -> str:
    def fill(match: re.Match[str]) -> str:
        reference = match[1] or match[2]
        if not reference:
            return "$"
        if strict and reference != name and reference not in variables:
            raise Refusal(
                f"`env.{name}` uses ${reference}, which is not set on the node.",
                f"To send your own, add `pass_env: [{reference}]`. For a dollar sign, write `$$`.",
            )
        return variables.get(reference, "")

    value = _REFERENCE.sub(fill, text)
    if value != text and not variables.get(name):
        # In a search path, the empty entry left by an unset variable would mean the workdir.
        itself = (f"${name}", f"${{{name}}}")
        parts = text.split(":")
        value = ":".join(_REFERENCE.sub(fill, part) for part in parts if part not in itself)
    return value


def which(program: str, variables: dict[str, str], workdir: str) -> str | None:
    """The path that a shell in `workdir` would run. Links stay, since a venv's python is one."""
    program = os.path.expanduser(program)
    folders = [""] if "/" in program else variables.get("PATH", os.defpath).split(":")
    paths = (os.path.abspath(os.path.join(workdir, folder, program)) for folder in folders)
    return next((p for p in paths if os.path.isfile(p) and os.access(p, os.X_OK)), None)


@lru_cache(maxsize=None)
def _log_in(session: Session, activate: str | None) -> tuple[dict[str, str], str | None, str]:
    """The variables of a login, what `python` is an alias of there, and its limits."""
    variables = {**os.environ, **session.settings["secrets"]}
    if session.settings["shell"] == "local" and not activate:
        return variables, None, ""
    ways = [activate or ":"]
    if activate and other_shell():  # It may be written for bash, or for the user's own shell.
        ways.append(in_other_shell(activate))
    for code in ways:
        shell = LoginShell(session, code + _DUMP, variables, LOGIN_TIMEOUT)
        try:
            said, *parts = b"".join(shell).split(_CUT.encode())
        except TimeoutError:
            raise Refusal(
                f"Logging in{' and `activate`' if activate else ''} took over {LOGIN_TIMEOUT} s.",
                "Look for a command that waits in the start-up files; move slow work to `setup`.",
            ) from None
        if len(parts) == 4:
            break
    else:
        raise Refusal(
            f"`activate` failed with exit code {shell.status}: {last_lines(said)}",
            "Log in, run it in the workdir, and correct it in the spec.",
        )
    pairs = (os.fsdecode(entry).partition("=") for entry in parts[1].split(b"\0") if entry)
    alias = re.fullmatch(r"alias python='?([^\s']+)'?\s*", os.fsdecode(parts[0]))
    variables = {name: value for name, _, value in pairs if name != "_"}
    return variables, alias[1] if alias else None, os.fsdecode(parts[2])


def forget_login() -> None:
    """Log in anew next time, since `setup` may have changed the start-up files."""
    _log_in.cache_clear()
