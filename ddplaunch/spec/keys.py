"""Every key of the spec: how it is read, what editors accept for it, and what it means.

A key that is not written stays unset here; the defaults are those of `resolved`.
"""

from __future__ import annotations

import contextlib
import re
from typing import Annotated, Any

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    WithJsonSchema,
    model_validator,
)

from ddplaunch.spec import command, login, ranges, values
from ddplaunch.spec.image import image
from ddplaunch.spec.invalid import Invalid
from ddplaunch.spec.values import (
    NULLS,
    auto_or,
    choice,
    duration,
    number,
    off_or,
    optional,
    switch,
    text,
)

Shape = dict[str, Any]
# An editor's YAML parser turns some text into numbers and booleans, so text accepts those too.
TEXT: Shape = {"type": ["string", "number", "boolean"]}
_TEXTS: Shape = {"anyOf": [TEXT, {"type": "array", "items": TEXT}]}
_WHOLE: Shape = {"type": ["integer", "string"], "minimum": 0, "pattern": r"^\d+$"}
_TIME: Shape = {"type": ["number", "string"], "minimum": 0, "pattern": r"^[\d.]+ ?[\w. ]*$"}
_INDICES: Shape = {"type": ["integer", "string"], "minimum": 0, "pattern": r"^\d[\d, -]*$"}
_IMAGE: Shape = {
    "type": ["string", "object"],
    "properties": {"name": TEXT, "options": _TEXTS},
    "required": ["name"],
    "additionalProperties": False,
}
_PORT = number(1, 65535)


def _either(*options: str | Shape) -> Shape:
    names = [option for option in options if isinstance(option, str)]
    spellings = [spelling for name in names for spelling in (name.title(), name.upper())]
    others = [option for option in options if not isinstance(option, str)]
    # A pattern, so that editors accept the other spellings without offering them.
    other_case = {"type": "string", "pattern": f"^({'|'.join(spellings)})$"}
    return {"anyOf": [{"enum": names}, other_case, *others]}


_SWITCH = _either("auto", "on", "off", "yes", "no", "true", "false", {"type": "boolean"})


def _key(
    description: str,
    read: values.Reader,
    shape: Shape = TEXT,
    *,
    default: Any = None,
    alias: str | None = None,
) -> Any:
    field: Any = Field(default, description=description, alias=alias)
    field.metadata += [PlainValidator(read), WithJsonSchema(shape)]
    return field


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _paths(value: Any) -> tuple[str, ...]:
    return tuple(filter(None, map(values.line, _as_list(value))))


def _names(value: Any) -> Any:
    return re.findall(r"[^\s,]+", value) if isinstance(value, str) else _as_list(value)


def _limit_nodes(entries: Any) -> Any:
    """Counts the nodes before any range is expanded."""
    total = 0
    for entry in entries:
        with contextlib.suppress(Invalid):  # The entry's own check reports it, with its line.
            total += ranges.count(text(entry.get("host"))) if isinstance(entry, dict) else 1
        ranges.limit(total)
    return entries


