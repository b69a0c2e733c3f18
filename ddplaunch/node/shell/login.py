"""Runs shell code as if the user had logged in and typed it."""

from __future__ import annotations

import os
import shlex
import signal
import subprocess
from contextlib import suppress
from typing import Iterator

from ..rpc.session import Refusal, Session
from ..system import processes

_READY = "-ddplaunch-ready-"
_EXPORTS = "-ddplaunch-exports-"
_PROFILES = ("~/.bash_profile", "~/.bash_login", "~/.profile")
# Login scripts that start tmux or screen first test whether they are already inside one.
INSIDE_TMUX = {"TMUX": "/dev/null/ddplaunch,0,0", "STY": "ddplaunch", "TERM": "screen"}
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
        if other_shell():
            code = f"{{ {in_other_shell('')}; }} >/dev/null 2>&1 || :\n{code}"
        self._session = session
        self._timeout = timeout
        self._variables = {
            **variables,
            **INSIDE_TMUX,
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
            self._note_login_daemons()
        self.status = shell.returncode
        if banner is not None:
            raise Refusal(
                f"The login shell ended before it ran anything: {last_lines(banner)}",
                "Guard the line of its start-up file that does so with `[ -t 0 ] && …`.",
            )

    def _note_login_daemons(self) -> None:
        """Daemons that a login starts, such as ssh-agent, last only as long as we need them."""
        processes.prctl(processes.PR_SET_CHILD_SUBREAPER, 0)
        daemons = self._session.strays
        with suppress(ChildProcessError):  # No child at all, which spares reading /proc.
            os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
            daemons += processes.descendants(os.getpid())
            self._session.cleanup.callback(processes.send, daemons, signal.SIGKILL)


def other_shell() -> str | None:
    """The user's shell, if it is one that cannot read our scripts."""
    shell = os.environ.get("SHELL", "")
    return shell if shell.endswith(("csh", "fish")) else None


def in_other_shell(code: str) -> str:
    """Code for bash that runs `code` in a login of `other_shell`, and takes over its variables."""
    shell = other_shell() or ""
    dump = f'/bin/sh -c "echo; echo {_EXPORTS}; export -p"'
    if shell.endswith("fish"):
        run = shlex.join([shell, "-lic", f"{code or 'true'}\nand exec {dump}"]) + " </dev/null"
    else:  # csh is an interactive login only with a dash before its name, and commands on stdin.
        lines = shlex.quote(f"{code or 'echo'}\nif ($status == 0) exec {dump}\nexit 1")
        run = f"printf '%s\\n' {lines} | (exec -a -{os.path.basename(shell)} {shell} -i)"
    return (
        f"_said=$(export {' '.join(f'{n}={v}' for n, v in INSIDE_TMUX.items())}; {run} 2>&1 || :);"
        f' case $_said in *"\n{_EXPORTS}\n"*) eval "${{_said##*{_EXPORTS}}}" 2>/dev/null || :;'
        ' unset TMUX STY; TERM=dumb;; *) echo "$_said"; false;; esac'
    )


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
