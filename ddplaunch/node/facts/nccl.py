"""The network settings that a node gives the job by itself, without the spec's `env`."""

from __future__ import annotations

import os
from typing import TypedDict

from ..rpc.session import Session
from .reading import read

NAMES = (
    *("NCCL_SOCKET_IFNAME", "GLOO_SOCKET_IFNAME", "NCCL_SOCKET_FAMILY", "NCCL_IB_HCA"),
    *("NCCL_IB_DISABLE", "NCCL_IBEXT_DISABLE", "NCCL_NET", "NCCL_NET_PLUGIN"),
)


class Preset(TypedDict):
    value: str  # It may have been made from a secret: show only `label`.
    label: str  # NCCL_NET=Socket from /etc/nccl.conf


def presets(session: Session, variables: dict[str, str]) -> dict[str, Preset]:
    settings = session.settings
    shell = "the login or `activate`" if settings["activate"] else "the login"
    found = from_files(variables, session.workdir)
    found.update({name: (variables[name], shell) for name in NAMES if name in variables})
    return {
        name: {"value": value, "label": f"{name}={session.redact(value)} from {source}"}
        for name, (value, source) in found.items()
        if name not in settings["env"] and name not in settings["secrets"]
    }


def effective(variables: dict[str, str], workdir: str) -> dict[str, str]:
    """The variables as NCCL sees them, once it has read its files."""
    return {**{n: value for n, (value, _) in from_files(variables, workdir).items()}, **variables}


def from_files(
    variables: dict[str, str], workdir: str, root: str = "/"
) -> dict[str, tuple[str, str]]:
    """Each value with its file. As in NCCL the first one wins, and nothing is unquoted."""
    own = variables.get("NCCL_CONF_FILE")
    files = {
        "$NCCL_CONF_FILE" if own else "~/.nccl.conf": os.path.join(
            workdir, own or variables.get("HOME", "") + "/.nccl.conf"
        ),
        "/etc/nccl.conf": os.path.join(root, "etc/nccl.conf"),
    }
    found: dict[str, tuple[str, str]] = {}
    for source, path in files.items():
        for line in read(path).splitlines():
            name, equals, value = line.partition("=")
            if equals and name in NAMES and name.startswith("NCCL_"):
                found.setdefault(name, (value, source))
    return found
