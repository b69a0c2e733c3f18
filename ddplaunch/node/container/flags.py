"""The options of `docker run` or `podman run` that make a container as good as the node."""

from __future__ import annotations

import os
import re
from typing import Iterator, Sequence

from ..facts.reading import entries
from ..rpc.session import Refusal
from ..state import layout, locks
from .engine import Engine

# With the node's pids, an agent outside sees and signals the same processes as one inside.
SHARED = [f"--{kind}=host" for kind in ("network", "ipc", "pid", "uts", "userns")]
PLAIN = [
    "--rm",
    "--interactive",
    "--entrypoint=",
    "--no-healthcheck",
    "--sig-proxy=false",  # The end of the login must not reach the job.
    "--log-driver=none",  # Or the engine would store all that the agent sends.
]
LABEL = "label=ddplaunch"
PODMAN = [
    f"--{LABEL}",
    "--pids-limit=-1",  # Its default is 2,048 threads.
    "--detach-keys=",  # It looks for them in stdin even with no terminal.
]
MEMLOCK = "--ulimit=memlock=-1:-1"
_VISIBLE = [f"{maker}_VISIBLE_DEVICES" for maker in ("CUDA", "HIP", "ROCR")]
_HOME = "~/.local/share/ddplaunch/home"


def user(engine: Engine) -> list[str]:
    """Who inside is the user outside, with their groups, which may own the data or the GPUs."""
    if engine.is_rootless:
        return ["--user=0:0", *["--group-add=keep-groups"] * (engine.runtime == "crun")]
    return [f"--user={os.getuid()}:{os.getgid()}", *(f"--group-add={g}" for g in os.getgroups())]


def devices(engine: Engine, gpus: bool, options: Sequence[str], root: str = "/") -> Iterator[str]:
    def has(path: str) -> bool:
        return os.path.exists(os.path.join(root, path))

    has_nvidia = has("dev/nvidiactl") or entries(root, "proc/driver/nvidia/gpus")
    if gpus and has_nvidia and not re.search(r"--gpus|nvidia\.com/gpu", " ".join(options)):
        yield "--device=nvidia.com/gpu=all" if engine.is_podman else "--gpus=all"
    if gpus and has("dev/kfd") and entries(root, "dev/dri"):
        yield from ("--device=/dev/kfd", "--device=/dev/dri")
    if entries(root, "dev/infiniband"):
        yield "--device=/dev/infiniband"
    # On a shared machine, these say which GPUs are the user's.
    yield from (f"--env={name}" for name in _VISIBLE if name in engine.variables)


def folders(engine: Engine, workdir: str, contents: str) -> list[str]:
    """Makes the folders that outlive the container. Each has the same path inside.

    The home is not the user's, whose start-up files and packages are for the node's own Python.
    """
    home, state = os.path.expanduser(_HOME), layout.state_folder()
    mounts = {folder: folder for folder in (workdir, state, home)}
    for folder in mounts:
        if ":" in folder or folder == "/":
            what = f"{engine.name} cannot mount {folder}."
            raise Refusal(what, "Choose a `workdir` below `/`, with no colon in its path.")
        os.makedirs(folder, exist_ok=True)
    if os.getuid() and not engine.is_rootless:
        mounts["/etc/passwd:ro"] = _write_passwd(home, engine.variables.get("USER") or "user")
    variables = {
        "HOME": home,
        # What `pip install --user` adds to one image must not shadow the packages of another.
        "PYTHONUSERBASE": os.path.join(home, ".local", contents),
        layout.STATE_VARIABLE: state,
        locks.UID_VARIABLE: os.getuid(),
    }
    return [
        *(f"--volume={source}:{target}" for target, source in mounts.items()),
        *(f"--env={name}={value}" for name, value in variables.items()),
    ]


def _write_passwd(home: str, name: str) -> str:
    """The image does not know this uid, and torch, among others, asks for its name."""
    path = os.path.join(home, ".passwd")
    text = f"root:x:0:0::/root:/bin/sh\n{name}:x:{os.getuid()}:{os.getgid()}::{home}:/bin/sh\n"
    # In place, since a running container has this very file mounted.
    with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o644), "w") as file:
        file.write(text)
        file.truncate()
    return path
