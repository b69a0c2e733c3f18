"""Runs shell code as if the user had logged in and typed it."""

from __future__ import annotations

import os
import signal
import subprocess
from contextlib import suppress
from typing import Iterator

from ..rpc.session import Refusal, Session
from ..system import processes

_READY = "-ddplaunch-ready-"
_PROFILES = ("~/.bash_profile", "~/.bash_login", "~/.profile")
# Login scripts that start tmux or screen first test whether they are already inside one.
_DISGUISE = {"TMUX": "/dev/null/ddplaunch,0,0", "STY": "ddplaunch", "TERM": "screen"}
# The trap stops at the first of the user's own commands that fails. `set -e` would also reach into
# the scripts that they source, which are not written for it. Bash would announce its exit.
_SCRIPT = f"""
unset HISTFILE TMUX STY; TERM=dumb; _code=$DDPLAUNCH_CODE; unset DDPLAUNCH_CODE
cd "$DDPLAUNCH_WORKDIR" 2>/dev/null || cd; unset DDPLAUNCH_WORKDIR
[ -z "$BASH_VERSION" ] || trap '_status=$?; [ -n "$BASH_SOURCE" ] || exit $_status 2>/dev/null' ERR
printf %s {_READY}; eval "$_code" </dev/null; exit 2>/dev/null
"""


class LoginShell:
    """Iterate for the code's output, without the login's banners; then read `status`."""

    status: int

    def __init__(
        self, session: Session, code: str, variables: dict[str, str], timeout: float | None = None
    ) -> None:
        self._session = session
        self._timeout = timeout
        self._variables = {
            **variables,
            **_DISGUISE,
            "DDPLAUNCH_CODE": code,
            "DDPLAUNCH_WORKDIR": session.workdir,
        }

    def __iter__(self) -> Iterator[bytes]:
        banner: bytes | None = b""
        processes.prctl(processes.PR_SET_CHILD_SUBREAPER, 1)
        # The script goes to stdin too, for a .bashrc that ends with `exec zsh`.
        script, writer = os.pipe()
        os.write(writer, _SCRIPT.encode())
        os.close(writer)
        shell = subprocess.Popen(
            _command(self._session.settings["shell"]),
            env=self._variables,
            stdin=script,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        os.close(script)
        try:
            for data in processes.output(shell, self._timeout):
                if banner is not None:
                    before, ready, data = (banner + data).partition(_READY.encode())
                    banner = None if ready else before[-4096:]
                if data:
                    yield data
        finally:
            self._adopt_strays()
        self.status = shell.returncode
        if banner is not None:
            raise Refusal(
                f"The login shell ended before it ran anything: {last_lines(banner)}",
                "Guard the line of its start-up file that does so with `[ -t 0 ] && …`.",
            )

    def _adopt_strays(self) -> None:
        """Daemons that a login starts, such as ssh-agent, last only as long as we need them."""
        processes.prctl(processes.PR_SET_CHILD_SUBREAPER, 0)
        strays = self._session.strays
        with suppress(ChildProcessError):  # No child at all, which spares reading /proc.
            os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
            strays += processes.descendants(os.getpid())
            self._session.cleanup.callback(processes.send, strays, signal.SIGKILL)


def last_lines(output: bytes, count: int = 5) -> str:
    lines = output[-4096:].decode(errors="replace").strip().splitlines()
    return "\n".join(lines[-count:]) or "(no output)"


def _command(kind: str) -> list[str]:
    shell = os.environ.get("SHELL", "")
    if os.path.basename(shell) not in ("bash", "zsh", "ksh") or not os.path.exists(shell):
        shell = "/bin/bash" if os.path.exists("/bin/bash") else "/bin/sh"
    if kind != "login":  # /etc/profile would reset the PATH of a container or a terminal.
        return [shell, "-ic", _SCRIPT]
    has_profile = any(os.path.exists(os.path.expanduser(name)) for name in _PROFILES)
    if shell.endswith("bash") and not has_profile:
        return [shell, "-lic", "[ ! -f ~/.bashrc ] || . ~/.bashrc" + _SCRIPT]
    return [shell, "-lic", _SCRIPT]
