"""`$DDPLAUNCH_RUN` in a spec, by which each run can have a folder of its own."""

from __future__ import annotations

import re
from dataclasses import replace

from ddplaunch.spec.resolved import Node, Spec

_REFERENCE = re.compile(r"\$\$|\$DDPLAUNCH_RUN\b|\$\{DDPLAUNCH_RUN\}")


def with_run_id(spec: Spec, run: str) -> Spec:
    def filled(text: str) -> str:
        return _REFERENCE.sub(lambda found: "$$" if found[0] == "$$" else run, text)

    def node(old: Node) -> Node:
        return replace(old, env={name: filled(value) for name, value in old.env.items()})

    return replace(
        spec,
        nodes=tuple(map(node, spec.nodes)),
        spares=tuple(map(node, spec.spares)),
        checkpoints=spec.checkpoints and tuple(map(filled, spec.checkpoints)),
        results=tuple(map(filled, spec.results)),
    )
