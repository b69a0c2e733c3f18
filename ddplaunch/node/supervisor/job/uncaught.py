"""Notices a launcher that a `launch` script has started, and that our hooks have not caught."""

from __future__ import annotations

import os
import re
from typing import Iterable

from ...system import processes

_LAUNCHER = re.compile(r"(?:^|[/\0])torchrun\0|\0-m\0torch\.distributed\.(?:run|launch)\0")
_MARKS = {"TORCHELASTIC_RUN_ID", "CROSS_RANK"}  # Of torchrun's ranks, and of deepspeed's.


def is_launcher(pid: int) -> bool:
    return bool(_LAUNCHER.search("\0".join([*processes.command_line(pid)[:5], ""])))


def worker(pids: Iterable[int], scratch: str) -> list[str]:
    """The command of a rank that such a launcher has started, if there is one."""
    for pid in pids:
        before, variables = processes.command_line(pid), processes.variables(pid)
        if {"LOCAL_RANK", "DDPLAUNCH_LAUNCH"} <= variables.keys():
            process, command = processes.look_up(pid), processes.command_line(pid)
            is_rank = _MARKS & variables.keys() or (process and is_launcher(process.parent))
            is_stand_in = any(word.startswith(scratch) for word in command)
            if is_rank and command == before and command[0] and not is_stand_in:
                return command
    return []


def unhooked_launcher(pids: Iterable[int], scratch: str) -> bool:
    paths = (processes.variables(pid).get("PYTHONPATH", "") for pid in filter(is_launcher, pids))
    return any(scratch not in path.split(":") for path in paths)


def run_line(command: list[str]) -> str:
    """The value of `run` that starts these ranks."""
    words = command[os.path.basename(command[0]).startswith("python") :]
    return " ".join(word for word in words if not re.fullmatch(r"-u|--local[-_]rank=\d+", word))
