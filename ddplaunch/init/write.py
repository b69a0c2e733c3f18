"""Completes a draft, proves that it loads, and writes it."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from ddplaunch.errors import Problem, SpecError
from ddplaunch.init import project
from ddplaunch.init.draft import Draft
from ddplaunch.init.nodes import node_entries
from ddplaunch.init.render import render
from ddplaunch.spec.load import build_spec
from ddplaunch.spec.login import Login
from ddplaunch.spec.resolved import Spec


def write_spec(draft: Draft, path: Path, *, overwrite: bool = False) -> Spec:
    """Adds to `draft.notes` whatever is left for the user to do."""
    folder = Path(os.path.abspath(path)).parent
    keys = _complete(draft, draft.project, folder)
    spec = build_spec(folder, **keys)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with open(path, "w" if overwrite else "x", encoding="utf-8") as file:
            file.write(render(keys))
    except OSError as error:
        fix = "Choose another path with -o."
        if path.is_file() and not overwrite:
            raise SpecError(Problem(str(path), "It exists.", f"{fix} Or add --force.")) from None
        raise SpecError(Problem(str(path), f"Cannot write it: {error.strerror}.", fix)) from None
    return spec


def _complete(draft: Draft, root: Path, folder: Path) -> dict[str, Any]:
    if not draft.hosts and draft.node_count == 1:
        draft.hosts["local"] = None
    nodes, logins = node_entries(draft)
    if any(login.host == "ssh.runpod.io" for login in logins):
        what = "RunPod's proxy login cannot run commands."
        draft.note("", what, "Use the pod's direct one: ssh root@IP -p PORT.")
    keys = {"nodes": nodes, **_placement(draft, root, folder, logins), **draft.keys}
    if "sync" in keys:
        keys["data"] = [f"{os.path.relpath(root / name, folder)}/" for name in draft.data] or None
        for node in nodes:
            if node["host"] == "local":
                node["workdir"] = os.path.relpath(root, folder)
    if not draft.has_job():
        if script := project.likely_script(root):
            keys["run"] = script
        else:
            draft.note("", "The spec has no `run` yet.", "Write your script there before `up`.")
    return {key: value for key, value in keys.items() if value not in (None, {})}


def _placement(draft: Draft, root: Path, folder: Path, logins: list[Login]) -> dict[str, Any]:
    """How the code and its environment get to the nodes, unless they are there already."""
    if "workdir" in draft.keys:
        return {}
    if all(login.host == "local" for login in logins):
        return {} if root == folder else {"workdir": os.path.relpath(root, folder)}
    if draft.shared_folder:
        return {"workdir": str(root)}
    if not project.can_copy(root):
        what = "The spec has no `sync`, which would copy your whole home folder from here."
        draft.note("", what, "Run `init` in the project's folder.")
        return {}
    has_environment = draft.own_environment or {"activate", "python"} & set(draft.keys)
    environment = {} if has_environment else project.environment(root)
    return {**project.for_bare_nodes(root, folder, logins, draft.private_files), **environment}
