"""What systemd-logind does to a user's job when their last session ends. See logind.conf(5).

RemoveIPC does it no harm: logind keeps a session for as long as its scope has a process.
"""

from __future__ import annotations

import os
import re
from typing import TypedDict

from .reading import entries, read

_FOLDERS = ("usr/lib/systemd", "usr/local/lib/systemd", "run/systemd", "etc/systemd")
_SETTING = re.compile(r"^(#?)[ \t]*(\w+)[ \t]*=(.*)", re.MULTILINE)


class Logout(TypedDict):
    kills: bool


def describe(user: str, root: str = "/") -> Logout:
    settings = _settings(root)

    def enabled(name: str) -> bool:
        return " ".join(settings.get(name, [])).lower() in ("1", "yes", "y", "true", "t", "on")

    only = settings.get("KillOnlyUsers")
    return {
        # Lingering keeps the user's own services alive, but not a session's processes.
        "kills": user not in settings.get("KillExcludeUsers", ["root"])
        and (user in only if only else enabled("KillUserProcesses")),
    }


def _settings(root: str) -> dict[str, list[str]]:
    folders = [os.path.join(root, folder) for folder in _FOLDERS]
    mains = [text for folder in folders if (text := read(folder, "logind.conf"))]
    drop_ins = {
        name: read(folder, "logind.conf.d", name)
        for folder in folders
        for name in entries(folder, "logind.conf.d")
        if name.endswith(".conf")
    }
    settings: dict[str, list[str]] = {}
    if os.path.isdir(os.path.join(root, "run/systemd/system")):
        # Distributions build in different defaults, and list them as comments in the main file.
        for comment, name, value in _SETTING.findall("\n".join(mains)):
            if comment and name == "KillUserProcesses":
                settings[name] = value.split()
    texts = [*mains[-1:], *(drop_ins[name] for name in sorted(drop_ins))]
    for comment, name, value in _SETTING.findall("\n".join(texts)):
        if not comment:
            extends = name.endswith("Users") and value.strip()
            settings[name] = (settings.get(name, []) if extends else []) + value.split()
    return settings
