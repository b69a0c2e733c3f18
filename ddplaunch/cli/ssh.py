"""`ssh`: joins this terminal to a shell on a node."""

from __future__ import annotations

import os
import re
import select
import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

import click

import ddplaunch
from ddplaunch.cli import completion
from ddplaunch.cli.options import Invocation, command

if TYPE_CHECKING:
    from ddplaunch.run.shell import Shell

_END_OF_INPUT = b"\nexit\n"


def _ports(_: object, __: object, values: tuple[str, ...]) -> dict[int, int]:
    ports = {}
    for value in values:
        found = re.fullmatch(
            r"(?:(\d{1,5}):(?:localhost:|127\.0\.0\.1:)?)?(\d{1,5})", value, re.ASCII
        )
        if not found or not all(0 < int(port) < 65536 for port in found.groups(found[2])):
            raise click.BadParameter(f"{value!r} is not PORT or HERE:THERE, as in 6006.")
        ports[int(found[1] or found[2])] = int(found[2])
    return ports


@command("ssh", "ssh --node gpu2 -L 6006")
@click.option(
    "--node",
    metavar="N",
    shell_complete=completion.nodes,
    help="By name or node rank. [default: the head]",
)
@click.option(
    "-L",
    "ports",
    multiple=True,
    metavar="[HERE:]PORT",
    callback=_ports,
    help="Reach this port of the node on localhost.",
)
def ssh(call: Invocation, node: str | None, ports: dict[int, int]) -> int:
    """Open a shell in the job's folder and environment."""
    term, size = os.environ.get("TERM", "dumb"), _size()
    with ddplaunch.open_shell(call.spec, node, ports, term=term, size=size, **call.user) as shell:
        call.screen.end_steps()
        call.screen.terminal.close()
        with _raw_keyboard(), open(1, "wb", closefd=False) as screen:
            threading.Thread(target=_pass_keys, args=(shell,), daemon=True).start()
            for data in shell:
                screen.write(data)
                screen.flush()
    return shell.exit_code


@contextmanager
def _raw_keyboard() -> Iterator[None]:
    """Every key goes to the node, Ctrl-C too."""
    import termios
    import tty

    if not os.isatty(0):
        yield
        return
    modes = termios.tcgetattr(0)
    tty.setraw(0, termios.TCSADRAIN)
    try:
        yield
    finally:
        termios.tcsetattr(0, termios.TCSADRAIN, modes)


def _pass_keys(shell: Shell) -> None:
    size = _size()
    with suppress(ddplaunch.Error, OSError):
        while True:
            if select.select([0], [], [], 0.2)[0]:
                shell.type((keys := os.read(0, 1 << 12)) or _END_OF_INPUT)
                if not keys:
                    return
            if size != (size := _size()):
                shell.type(b"", size)


def _size() -> tuple[int, int]:
    columns, lines = shutil.get_terminal_size()
    return columns, lines
