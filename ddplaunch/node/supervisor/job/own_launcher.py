"""Notices a rank that starts a one-node torchrun of its own, and never joins the other ranks.

Such a job looks like a success, while each copy of it has trained alone.
"""

from __future__ import annotations

import re
from contextlib import suppress

from ...system import processes
from .uncaught import is_launcher

_NODES = re.compile(r"\0--nnodes[=\0]([^\0]*)")


class OwnLauncher:
    """Call `look` now and then. It costs nothing once the rank has joined."""

    def __init__(self, pid: int, variables: dict[str, str]) -> None:
        self._tree = processes.Tree(pid)
        self._port = int(variables["MASTER_PORT"])
        self._error_file = variables.get("TORCHELASTIC_ERROR_FILE")
        self._sockets: set[str] = set()
        self._launched = self._joined = False

    @property
    def found(self) -> bool:
        return self._launched and not self._joined

    def look(self) -> None:
        for pid in () if self._joined else self._tree.pids():
            self._launched = self._launched or self._is_launcher(pid) or self._is_its_worker(pid)
            new = processes.sockets(pid) - self._sockets
            self._joined = self._joined or bool(new and new & _connected_to(self._port))
            self._sockets |= new

    @staticmethod
    def _is_launcher(pid: int) -> bool:
        if not is_launcher(pid):
            return False
        words = processes.command_line(pid)
        given = _NODES.search("\0".join(words))
        nodes = given[1] if given else processes.variables(pid).get("PET_NNODES", "1")
        return nodes in ("1", "1:1") or "--standalone" in words

    def _is_its_worker(self, pid: int) -> bool:
        """This also finds the launchers that call torchrun's code, as accelerate does."""
        variables = processes.variables(pid)
        is_nested = variables.get("TORCHELASTIC_ERROR_FILE") not in (None, self._error_file)
        return is_nested and variables.get("GROUP_WORLD_SIZE") == "1"


def _connected_to(port: int) -> set[str]:
    """The sockets, as /proc/PID/fd names them, whose other end has this port."""
    found = set()
    for table in ("/proc/net/tcp", "/proc/net/tcp6"):
        with suppress(OSError), open(table) as file:
            rows = map(str.split, file)
            found |= {f"socket:[{row[9]}]" for row in rows if row[2].endswith(f":{port:04X}")}
    return found
