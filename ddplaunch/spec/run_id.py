"""`$DDPLAUNCH_RUN` in a spec, by which each run can have a folder of its own."""

from __future__ import annotations

import re
from dataclasses import replace
from functools import partial

from ddplaunch.spec.resolved import Node, Spec

_REFERENCE = re.compile(r"\$\$|\$DDPLAUNCH_RUN\b|\$\{DDPLAUNCH_RUN\}")


def fill_run_id(text: str, run: str) -> str:
    return _REFERENCE.sub(lambda found: "$$" if found[0] == "$$" else run, text)


def with_run_id(spec: Spec, run: str) -> Spec:
    filled = partial(fill_run_id, run=run)

    def node(old: Node) -> Node:
        return replace(old, env={name: filled(value) for name, value in old.env.items()})

    return replace(
        spec,
        nodes=tuple(map(node, spec.nodes)),
        spares=tuple(map(node, spec.spares)),
        checkpoints=spec.checkpoints and tuple(map(filled, spec.checkpoints)),
        results=tuple(map(filled, spec.results)),
    )
