"""Notices a launcher that a `launch` script has started, and that our hooks have not caught."""

from __future__ import annotations

import os
import re
from typing import Iterable

from ...system import processes

_LAUNCHER = re.compile(r"(?:^|[/\0])torchrun\0|\0-m\0torch\.distributed\.(?:run|launch)\0")
_MARKS = {"TORCHELASTIC_RUN_ID", "CROSS_RANK"}  # Of torchrun's ranks, and of deepspeed's.
_ACCELERATES = "ACCELERATE_DYNAMO_BACKEND"  # It sets this for a lone process too.


def is_launcher(pid: int) -> bool:
    return bool(_LAUNCHER.search("\0".join([*processes.command_line(pid)[:5], ""])))


def worker(pids: Iterable[int], scratch: str, run: str) -> list[str]:
    """The command of a rank that such a launcher has started, if there is one."""
    for pid in pids:
        before, variables = processes.command_line(pid), processes.variables(pid)
        if variables.get("TORCHELASTIC_RUN_ID") != run and _is_rank(pid, variables):
            command = processes.command_line(pid)
            is_stand_in = any(word.startswith(scratch) for word in command)
            if command == before and any(command) and not is_stand_in:
                return command
    return []


def _is_rank(pid: int, variables: dict[str, str]) -> bool:
    if not (variables.keys() & {"LOCAL_RANK", _ACCELERATES} and (found := processes.look_up(pid))):
        return False
    if "LOCAL_RANK" in variables:
        return bool(_MARKS & variables.keys()) or is_launcher(found.parent)
    return "accelerate" in " ".join(processes.command_line(found.parent)[:3])


def unhooked_launcher(pids: Iterable[int], scratch: str) -> bool:
    paths = (processes.variables(pid).get("PYTHONPATH", "") for pid in filter(is_launcher, pids))
    return any(scratch not in path.split(":") for path in paths)


def run_line(command: list[str]) -> str:
    """The value of `run` that starts these ranks."""
    words = command[os.path.basename(command[0]).startswith("python") :]
    return " ".join(word for word in words if not re.fullmatch(r"-u|--local[-_]rank=\d+", word))