class Keys(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _without_blanks(cls, keys: Any) -> Any:
        if not isinstance(keys, dict):
            raise Invalid("does not hold keys.", "Write `key: value` pairs.")
        return {
            key: value
            for key, value in keys.items()
            if value not in NULLS or (key, value) == ("workdir", "~") or key not in cls.names()
        }

    @classmethod
    def names(cls) -> list[str]:
        return [field.alias or name for name, field in cls.model_fields.items()]

    def written(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.model_fields_set}


class NodeKeys(Keys):
    user: str | None = _key("The SSH user.", optional(lambda value: login.user(text(value))))
    ssh_port: int | None = _key("The port that sshd listens on.", _PORT, _WHOLE)
    key: str | None = _key("The SSH private key's file.", optional(values.line))
    password_env: str | None = _key(
        "The name of the variable that holds the SSH password.", optional(values.password_env)
    )
    jump: str | None = _key(
        "A jump host, [user@]host[:port], or several with commas.",
        optional(lambda value: login.jump(text(value))),
    )
    gpus: Any = _key(
        "The GPUs to use: auto (all), a count, or a list of indices.",
        values.gpus,
        _either("auto", "all", _INDICES, {"type": "array", "items": _INDICES, "minItems": 1}),
    )
    procs: Any = _key(
        "Ranks on the node. auto: one per GPU, 1 on a node with none.",
        auto_or(number(1, values.MAX_GPUS, "Write auto or a number from 1 to 1024.")),
        _either("auto", _WHOLE),
    )
    workdir: str | None = _key(
        "The job's folder on the node. Default: the home folder; the spec's folder for `local`.",
        values.line,
    )
    enter: str | None = _key(
        "A command that enters a running container, such as `docker exec -i NAME`.",
        lambda value: text(value) or None,
    )
    image: Any = _key(
        "An image to run the job in, with docker or podman: its name, or {name, options}.",
        optional(image),
        _IMAGE,
    )
    setup: str | None = _key(
        "Shell code that prepares the node, run in workdir by every `up`.", values.script, _TEXTS
    )
    activate: str | None = _key(
        "Shell code, run once in workdir before python is looked up.", values.script, _TEXTS
    )
    python: str | None = _key(
        "The interpreter. Default: the `python` of a login, else `python3`.", optional(values.line)
    )
    interface: str | None = _key(
        "The network for the job: auto, an interface's name, or a subnet.",
        auto_or(values.interface),
    )
    address: str | None = _key(
        "How the other nodes reach this one: auto, an IP address or a name.",
        auto_or(values.address),
    )
    infiniband: str | None = _key(
        "Whether NCCL uses InfiniBand or RoCE: auto, on or off.",
        auto_or(switch("on", "off")),
        _SWITCH,
    )
    env: Annotated[
        dict[
            Annotated[str, PlainValidator(values.variable)],
            Annotated[str, PlainValidator(values.verbatim)],
        ],
        WithJsonSchema({"type": "object", "additionalProperties": TEXT}),
    ] = Field(
        default_factory=dict,
        max_length=values.MAX_VARIABLES,
        description="Variables for the job. $NAME and ${NAME} come from the node; $$ is a dollar.",
    )


class Entry(NodeKeys):
    host: tuple[login.Login, ...] = _key(
        "[user@]host[:ssh_port], an ssh alias, a range such as gpu[01-04], an ssh command, "
        "or `local`.",
        lambda value: login.logins(text(value)),
        default=...,
    )

    @model_validator(mode="after")
    def _agrees_with_host(self) -> Entry:
        for key in sorted(self.model_fields_set & {"user", "ssh_port", "key", "jump"}):
            if any(getattr(each, key) not in (None, getattr(self, key)) for each in self.host):
                raise Invalid(f"has one `{key}` in its host and another beside it.", "Keep one.")
        return self


class RendezvousKeys(Keys):
    backend: str | None = _key(
        "torchrun's rendezvous: static (the default) or c10d.",
        choice("static", "c10d"),
        _either("static", "c10d"),
    )
    port: Any = _key(
        "The port where ranks meet on the first node; never the SSH port. auto: a free one.",
        auto_or(_PORT),
        _either("auto", _WHOLE),
    )


class SyncKeys(Keys):
    source: str | None = _key(
        "The folder to copy. Default: the spec's folder.", values.line, alias="from"
    )
    exclude: tuple[str, ...] = _key(
        "Patterns to leave out, written as in .gitignore.",
        lambda value: tuple(map(values.line, _as_list(value))),
        _TEXTS,
    )


Entries = Annotated[list[Entry], BeforeValidator(_limit_nodes)]


class SpecKeys(NodeKeys):
    name: str | None = _key("The job's name. Default: the file's stem.", values.name)
    nodes: Entries = Field(min_length=1, description="The nodes. The first one is node rank 0.")
    run: tuple[str, ...] = _key(
        "A script, a folder with __main__.py, -m module or an executable, with its arguments.",
        lambda value: command.program(values.words(value)),
        _TEXTS,
    )
    launch: str | None = _key(
        "In place of `run`: shell code, run once on each node, that starts torchrun itself.",
        values.script,
        _TEXTS,
    )
    pass_env: tuple[str, ...] = _key(
        "Variables or patterns to forward from the launcher's environment, as secrets.",
        lambda value: tuple(map(values.forwarded, _names(value))),
        _TEXTS,
    )
    rendezvous: RendezvousKeys | None = Field(None, description="How the ranks find each other.")
    network: str | None = _key(
        "direct (the default), or ssh for nodes that reach each other by SSH alone.",
        choice("direct", "ssh"),
        _either("direct", "ssh"),
    )
    local_rank_arg: Any = _key(
        "Whether the script is given --local_rank=N: auto, true or false.",
        auto_or(switch(True, False)),
        _SWITCH,
    )
    start: str | None = _key(
        "cold (the default), or warm: import torch once a node and fork the ranks.",
        choice("cold", "warm"),
        _either("cold", "warm"),
    )
    restarts: int | None = _key(
        "How many times a failed job is started again. Default: 0.", number(0, 1_000_000), _WHOLE
    )
    restart_args: tuple[str, ...] = _key(
        "Arguments appended on every attempt after the first.", values.words, _TEXTS
    )
    checkpoints: tuple[str, ...] | None = _key(
        "Paths or globs in the workdir that every node must see to resume, or none.",
        lambda value: (
            () if values.is_none(value) else tuple(map(values.inside_workdir, _as_list(value)))
        ),
        _TEXTS,
    )
    min_nodes: int | None = _key(
        "With no spare left, restart on fewer nodes, down to this. Default: all.",
        lambda value: None if value == "all" else number(1, ranges.MAX_NODES)(value),
        _either("all", _WHOLE),
    )
    spares: Entries = Field(default_factory=list, description="Nodes that replace a lost one.")
    stop_grace: float | None = _key(
        "The time from SIGTERM to SIGKILL. Default: 30s.", duration(0), _TIME
    )
    node_timeout: Any = _key(
        "A node that is silent for this long is lost. Default: auto, which is 30s where a restart "
        "can go on without the node, and otherwise 10m.",
        auto_or(duration(0.1)),
        _either("auto", _TIME),
    )
    hang_timeout: float | None = _key(
        "No output from any rank for this long fails the attempt. Default: off.",
        off_or(duration(0.1)),
        _either("off", "no", "none", "never", {"const": False}, _TIME),
    )
    sync: SyncKeys | None = Field(None, description="A folder to copy to each node's workdir.")
    data: tuple[str, ...] = _key(
        "Local files or folders to send to each workdir, whatever git ignores. Never removed.",
        _paths,
        _TEXTS,
    )
    results: tuple[str, ...] = _key(
        "Paths or globs in the workdir that an attached `up` or `logs -f` brings home at the end.",
        _paths,
        _TEXTS,
    )
    on_exit: str | None = _key(
        "Shell code, run once on a surviving node, with the verdict in its environment.",
        values.script,
        _TEXTS,
    )
