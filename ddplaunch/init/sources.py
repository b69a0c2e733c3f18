"""Tells the kinds of input apart, and reads each into one draft."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

from ddplaunch.init import accelerate, script, tasks
from ddplaunch.init.draft import Draft
from ddplaunch.init.hosts import add_host, add_slots, read_deepspeed_env, read_hostfile
from ddplaunch.init.message import logins_in
from ddplaunch.init.text import read_text


def gather(
    project: Path,
    hosts: Sequence[str] = (),
    files: Sequence[str] = (),
    slots: str | None = None,
    run: str | None = None,
    environ: Mapping[str, str] | None = None,
) -> Draft:
    draft = Draft(project)
    for file in files:
        _read_file(draft, file)
    if run is not None:
        script.read_command(draft, run, "--command")
    if slots is not None:
        add_slots(draft, slots, "-H")
    for position, host in enumerate(hosts, 1):
        add_host(draft, host.strip(), f"host {position}")
    for variable in ("SLURM_JOB_NODELIST", "SLURM_NODELIST"):
        if not draft.hosts and environ and environ.get(variable):
            add_host(draft, environ[variable], variable)
            draft.shared_folder = True
    return draft


def _read_file(draft: Draft, file: str) -> None:
    text, file = read_text(file), "stdin" if file == "-" else file
    if Path(file).name == ".deepspeed_env":
        read_deepspeed_env(draft, text, file)
    elif script.is_script(text, file):
        script.read_script(draft, text, file, Path(file))
    elif tasks.is_task(text, file):
        tasks.read_task(draft, text, file)
    elif accelerate.is_config(text):
        accelerate.read_config(draft, text, file)
    elif script.names_launcher(text) and not any(map(logins_in, text.split("\n"))):
        script.read_script(draft, text, file, Path(file))
    else:
        read_hostfile(draft, text, file)
