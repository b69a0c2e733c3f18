"""The keys of a spec as short, commented YAML."""

from __future__ import annotations

import math
import re
import textwrap
from typing import Any

import yaml

_COMMENTS = {
    "nodes": "The first node is the head: node rank 0.",
    "run": "What each rank runs. ddplaunch starts torchrun for you.",
    "launch": "Runs once on each node. Its torchrun gets this cluster's nodes and ranks.",
    "gpus": "GPUs on each node: a count or a list. Without this key, all of them.",
    "procs": "Ranks on each node. Without this key, one for each GPU.",
    "sync": "Copied to workdir on each node by `up`, without what .gitignore names.",
    "data": "Sent to each workdir although git ignores it, and never removed.",
    "workdir": "Where the job runs on each node.",
    "image": "Each node runs the job in this image, with docker or podman.",
    "setup": "Prepares each node on every `up`, in workdir. Skip it with --no-setup.",
    "activate": "Runs in workdir before python is looked up.",
    "python": "The interpreter on each node.",
    "env": "$NAME is filled in on the node; $$ is a dollar sign.",
    "pass_env": "Forwarded from your shell as secrets.",
    "rendezvous": "Where ranks meet. Without `port`, a free one is chosen.",
    "local_rank_arg": "Whether the script is given --local_rank=N.",
    "restarts": "How many times a failed job is started again.",
    "min_nodes": "After a node is lost, restart on fewer nodes, down to this.",
}
_EXAMPLES = {"run": "train.py --epochs 3", "activate": "conda activate torch"}
_HEADER = "# Start with `ddplaunch up`; `ddplaunch plan` shows what it would run.\n"


def render(keys: dict[str, Any]) -> str:
    examples = () if "launch" in keys else _EXAMPLES
    blocks = [
        f"# {comment}\n" + (_block(key, keys[key]) if key in keys else f"# {key}: {_EXAMPLES[key]}")
        for key, comment in _COMMENTS.items()
        if key in keys or key in examples
    ]
    return _HEADER + "".join(f"\n{block}\n" for block in blocks)


def _block(key: str, value: Any) -> str:
    if key == "nodes":
        entries = [entry if len(entry) > 1 else entry["host"] for entry in value]
        lines = [f"- {inline(entry)}" for entry in entries]
    elif key == "env":
        lines = [f"{name}: {inline(text)}" for name, text in value.items()]
    elif isinstance(value, str) and "\n" in value and re.sub("[\n\t]", "", value).isprintable():
        return f"{key}: |\n" + textwrap.indent(value.strip(), "  ", lambda line: line != "\n")
    else:
        return f"{key}: {inline(value)}"
    return "\n  ".join([f"{key}:", *lines])


def inline(value: Any) -> str:
    text = yaml.safe_dump(
        value,
        default_flow_style=True,
        default_style=None if not isinstance(value, str) or value.isprintable() else '"',
        width=math.inf,
        allow_unicode=True,
        sort_keys=False,
    )
    return text.removesuffix("\n...\n").removesuffix("\n")
