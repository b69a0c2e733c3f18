"""Reads the `image` key."""

from __future__ import annotations

import re
from typing import Any

from ddplaunch.spec import values
from ddplaunch.spec.invalid import Invalid, shown
from ddplaunch.spec.resolved import Image

# The run depends on how these are set.
_OURS = re.compile(
    r"(-[dit]+|-u.*|--(detach|interactive|tty|rm|name|restart|net|network|ipc|pid|user|userns))(=.*)?"
)


def image(value: Any) -> Image:
    keys = value if isinstance(value, dict) else {"name": value}
    if keys.keys() - {"name", "options"} or keys.get("name") in values.NULLS:
        fix = "Write `image: NAME`, or `image: {name: NAME, options: [-v, /data:/data]}`."
        raise Invalid("takes a name, and perhaps options.", fix)
    name = values.line(keys["name"])
    if not re.fullmatch(r"\w[\w.:/@\[\]-]*", name, re.ASCII):
        fix = "Write it like `my/trainer:1.4`, and the engine's flags in `options`."
        raise Invalid(f"cannot be named {shown(name)}.", fix)
    options = () if keys.get("options") in values.NULLS else values.words(keys["options"])
    if taken := next(filter(None, map(_OURS.fullmatch, options)), None):
        fix = "Remove it: ddplaunch sets the name, user, namespaces, terminal and removal."
        raise Invalid(f"cannot have the option {shown(taken[1])}.", fix)
    return Image(name, options)
