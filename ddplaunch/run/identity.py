"""Which runs on a node belong to a spec."""

from __future__ import annotations

import hashlib

from ddplaunch.spec.resolved import Node, Spec


def node_key(spec: Spec, node: Node) -> str:
    """What makes two runs "the same spec" on a node, from whichever machine they are started."""
    return hashlib.sha256(
        repr((spec.name, node.name, node.workdir, node.gpus)).encode()
    ).hexdigest()[:16]
