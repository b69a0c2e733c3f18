"""Where a run keeps things on a node, and how its processes are known."""

from __future__ import annotations

import os
from typing import NamedTuple

CONTROL = "ddplaunch/control/"
STATE_VARIABLE = "DDPLAUNCH_FOLDER"  # Set in an image's container, which has another home.


def state_folder() -> str:
    return os.environ.get(STATE_VARIABLE) or os.path.expanduser("~/.local/state/ddplaunch")


class Layout(NamedTuple):
    key: str
    run: str

    @property
    def folder(self) -> str:
        return os.path.join(state_folder(), self.key, self.run)

    @property
    def journal(self) -> str:
        return os.path.join(self.folder, "journal")

    @property
    def spool(self) -> str:
        return os.path.join(self.folder, "spool")

    @property
    def fetched(self) -> str:
        """Exists once a launcher has saved the whole spool."""
        return os.path.join(self.folder, "fetched")

    @property
    def token(self) -> str:
        """Holds what a caller must give on the control socket."""
        return os.path.join(self.folder, "token")

    @property
    def control(self) -> str:
        """The supervisor's socket, in the abstract namespace. Bound while the run lives."""
        return f"{CONTROL}{self.key}/{self.run}"

    @property
    def marks(self) -> dict[str, str]:
        """Variables by which `down` knows the run's processes when no supervisor is left."""
        return {"DDPLAUNCH_RUN": self.run, "DDPLAUNCH_KEY": self.key}


def keys() -> list[str]:
    return _names(state_folder())


def runs(key: str) -> list[Layout]:
    return [Layout(key, run) for run in _names(os.path.join(state_folder(), key))]


def _names(folder: str) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except (FileNotFoundError, NotADirectoryError):
        return []
