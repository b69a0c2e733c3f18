"""Loads a spec from a file or from Python values, and reports every problem at once."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from ddplaunch.errors import Problem, SpecError
from ddplaunch.spec import command, document, mistakes, ranges
from ddplaunch.spec.document import Location
from ddplaunch.spec.invalid import Invalid, reported_at
from ddplaunch.spec.keys import SpecKeys
from ddplaunch.spec.overrides import apply
from ddplaunch.spec.resolve import resolve
from ddplaunch.spec.resolved import Spec
from ddplaunch.spec.shorthand import expand_short_forms

_MAX_PROBLEMS = 100
_NO_PLACE = Invalid(
    "has no place in `launch`, which is more than one plain command.",
    'Write "$@" there, where the arguments belong.',
)


def load_spec(
    path: str | Path = "cluster.yaml", *, overrides: Sequence[str] = (), args: Sequence[str] = ()
) -> Spec:
    """`overrides` are the texts of `--set key=value`; `args` are appended to `run` or `launch`."""
    data = document.read(path, "Give the spec's path, or write one with `ddplaunch init`.")
    root, problems = document.parse(data, str(path))
    keys = {} if root.content is None else root.plain()
    if not isinstance(keys, dict):
        fix = "Write `nodes:` and `run:`, or convert the file with `ddplaunch init --from`."
        raise SpecError(Problem(f"{path}:{root.line}", "This is not a spec: it has no keys.", fix))

    overridden: list[Location] = []
    for override in overrides:
        try:
            keys, location = apply(keys, override)
            overridden.append(location)
        except Invalid as error:
            problems.append(error.at(f"--set {override.partition('=')[0]}", "This"))

    def where(location: Location) -> str:
        for changed in reversed(overridden):
            if all(a == b for a, b in zip(changed, location, strict=False)):
                return f"--set {'.'.join(map(str, changed))}"
        return f"{path}:{root.line_of(location)}"

    file = Path(os.path.abspath(path))
    spec = _validate(keys, str(file.parent), file.stem, where, problems)
    if spec.launch:
        if args and not command.takes_arguments(spec.launch):
            raise SpecError(_NO_PLACE.at("--", "What follows"))
        return replace(spec, launch_args=tuple(args))
    with reported_at("--", "The command"):  # With no `run`, the arguments are all of it.
        command.python_flags((*spec.run, *args))
    return replace(spec, run=(*spec.run, *args))


def build_spec(folder: str | Path = ".", **keys: Any) -> Spec:
    """A spec from the file's keys as Python values. It is named after `folder` by default."""
    folder = os.path.abspath(os.path.expanduser(folder))
    name = os.path.basename(folder) or "job"
    return _validate(keys, folder, name, lambda location: ".".join(map(str, location)), [])


def _validate(
    keys: dict[str, Any],
    folder: str,
    name: str,
    where: Callable[[Location], str],
    problems: list[Problem],
) -> Spec:
    keys = expand_short_forms(keys)
    refused: set[str | int] = set()
    try:
        written = SpecKeys.model_validate(keys)
    except ValidationError as invalid:
        errors = invalid.errors(include_url=False, include_input=False)
        problems += [mistakes.problem(e, where(e["loc"])) for e in errors[: _MAX_PROBLEMS + 1]]
        refused = {error["loc"][0] for error in errors}
        if "nodes" in refused:
            raise _spec_error(problems) from None
        # The valid keys may still contradict each other, and that is reported too.
        written = SpecKeys.model_validate({k: v for k, v in keys.items() if k not in refused})
    problems += [
        error.at(where([key]), f"`{key}`") for key, error in _contradictions(written, refused)
    ]
    if problems:
        raise _spec_error(problems)
    return resolve(written, folder, name)


def _contradictions(keys: SpecKeys, refused: set[str | int]) -> Iterator[tuple[str, Invalid]]:
    entries = (*keys.nodes, *keys.spares)
    count = sum(len(entry.host) for entry in keys.nodes)
    if sum(len(entry.host) for entry in entries) > ranges.MAX_NODES:
        yield "spares", Invalid(f"makes over {ranges.MAX_NODES:,} nodes in all.", "List fewer.")
    if keys.min_nodes and keys.min_nodes > count:
        what = f"is {keys.min_nodes}, but `nodes` has {count}."
        yield "min_nodes", Invalid(what, f"Write {count} or less.")
    if keys.launch and keys.run:
        yield "launch", Invalid("stands in for `run`, but the spec has both.", "Keep one.")
    if keys.launch and keys.restart_args and not command.takes_arguments(keys.launch):
        yield "restart_args", _NO_PLACE
    if any(all(e.written().get(k, getattr(keys, k)) for k in ("image", "enter")) for e in entries):
        yield "image", Invalid("starts a container, but `enter` leads to another.", "Keep one.")
    lacks_workdir = any(login.host != "local" for e in entries if not e.workdir for login in e.host)
    if keys.sync and lacks_workdir and not keys.workdir and "workdir" not in refused:
        yield "sync", Invalid("needs a folder to copy into.", "Add `workdir: ~/project`.")


def _spec_error(problems: list[Problem]) -> SpecError:
    def line(problem: Problem) -> float:
        number = problem.where.rpartition(":")[2]
        return int(number) if number.isdecimal() else float("inf")

    ordered = sorted(dict.fromkeys(problems), key=line)
    if len(problems) > _MAX_PROBLEMS:
        ordered[_MAX_PROBLEMS:] = [Problem("", "There are more problems.", "Fix these first.")]
    return SpecError(*ordered)
