"""A config that `accelerate config` wrote."""

from __future__ import annotations

import re

from ddplaunch.errors import Problem, SpecError
from ddplaunch.init import options
from ddplaunch.init.draft import Draft
from ddplaunch.spec import document, values

_KEY = re.compile(
    r"(?:^|[{,])[ \t]*[\"']?(compute_environment|distributed_type|num_processes|num_machines)"
    r"[\"']?[ \t]*:",
    re.MULTILINE,
)
_PLAIN_DDP = ("NO", "MULTI_GPU", "MULTI_CPU")
_USE_LAUNCH = "The job would use DDP. Give your `accelerate launch` command with --command."
_UNSET = (*values.NO, "null", "~", "")


def is_config(text: str) -> bool:
    return bool(_KEY.search(text))


def read_config(draft: Draft, text: str, source: str) -> None:
    root, problems = document.parse(text.encode(), source)
    if problems or not isinstance(root.content, dict):
        unread = Problem(source, "This is not an accelerate config.", "Run `accelerate config`.")
        raise SpecError(*problems or [unread])
    for key, entry in root.content.items():
        where, value, name = f"{source}:{entry.line}", entry.plain(), options.common_name(key)
        if isinstance(value, list):
            value = ",".join(map(str, value))
        if not value or key in ("compute_environment", "main_training_function"):
            continue
        value = str(value).strip()
        if key == "distributed_type":
            if value.upper() == "MULTI_CPU":
                options.carry(draft, key, "use_cpu", "true", where)
            elif value.upper() not in (*_PLAIN_DDP, "FALSE"):
                draft.lose(where, f"`{key}: {value[:20]}`", _USE_LAUNCH)
        elif value.lower() not in _UNSET or (value == "0" and name in ("gpu_ids", "num_processes")):
            options.carry(draft, key, name, value, where)
