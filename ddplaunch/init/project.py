"""Proposes how the project gets to bare nodes: `sync`, `workdir`, `setup` and `activate`."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Any

from ddplaunch.spec.login import Login

_SCRIPTS = ("train.py", "main.py")
_MARKERS = (*_SCRIPTS, "pyproject.toml", "requirements.txt", "uv.lock", ".git")
_ACTIVATE = ". .venv/bin/activate"
# `--target` works where the system's pip refuses to install, and needs no root.
_UV_SETUP = """\
export PATH="$PATH:$PWD/.uv/bin"
command -v uv >/dev/null || python3 -m pip install --quiet --target .uv uv
uv sync --frozen
"""
# The node's own packages stay visible, since its torch is built for its driver. If they are in a
# venv themselves, --system-site-packages misses them, hence the .pth file. The venv gets no pip of
# its own: Debian's Python cannot install one, and others would add an old setuptools with it.
_PIP_SETUP = """\
if [ ! -e .venv/bin/activate ]; then
  python3 -m pip --version >/dev/null 2>&1 && bare=--without-pip || bare=
  python3 -m venv --system-site-packages $bare .venv
  # The node's own packages, such as its torch, stay in use.
  site='import site; print(site.getsitepackages()[0])'
  python3 -c "$site" > "$(.venv/bin/python -c "$site")/node.pth"
fi
.venv/bin/python -m pip install -r requirements.txt torch
"""
_VOLUMES = {
    "runpod.io": "/workspace",
    "vast.ai": "/workspace",
    "seetacloud.com": "/root/autodl-tmp",
    "autodl.com": "/root/autodl-tmp",
}


def find_project(spec: Path) -> Path:
    """The spec's folder, or the current one if the spec goes to a place such as configs/."""
    spec_folder, current = Path(os.path.abspath(spec)).parent, Path.cwd()
    if not _is_project(spec_folder) and _is_project(current) and current in spec_folder.parents:
        return current
    return spec_folder


def likely_script(project: Path) -> str | None:
    return next((name for name in _SCRIPTS if (project / name).is_file()), None)


def can_copy(project: Path) -> bool:
    return not Path.home().is_relative_to(project)


def path_inside(project: Path, file: Path) -> str | None:
    """Where the project has `file`, by whatever links and `..` the two were named."""
    root, file = project.resolve(), file.parent.resolve() / file.name
    return str(file.relative_to(root)) if root in file.parents else None


def for_bare_nodes(
    project: Path, spec_folder: Path, logins: list[Login], private_files: list[Path]
) -> dict[str, Any]:
    source = os.path.relpath(project, spec_folder)
    ssh_keys = [spec_folder / os.path.expanduser(login.key) for login in logins if login.key]
    files = [*ssh_keys, *filter(Path.is_file, private_files)]
    private = filter(None, (path_inside(project, name) for f in files for name in (f, f.resolve())))
    exclude = [f"/{name}/" for name in (".venv", "venv") if (project / name).is_dir()]
    exclude += dict.fromkeys("/" + re.sub(r"[\\*?\[]| $", r"\\\g<0>", name) for name in private)
    volumes = {_volume(login) for login in logins if login.host != "local"}
    return {
        "sync": {"from": source, "exclude": exclude} if exclude else source,
        "workdir": f"{volumes.pop() if len(volumes) == 1 else '~'}/{project.name}",
    }


def environment(project: Path) -> dict[str, str]:
    if (project / "uv.lock").is_file():
        return {"setup": _UV_SETUP, "activate": _ACTIVATE}
    if (project / "requirements.txt").is_file():
        return {"setup": _PIP_SETUP, "activate": _ACTIVATE}
    return {}


def _is_project(folder: Path) -> bool:
    return any((folder / name).exists() for name in _MARKERS)


def _volume(login: Login) -> str:
    """Where files outlast a rented container. Root at an IP and a port but 22 suggests one."""
    for domain, volume in _VOLUMES.items():
        if login.host.endswith(f".{domain}"):
            return volume
    rented = login.user == "root" and login.ssh_port not in (None, 22)
    return "/workspace" if rented and re.fullmatch(r"(?!127\.)[\d.]+", login.host) else "~"
