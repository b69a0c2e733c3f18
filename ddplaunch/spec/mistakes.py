"""Puts pydantic's errors into the user's words."""

from __future__ import annotations

import difflib
import re
from typing import Any

from ddplaunch.errors import Problem
from ddplaunch.spec.document import Location
from ddplaunch.spec.invalid import Invalid, shown
from ddplaunch.spec.keys import Entry, Keys, RendezvousKeys, SpecKeys, SyncKeys
from ddplaunch.spec.values import MAX_VARIABLES

_SECTIONS: dict[str | int, type[Keys]] = {
    "nodes": Entry,
    "spares": Entry,
    "rendezvous": RendezvousKeys,
    "sync": SyncKeys,
}
_PORTS = (
    "There are two ports: `ssh_port` is where you log in, and `rendezvous.port` is where ranks "
    "meet, which is chosen for you. For the port that your provider gave you, write `ssh_port`."
)
_ADVICE = {
    "port": _PORTS,
    "password": "Keep it out of the file: export it, and name the variable in `password_env`.",
    "master_addr": "The first node is the head; set its `address` if it needs one.",
    "nnodes": "Remove it: the nodes in `nodes` are counted.",
    "node_rank": "Remove it: the order of `nodes` is the order of ranks.",
    "args": "Write the arguments in `run`, after the script.",
}
_SYNONYMS = {
    **dict.fromkeys(("hosts", "workers", "machines"), "nodes"),
    **dict.fromkeys(("script", "command", "cmd", "entrypoint"), "run"),
    **dict.fromkeys(("nproc_per_node", "slots"), "procs"),
    **dict.fromkeys(("identity_file", "ssh_key"), "key"),
    **dict.fromkeys(("cwd", "dir"), "workdir"),
    **dict.fromkeys(("ip", "hostname"), "host"),
    "environment": "env",
    "master_port": "rendezvous.port",
    "proxy_jump": "jump",
}


def problem(error: Any, where: str) -> Problem:
    location: Location = [step for step in error["loc"] if step != "[key]"]
    # Only a key's name is shown: `env: {TOKEN=abc}` makes the value part of the key.
    names = [str(step).partition("=")[0] for step in location if not isinstance(step, int)]
    key = ".".join(names[1:] if location[:1] in (["nodes"], ["spares"]) else names)
    subject = f"`{shown(key or ''.join(names))[1:-1]}`" if names else "The spec"
    if key in ("host", "") and len(location) > 1:
        subject = "This node"
    if isinstance(cause := error.get("ctx", {}).get("error"), Invalid):
        return cause.at(where, subject)
    if error["type"] in ("extra_forbidden", "invalid_key"):
        section = _SECTIONS[location[0]] if len(location) > 1 else SpecKeys
        return Problem(where, f"{subject} is not a key.", _suggestion(str(location[-1]), section))
    if key == "host":
        return Problem(where, "This node has no host.", "Write it like {host: gpu1, gpus: 2}.")
    if error["type"] == "too_long":
        return Problem(where, f"`env` has over {MAX_VARIABLES:,} variables.", "Use `activate`.")
    if names[-1] == "env":
        return Problem(where, "`env` does not hold keys.", "Write `NAME: value` for each variable.")
    return Problem(where, "The spec has no nodes.", "List them, as in `nodes: [gpu1, gpu2]`.")


def _suggestion(key: str, section: type[Keys]) -> str:
    valid = section.names()
    plain = re.sub(r"[ -]", "_", key[:40].lower())
    if plain in _ADVICE and plain not in valid:
        return _ADVICE[plain]
    if section is not SpecKeys and plain in SpecKeys.names() and plain not in valid:
        return "Move it to the top level, with no indent."
    if "." in plain and plain.partition(".")[0] in valid:
        return "Nest it, as in `rendezvous: {port: 29500}`; dots are for `--set`."
    if section is SpecKeys and plain == "host":
        return "Did you mean `nodes`?"
    if _SYNONYMS.get(plain, "").partition(".")[0] in valid:
        return f"Did you mean `{_SYNONYMS[plain]}`?"
    if close := difflib.get_close_matches(plain, valid, n=1):
        return f"Did you mean `{close[0]}`?"
    return f"The keys here are {', '.join(sorted(valid))}."
