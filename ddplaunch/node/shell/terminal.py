"""`ssh`: an interactive shell on a terminal of its own, in the job's folder and environment."""

from __future__ import annotations

import fcntl
import os
import shlex
import struct
import subprocess
import termios
import threading
from contextlib import suppress
from typing import Literal, TypedDict, Union

from ..rpc.session import Session
from ..system import processes
from .commands import Caution, command_environment
from .login import INSIDE_TMUX


class Shown(TypedDict):
    kind: Literal["output"]


class Ended(TypedDict):
    kind: Literal["ended"]
    code: int


News = Union[Shown, Ended, Caution]


def open_shell(session: Session, term: str, size: list[int]) -> None:
    """Sends `News`, and takes frames of typed bytes with the window's size. Never returns."""
    variables = {**command_environment(session).variables, "TERM": term}
    if not os.path.isdir(folder := session.workdir):
        what = f"The workdir {folder} is missing, so the shell starts at home."
        session.send(Caution(kind="warning", what=what, fix="`ddplaunch sync` creates it."))
        folder = variables["PWD"] = os.path.expanduser("~")
    screen, terminal = os.openpty()
    _resize(screen, size)
    start_up, writer = os.pipe()
    has_bash = os.path.exists("/bin/bash")
    shell = subprocess.Popen(
        ["/bin/bash", "--rcfile", f"/dev/fd/{start_up}", "-i"] if has_bash else ["/bin/sh", "-i"],
        cwd=folder,
        env=variables,
        stdin=terminal,
        stdout=terminal,
        stderr=terminal,
        pass_fds=[start_up],
        start_new_session=True,
        preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
    )
    os.close(terminal)
    os.close(start_up)
    with suppress(BrokenPipeError), open(writer, "wb") as file:
        file.write(os.fsencode(_start_up(variables, folder) * has_bash))
    threading.Thread(target=_show, args=(session, shell, screen), daemon=True).start()
    while True:  # When the launcher leaves, so do we, and the kernel hangs up the terminal.
        head, typed = session.receive()
        with suppress(OSError), open(screen, "wb", closefd=False) as keyboard:
            _resize(screen, head["size"])
            keyboard.write(typed)


def _start_up(variables: dict[str, str], folder: str) -> str:
    """The user's prompt and aliases, and then the job's variables, which .bashrc may have reset."""
    names = (name for name in variables if name.isidentifier() and name not in ("PS1", "SHLVL"))
    exports = " ".join(f"{name}={shlex.quote(variables[name])}" for name in names)
    inside = " ".join(f"{name}={INSIDE_TMUX[name]}" for name in ("TMUX", "STY"))
    return (
        f"export {inside}; [ ! -f ~/.bashrc ] || . ~/.bashrc; unset TMUX STY\n"
        f"export {exports} 2>/dev/null; cd {shlex.quote(folder)}\n"
    )


def _show(session: Session, shell: subprocess.Popen[bytes], screen: int) -> None:
    with suppress(OSError):  # A terminal ends with EIO, just before its shell.
        for data in processes.read_until_exit(shell, screen):
            session.send(Shown(kind="output"), data)
    code = shell.wait()
    session.send(Ended(kind="ended", code=code if code >= 0 else 128 - code))


def _resize(screen: int, size: list[int]) -> None:
    columns, lines = size
    fcntl.ioctl(screen, termios.TIOCSWINSZ, struct.pack("4H", lines, columns, 0, 0))
