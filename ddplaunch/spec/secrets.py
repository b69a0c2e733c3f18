"""Taking the values of `pass_env` out of a spec that is to be stored or shown, and back in.

A shell puts them there, as in `ddplaunch up -- --token $TOKEN`.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace

from ddplaunch.errors import Problem, SpecError
from ddplaunch.node.rpc.redaction import SHORTEST, whole
from ddplaunch.spec import variables
from ddplaunch.spec.command import entry
from ddplaunch.spec.resolved import Node, Spec


def available(spec: Spec) -> dict[str, str]:
    """The values of `pass_env` that are set here, and long enough to be told from other text."""
    found: dict[str, str] = {}
    for pattern in spec.pass_env:
        with suppress(SpecError):
            found |= variables.secrets(replace(spec, pass_env=(pattern,)), os.environ)
    return {name: value for name, value in found.items() if len(value.strip()) >= SHORTEST}


def split(text: str, secrets: dict[str, str]) -> list[str]:
    """Plain text and the names of secrets, in turn."""
    names = {value: name for name, value in secrets.items()}
    pattern = "|".join(map(whole, sorted(names, key=len, reverse=True)))
    parts = re.split(f"({pattern})", text) if names else [text]
    parts[1::2] = [names[value] for value in parts[1::2]]
    return parts


def conceal(spec: Spec) -> Spec:
    """With `<NAME>` in the place of each value."""
    secrets = available(spec)

    def hide(text: str) -> str:
        return "".join(f"<{p}>" if i % 2 else p for i, p in enumerate(split(text, secrets)))

    return _edited(spec, hide) if secrets else spec


def concealed_names(spec: Spec) -> list[str]:
    secrets, names = available(spec), set()

    def note(text: str) -> str:
        names.update(split(text, secrets)[1::2])
        return text

    _edited(spec, note)
    return sorted(names)


def reveal(spec: Spec, names: Collection[str]) -> Spec:
    """Undo `conceal`, with the values that `names` have now."""
    if missing := [name for name in names if name not in os.environ]:
        what = f"The run was given the value of {missing[0]}, which is not set here."
        raise SpecError(Problem("", what, f"Export {missing[0]}."))
    pattern = re.compile(f"<({'|'.join(map(re.escape, names))})>")
    return _edited(spec, lambda text: pattern.sub(_value, text)) if names else spec


def _value(placeholder: re.Match[str]) -> str:
    return os.environ[placeholder[1]]


def _edited(spec: Spec, edit: Callable[[str], str]) -> Spec:
    """Edits what the job is given. Hosts, folders and the script's name stay: they find the run."""

    def node(old: Node) -> Node:
        return replace(
            old,
            env={name: edit(value) for name, value in old.env.items()},
            setup=old.setup and edit(old.setup),
            activate=old.activate and edit(old.activate),
        )

    names = [] if entry(spec.run)[:1] == ["-c"] else entry(spec.run)
    return replace(
        spec,
        nodes=tuple(map(node, spec.nodes)),
        spares=tuple(map(node, spec.spares)),
        run=tuple(word if word in names else edit(word) for word in spec.run),
        launch=spec.launch and edit(spec.launch),
        launch_args=tuple(map(edit, spec.launch_args)),
        restart_args=tuple(map(edit, spec.restart_args)),
        on_exit=spec.on_exit and edit(spec.on_exit),
    )
