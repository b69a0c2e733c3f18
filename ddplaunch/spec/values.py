"""Reads each kind of value from the text that was typed."""

from __future__ import annotations

import ipaddress
import os
import posixpath
import re
from collections.abc import Callable
from typing import Any

from ddplaunch.spec import command, login
from ddplaunch.spec.invalid import Invalid, shown
from ddplaunch.spec.run_id import fill_run_id
from ddplaunch.spec.variables import RESERVED

YES = ("true", "yes", "on", "y", "1")
NO = ("false", "no", "off", "n", "0", "none")
NULLS = (None, "null", "Null", "NULL", "~")
MAX_GPUS = 1024
MAX_VARIABLES = 1000
_UNITS = {
    "ms": 0.001,
    **dict.fromkeys(("", "s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), 86400),
}
_MAX_SECONDS = 30 * 86400  # A wait much longer than this overflows the system's timers.
_AMOUNT = r"([0-9]+(?:\.[0-9]+)?|\.[0-9]+) ?([a-z]*) ?"
_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")

Reader = Callable[[Any], Any]


def verbatim(value: Any) -> str:
    if value is None:
        raise Invalid(
            "has no value.", 'Write "" for an empty one. Inside { }, quote a value with commas.'
        )
    if not isinstance(value, str | int | float | os.PathLike):
        raise Invalid(
            "is not a single value.",
            "Write one value, in quotes if it holds `: ` or starts with a bracket or brace.",
        )
    if re.search("[\0\ud800-\udfff]", str(value)):
        raise Invalid("holds a character that is not text.", "Remove it.")
    return str(value)


def text(value: Any) -> str:
    return verbatim(value).strip()


def line(value: Any) -> str:
    if not (found := text(value)) or re.search(r"[\x00-\x1f\x7f-\x9f]", found):
        raise Invalid("is empty or holds a control character.", "Write one line of text.")
    return found


def optional(read: Reader) -> Reader:
    """With "", a node turns off what the top level sets."""
    return lambda value: None if value == "" else read(value)


def auto_or(read: Reader) -> Reader:
    return lambda value: "auto" if _is_one_of(value, "auto") else read(value)


def off_or(read: Reader) -> Reader:
    return lambda value: None if _is_one_of(value, *NO, "never", "0s") else read(value)


def choice(*names: str) -> Reader:
    def read(value: Any) -> str:
        if not _is_one_of(value, *names):
            raise _bad_value(value, f"Write {' or '.join(names)}.")
        return text(value).lower()

    return read


def switch(on: object, off: object) -> Reader:
    def read(value: Any) -> object:
        if not _is_one_of(value, *YES, *NO):
            raise _bad_value(value, f"Write auto, {on} or {off}.".lower().capitalize())
        return on if _is_one_of(value, *YES) else off

    return read


def number(low: int, high: int, fix: str = "") -> Reader:
    def read(value: Any) -> int:
        match = re.fullmatch(r"\+?([0-9]{1,9})(?:\.0+)?", text(value))
        if not match or not low <= int(match[1]) <= high:
            raise _bad_value(value, fix or f"Write a whole number from {low} to {high}.")
        return int(match[1])

    return read


def duration(least: float) -> Reader:
    def read(value: Any) -> float:
        typed = text(value).lower()
        parts = re.findall(_AMOUNT, typed[:40])
        units = [unit for _, unit in parts]
        whole = "".join(map("".join, parts)) == typed.replace(" ", "")
        if not parts or not whole or set(units) - set(_UNITS) or (len(units) > 1 and "" in units):
            raise _bad_value(value, "Write a time such as 30s, 5m or 1h30m.")
        seconds = float(sum(float(amount) * _UNITS[unit] for amount, unit in parts))
        if not least <= seconds <= _MAX_SECONDS:
            raise _bad_value(value, f"Write a time from {least:g}s to 30d.")
        return seconds

    return read


def gpus(value: Any) -> str | int | tuple[int, ...]:
    fix = "Write auto, a count such as 4, or a list of indices such as [0, 1]."
    index = number(0, MAX_GPUS, fix)
    if _is_one_of(value, "auto", "all"):
        return "auto"
    if not isinstance(value, list | tuple | range):
        if not re.search(r"\d\s*[,-]", text(value)):
            return int(index(value))
        value = text(value).rstrip(",").split(",")
    indices: list[int] = []
    for item in value:
        first, dash, last = text(item).partition("-")
        span = range(index(first), index(last if dash else first) + 1) if first else ()
        if not span:
            raise _bad_value(item, fix)
        indices += span
        if len(set(indices)) < len(indices):
            raise Invalid("names a GPU twice.", "Name each once.")
    if not indices:
        raise Invalid("is an empty list.", "Write `gpus: 0` for a job without GPUs.")
    return tuple(indices)


def name(value: Any) -> str:
    if not re.fullmatch(r"[^./-][^/]{0,59}", line(value)):
        raise _bad_value(value, "Write up to 60 characters, with no `/` and no leading `.` or `-`.")
    return line(value)


def interface(value: Any) -> str:
    if re.fullmatch(r"[A-Za-z_][\w.-]{0,14}", typed := text(value)):
        return typed
    try:
        return str(ipaddress.ip_network(typed, strict=False))
    except ValueError:
        raise _bad_value(
            value,
            "Write auto, one name such as eth0, or a subnet such as 10.65.0.0/16. "
            "NCCL's lists and `^` belong in `env`, as NCCL_SOCKET_IFNAME.",
        ) from None


def address(value: Any) -> str:
    try:
        return login.host(text(value))
    except Invalid:
        raise _bad_value(value, "Write auto, an IP address or a host name, with no port.") from None


def password_env(value: Any) -> str:
    if not _VARIABLE.fullmatch(text(value)):
        # Not quoted in the message: it may be the password itself.
        raise Invalid(
            "is not the name of a variable.",
            "Export the password as NODE_PASSWORD and write that name, with no `$`.",
        )
    return text(value)


def variable(value: Any) -> str:
    if not _VARIABLE.fullmatch(typed := text(value)):
        raise Invalid(
            "is not the name of a variable.",
            "Write `NAME: value`. Inside { }, quote a value with commas.",
        )
    if typed in RESERVED:
        raise Invalid("is torchrun's to set.", RESERVED[typed])
    return typed


def forwarded(value: Any) -> str:
    if not re.fullmatch(r"[A-Za-z_*?][A-Za-z0-9_*?]*", typed := text(value)):
        raise Invalid(
            "has an entry that is not a name or a pattern.",
            "Write names alone, as in [HF_TOKEN, WANDB_*]: no `$` and no values.",
        )
    if typed in RESERVED:
        raise Invalid(f"names {typed}, which is torchrun's to set.", RESERVED[typed])
    return typed


def is_none(value: Any) -> bool:
    return _is_one_of(value, "none", "off", "no", "false")


def inside_workdir(value: Any) -> str:
    path = posixpath.normpath(line(value) or ".")
    if (
        path in (".", "*", "**")
        or path.split("/")[0] in ("", "..", "~", ".ddplaunch")
        or "$" in fill_run_id(path, "RUN")
    ):
        raise _bad_value(value, "Name a file, folder or glob inside the workdir, such as out/.")
    return path


def words(value: Any) -> tuple[str, ...]:
    if isinstance(value, list | tuple):
        return tuple(map(verbatim, value))
    return tuple(command.arguments(verbatim(value)))


def script(value: Any) -> str | None:
    """Shell code. The steps of a list run one after the other while they succeed."""
    if not isinstance(value, list | tuple):
        return text(value) or None
    return " &&\n".join(f"{{ {text(step)}\n}}" for step in value if text(step)) or None


def _is_one_of(value: Any, *names: str) -> bool:
    return isinstance(value, str | int) and str(value).strip().lower() in names


def _bad_value(value: Any, fix: str) -> Invalid:
    return Invalid(f"cannot be {shown(text(value))}.", fix)
