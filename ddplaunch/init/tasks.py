"""A SkyPilot task or a dstack task."""

from __future__ import annotations

import itertools
import os
import re
from pathlib import Path
from typing import Any

from ddplaunch.errors import Problem, SpecError
from ddplaunch.init import script, stand_ins
from ddplaunch.init.draft import Draft, whole_number
from ddplaunch.spec import document, values
from ddplaunch.spec.invalid import Invalid, reported_at, shown

_KEY = re.compile(r"""^ *["']?(run|commands|type|setup|envs|resources|num_nodes)["']? *:""", re.M)
_NULL = (None, "null", "Null", "NULL", "~")
_INSTALL = re.compile(r"(uv )?pip3? install [^$\n]*|apt(-get)? [^$\n]*")
_FIXES = {
    "resources": "The job gets your nodes, with all their GPUs unless you set `gpus`.",
    "python": "Install that version in `setup`, if the nodes have another.",
    **dict.fromkeys(
        ("file_mounts", "files", "repos", "volumes", "workdir", "working_dir"),
        "`sync` copies the project; fetch or mount the rest in `setup`.",
    ),
}


def is_task(text: str, source: str) -> bool:
    return len(set(_KEY.findall(text))) > (0 if source.endswith((".yaml", ".yml")) else 1)


def read_task(draft: Draft, text: str, source: str) -> None:
    root, problems = document.parse(text.encode(), source)
    task = root.plain() if isinstance(root.content, dict) else {}
    task = {key: value for key, value in task.items() if value not in _NULL}
    if problems or task.pop("type", "task") != "task" or not {"run", "commands"} & set(task):
        what = "This is not a SkyPilot task with `run`, or a dstack task with `commands`."
        raise SpecError(*problems or [Problem(source, what, "Give the file that starts the job.")])
    draft.own_environment = True
    code, setup = "", []
    for key, value in task.items():
        where = f"{source}:{root.line_of([key])}"
        with reported_at(where, f"`{key}`"):
            if key in ("num_nodes", "nodes"):
                draft.node_count = whole_number(value, where, key)
            elif key in ("envs", "env", "secrets"):
                _read_variables(draft, key, value, where)
            elif key == "workdir" and isinstance(value, str):
                draft.project = Path(os.path.abspath(os.path.expanduser(value)))
                if not os.path.isdir(draft.project):
                    fix = "Run `init` in the folder where you ran `sky`."
                    raise SpecError(Problem(where, f"{shown(value)} is not a folder.", fix))
            elif key == "setup":
                setup = [values.text(value)]
            elif key == "run":
                code = values.text(value)
            elif key == "commands":
                steps = [_filled(draft, values.text(step), where) for step in _items(value)]
                setup = list(itertools.takewhile(_INSTALL.fullmatch, steps))
                if not (code := _chain(steps[len(setup) :])):
                    raise Invalid("only installs.", "Add the command that starts the job.")
            elif key == "image":
                draft.keys["image"] = values.text(value)
            elif key not in ("name", "shell"):
                draft.lose(where, f"`{key}`", _FIXES.get(key, ""))
    if isinstance(resources := task.get("resources"), dict):
        kind, _, image = str(resources.get("image_id")).partition(":")
        if kind == "docker":  # Any other is a cloud's disk image.
            draft.keys["image"] = image
    if setup:
        draft.keys["setup"] = script.without_secrets(draft, _chain(setup), source)
        for name in stand_ins.special_names(draft.keys["setup"]):
            draft.note(source, f"{name} is not set in `setup`.", "Move that step to `launch`.")
    if "sky_workdir" in _chain([*setup, code]):
        draft.note(source, "It names ~/sky_workdir.", "Set `workdir` to that.")
    script.read_script(draft, code, source)


def _read_variables(draft: Draft, key: str, given: Any, where: str) -> None:
    """A mapping, or a list of `NAME=value` and `NAME`. One with no value comes from the user."""
    if not isinstance(given, dict):
        pairs = (values.text(item).partition("=") for item in _items(given))
        given = {name: value if equals else None for name, equals, value in pairs}
    for name, value in given.items():
        if not name.isidentifier():
            raise Invalid(f"has {shown(name)}, which is not a variable.", "Correct the name.")
        if key == "secrets" or value in _NULL or "${{" in values.text(value):
            draft.forward(values.forwarded(name), where)
        else:  # Only dstack fills in a variable here, and only in braces.
            dollar = r"\$(?!\{\w+\})" if key == "env" else r"\$"
            draft.set_variable(name, re.sub(dollar, "$$", value), where)


def _filled(draft: Draft, step: str, where: str) -> str:
    """With shell in place of dstack's `${{ ... }}`."""
    for name in re.findall(r"\$\{\{ *secrets\.(\w+) *\}\}", step):
        draft.forward(name, where)
    step = re.sub(r"\$\{\{ *(?:secrets|env)\.(\w+) *\}\}", r"${\1}", step)
    return re.sub(r"\$\{\{ *run\.args *\}\}", '"$@"', step).strip()


def _chain(steps: list[str]) -> str:
    return " &&\n".join(f"{{ {step} }}" if step.endswith("&") else step for step in steps)


def _items(value: Any) -> list[Any]:
    return [item for item in value if item is not None] if isinstance(value, list) else [value]
