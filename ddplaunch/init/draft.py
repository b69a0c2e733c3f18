"""A spec in the making: what has been read from the user's files and arguments so far."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ddplaunch.errors import Problem
from ddplaunch.spec import values
from ddplaunch.spec.invalid import Invalid, reported_at
from ddplaunch.spec.variables import RESERVED

_SECRET_NAME = re.compile(r"(TOKEN|SECRET|PASSWORD|PASSWD|CREDENTIALS?|_PASS|(_|API)KEY)(_|$)")
_URL_WITH_PASSWORD = re.compile(r"://[^/@\s]*:[^/@\s]*@")
_PORT_IS_CHOSEN = "A free port is chosen for the rendezvous."


@dataclass
class Draft:
    project: Path  # The folder that becomes each node's workdir.
    hosts: dict[str, int | None] = field(default_factory=dict)  # With their slots, in order.
    keys: dict[str, Any] = field(default_factory=dict)  # Top-level keys of the spec.
    notes: list[Problem] = field(default_factory=list)  # What could not be carried over.
    head: str | None = None
    node_count: int | None = None
    total_procs: int | None = None
    procs_by_node: list[int] = field(default_factory=list)
    data: list[str] = field(default_factory=list)  # Folders of the project that git ignores.
    shared_folder: bool = False
    own_environment: bool = False  # The user's own code sets up Python.
    whole: bool = True  # Nothing has been lost.
    private_files: list[Path] = field(default_factory=list)  # They may hold a password.

    def note(self, where: str, what: str, fix: str = "") -> None:
        self.notes.append(Problem(where, what, fix, warning=True))

    def lose(self, where: str, subject: str, fix: str = "") -> None:
        self.whole = False
        self.note(where, f"{subject} was not carried over.", fix)

    def set_job(self, key: str, value: str) -> None:
        """`run` or `launch`, in place of the other."""
        self.keys.pop("launch" if key == "run" else "run", None)
        self.keys[key] = value

    def has_job(self) -> bool:
        return "run" in self.keys or "launch" in self.keys

    def forward(self, name: str, where: str) -> None:
        self.keys["pass_env"] = list(dict.fromkeys([*self.keys.get("pass_env", ()), name]))
        what = f"{name} is in `pass_env`, as a secret: its value is not written."
        self.note(where, what, "Export it before `up`.")

    def carry(self, key: str, read: values.Reader, value: str, where: str, origin: str) -> None:
        """Sets `key`, which may be dotted, if the spec takes the value."""
        try:
            found = read(value)
        except Invalid as error:
            self.note(where, f"`{origin}` was not carried over: `{key}` {error.what}", error.fix)
            return
        section, _, name = key.rpartition(".")
        (self.keys.setdefault(section, {}) if section else self.keys)[name] = found

    def set_port(self, port: str, where: str, origin: str) -> None:
        if port != "0":
            self.carry(
                "rendezvous.port", values.number(1024, 65535, _PORT_IS_CHOSEN), port, where, origin
            )

    def set_variable(self, name: str, value: str, where: str) -> None:
        """`value` is written as in `env`: `$NAME` is a variable and `$$` a dollar sign."""
        if name == "MASTER_PORT":
            self.set_port(value, where, name)
        elif name == "MASTER_ADDR":
            self.head = value
        elif name in RESERVED:
            self.note(where, f"{name} was not carried over: torchrun sets it.")
        elif is_secret(name, value):
            self.forward(name, where)
        elif re.search(r"\$(?![A-Za-z_]|\{[A-Za-z_]\w*\})", value.replace("$$", "")):
            self.lose(where, name, "Write its value in `env`, or export it in `activate`.")
        elif name == "CUDA_VISIBLE_DEVICES" and re.fullmatch(r"[\d, ]+", value):
            self.carry("gpus", values.gpus, f"{value},", where, name)
        else:
            self.keys.setdefault("env", {})[name] = value


def is_secret(name: str, value: str) -> bool:
    return bool(_SECRET_NAME.search(name.upper()) or _URL_WITH_PASSWORD.search(value))


def whole_number(text: str, where: str, subject: str, least: int = 1) -> int:
    with reported_at(where, f"`{subject}`"):
        return int(values.number(least, 1_000_000)(text))
