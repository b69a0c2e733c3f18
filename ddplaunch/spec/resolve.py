"""From the keys as written to a `Spec`: a node for each host, with its defaults and its name."""

from __future__ import annotations

import itertools
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

from ddplaunch.spec.keys import Entry, NodeKeys, SpecKeys
from ddplaunch.spec.login import Login
from ddplaunch.spec.resolved import Node, Rendezvous, Spec, Sync

_SSH_KEYS = {"user", "ssh_port", "key", "password_env", "jump"}


def resolve(keys: SpecKeys, folder: str, name: str) -> Spec:
    job = keys.written()
    shared = {key: job.pop(key) for key in NodeKeys.model_fields if key in job}
    settings = [
        _settings(shared, entry, login, folder)
        for entry in (*keys.nodes, *keys.spares)
        for login in entry.host
    ]
    machines = tuple(
        Node(name=each, **node) for each, node in zip(_names(settings), settings, strict=True)
    )
    count = sum(len(entry.host) for entry in keys.nodes)
    job |= {"nodes": machines[:count], "spares": machines[count:]}
    if keys.rendezvous:
        job["rendezvous"] = Rendezvous(**keys.rendezvous.written())
    if keys.sync:
        job["sync"] = Sync(_absolute(keys.sync.source or ".", folder), keys.sync.exclude or ())
    if keys.data:
        job["data"] = tuple(map(_tilde, keys.data))
    return Spec(**{"name": name, "folder": folder, **job})


def _settings(shared: dict[str, Any], entry: Entry, login: Login, folder: str) -> dict[str, Any]:
    node = shared | entry.written() | {key: value for key, value in vars(login).items() if value}
    node["env"] = shared.get("env", {}) | entry.env
    if login.host == "local":
        node = {key: value for key, value in node.items() if key not in _SSH_KEYS}
        node["workdir"] = _absolute(node.get("workdir", "."), folder)
    elif "workdir" in node:
        node["workdir"] = _tilde(node["workdir"])
    if node.get("key"):
        node["key"] = _absolute(node["key"], folder)
    return node


def _absolute(path: str, folder: str) -> str:
    return os.path.normpath(os.path.join(folder, os.path.expanduser(_tilde(path))))


def _tilde(path: str) -> str:
    return re.sub(r"^\$(HOME|\{HOME\})(?=/|$)", "~", path)


def _names(nodes: list[dict[str, Any]]) -> Iterator[str]:
    hosts = Counter(node["host"] for node in nodes)
    names = [
        f"{node['host']}:{node['ssh_port']}"
        if hosts[node["host"]] > 1 and node.get("ssh_port")
        else node["host"]
        for node in nodes
    ]
    taken = Counter(names)
    suffixes: dict[str, Iterator[int]] = defaultdict(itertools.count)
    for name in names:
        numbered = (f"{name}-{suffix}" for suffix in suffixes[name])
        yield name if taken[name] == 1 else next(each for each in numbered if each not in taken)
