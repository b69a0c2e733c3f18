"""Variables: those that are torchrun's to set, and those that `pass_env` forwards."""

from __future__ import annotations

from collections.abc import Mapping
from fnmatch import fnmatchcase

from ddplaunch.errors import Problem, SpecError
from ddplaunch.node.core.variables import SET_FOR_RANKS
from ddplaunch.spec.resolved import Spec

_FIXES = {
    "MASTER_ADDR": "Remove it, or set `address` on the first node.",
    "MASTER_PORT": "Remove it, or set `rendezvous.port`.",
    "TORCHELASTIC_MAX_RESTARTS": "Remove it, and set `restarts`.",
    **{
        name: "Remove it; `nodes`, `gpus` and `procs` decide it."
        for name in SET_FOR_RANKS
        if name.endswith(("RANK", "WORLD_SIZE"))
    },
}
# Each variable that a spec cannot set, with what to do instead.
RESERVED = {name: _FIXES.get(name, "Remove it.") for name in SET_FOR_RANKS}


def secrets(spec: Spec, environ: Mapping[str, str]) -> dict[str, str]:
    """What `pass_env` takes from `environ`. No pattern matches an SSH password or `RANK`."""
    withheld = {*RESERVED, *(node.password_env for node in spec.machines)}
    names, problems = [], []
    for entry in spec.pass_env:
        if not entry.isidentifier():
            names += sorted(n for n in environ if fnmatchcase(n, entry) and n not in withheld)
        elif entry in environ:
            names.append(entry)
        else:
            what = f"`pass_env` names {entry}, which is not set here."
            problems.append(Problem("", what, f"Export {entry}, or remove it from `pass_env`."))
    if problems:
        raise SpecError(*problems)
    return {name: environ[name] for name in names}
