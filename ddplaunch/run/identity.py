"""Which runs on a node belong to a spec.

Any two projects may each have a cluster.yaml with the default workdir, and so the same key.
A run's labels tell them apart.
"""

from __future__ import annotations

import getpass
import hashlib
import os
import socket
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ddplaunch.run.record.folder import launches
from ddplaunch.spec.resolved import Node, Spec
from ddplaunch.spec.secrets import conceal

if TYPE_CHECKING:
    from ddplaunch.node.runs.find import Found


def node_key(spec: Spec, node: Node) -> str:
    """What makes two runs "the same spec" on a node, from whichever machine they are started."""
    return _digest(spec.name, node.name, node.workdir, node.gpus)


def origin(spec: Spec) -> str:
    """Stands for this spec in this folder of this machine."""
    machine_id = Path("/etc/machine-id")
    machine = socket.gethostname(), machine_id.is_file() and machine_id.read_bytes()
    return _digest(machine, os.path.realpath(spec.folder), spec.name)


def owner() -> str:
    """Who is launching, and from where."""
    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        user = str(os.getuid())
    return f"{user}@{socket.gethostname()}"


def is_someone_else(other: str) -> bool:
    """One person may launch from several machines. Old runs have no owner."""
    return bool(other) and other.rpartition("@")[0] != owner().rpartition("@")[0]


def labels(spec: Spec) -> dict[str, Any]:
    spec = conceal(spec)
    return {
        "name": spec.name,
        "origin": origin(spec),
        "owner": owner(),
        "launcher": f"{socket.gethostname()}:{spec.folder}",
        "run": list(spec.words),
        "settings": _settings(spec.nodes[0]),
    }


def has_same_script(spec: Spec, found: Found) -> bool:
    return not spec.words or not found["entry"] or found["entry"] == conceal(spec).entry


def is_copy_of_its_spec(spec: Spec, found: Found) -> bool:
    """Whether this folder holds the spec that started the run, and no project of its own."""
    if (
        not (found["entry"] or found["labels"])
        or not has_same_script(spec, found)
        or _is_project(spec)
    ):
        return False
    if not (theirs := found["labels"]):
        return True
    spec = conceal(spec)
    is_same_command = theirs["run"][: len(spec.words)] == list(spec.words)  # `-- ARGS` may follow.
    return is_same_command and theirs["settings"] in map(_settings, spec.machines)


def script_files(spec: Spec) -> list[str]:
    """The paths of which one is what `run` starts: from the workdir, or a module's from a root."""
    match spec.entry:
        case ["-m", module]:
            stem = module.replace(".", "/")
            return [f"{stem}.py", f"{stem}/__main__.py"]
        case [path]:
            return [os.path.normpath(path), os.path.normpath(f"{path}/__main__.py")]
    return []


def _is_project(spec: Spec) -> bool:
    folder = Path(spec.sync.source if spec.sync else spec.folder)
    has_code = any(os.path.exists(folder / path) for path in script_files(spec) if path[0] != "/")
    return has_code or any(launches(spec))


def _settings(node: Node) -> str:
    container = node.image.name if node.image else node.enter
    return _digest(sorted(node.env.items()), node.setup, node.activate, node.python, container)


def _digest(*values: object) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()[:16]
