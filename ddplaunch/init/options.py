"""The options of torchrun and of the launchers like it, carried into a draft."""

from __future__ import annotations

import re
from collections.abc import Iterator

from ddplaunch.init.draft import Draft, whole_number
from ddplaunch.spec import values
from ddplaunch.spec.command import PYTHON

_SYNONYMS = {
    **dict.fromkeys(("num_gpus", "num_accelerators", "nproc", "npernode", "N"), "nproc_per_node"),
    **dict.fromkeys(("num_nodes", "num_machines"), "nnodes"),
    **dict.fromkeys(("np", "n", "num_proc"), "num_processes"),
    **dict.fromkeys(("H", "host"), "hosts"),
    "machinefile": "hostfile",
    "machine_rank": "node_rank",
    "main_process_ip": "master_addr",
    "main_process_port": "master_port",
    "cpu": "use_cpu",
    "m": "module",
}
_SWITCHES = {
    *("standalone", "module", "no_python", "run_path", "use_env", "virtual_local_rank"),
    *("no_local_rank", "no_ssh", "force_multi", "multi_gpu", "use_cpu", "same_network"),
    *("use_deepspeed", "use_fsdp", "debug", "verbose", "gloo", "mpi", "allow_run_as_root"),
}
# ddplaunch works these out, so nothing is lost with them.
_IMPLIED = {
    *("node_rank", "rdzv_id", "module", "no_python", "use_env", "no_local_rank", "standalone"),
    *("multi_gpu", "same_network", "force_multi", "no_ssh", "allow_run_as_root"),
}


def parse(arguments: list[str]) -> tuple[list[tuple[str, str, str]], list[str]]:
    """Each option's spelling, common name and value; then the script and its arguments."""
    options, position = [], 0
    while position < len(arguments) and arguments[position].startswith("-"):
        flag, equals, value = arguments[position].partition("=")
        position += 1
        if flag == "--":
            break
        name = common_name(flag)
        if not equals:
            taken = list(_values_of(name, arguments[position : position + 2]))
            position += len(taken)
            value = " ".join(taken) if taken else "true"
        options.append((flag, name, value))
    return options, arguments[position:]


def common_name(flag: str) -> str:
    name = flag.lstrip("-").replace("-", "_")
    return _SYNONYMS.get(name, name)


def _values_of(name: str, following: list[str]) -> Iterator[str]:
    for word in following[: 0 if name in _SWITCHES else 2 if name == "mca" else 1]:
        if re.match(r"-\D", word) or word.endswith(".py") or PYTHON.fullmatch(word):
            return
        yield word


def carry(draft: Draft, flag: str, name: str, value: str, where: str) -> None:
    if name in _IMPLIED:
        return
    if "$" in value:
        if name not in ("master_addr", "master_port", "rdzv_endpoint", "nnodes"):
            draft.lose(where, f"`{flag}`, whose value a shell computes,")
    elif name == "nproc_per_node":
        if value not in ("gpu", "auto", "-1"):
            draft.carry("procs", values.number(1, values.MAX_GPUS), value, where, flag)
    elif name == "nnodes":
        least, colon, most = value.rpartition(":")
        draft.node_count = whole_number(most, where, flag)
        if colon and whole_number(least, where, flag) < draft.node_count:
            draft.keys["min_nodes"] = whole_number(least, where, flag)
    elif name == "num_processes":
        draft.total_procs = whole_number(value, where, flag)
    elif name == "master_addr":
        draft.head = value
    elif name == "master_port":
        draft.set_port(value, where, flag)
    elif name == "rdzv_endpoint" and (endpoint := re.fullmatch(r"\[?(.*?)\]?(?::(\d+))?", value)):
        draft.head = endpoint[1]
        draft.set_port(endpoint[2] or "0", where, flag)
    elif name == "rdzv_backend":
        if value != "static":
            draft.carry("rendezvous.backend", values.choice("static", "c10d"), value, where, flag)
    elif name == "max_restarts":
        draft.keys["restarts"] = whole_number(value, where, flag, 0)
    elif name == "gpu_ids":
        if value.lower() != "all":
            draft.carry("gpus", values.gpus, f"{value.strip('[]')},", where, flag)
    elif name == "mixed_precision":
        if value.lower() not in values.NO:
            draft.set_variable("ACCELERATE_MIXED_PRECISION", value.lower(), where)
    elif name == "use_cpu":
        draft.keys["gpus"] = 0
        draft.set_variable("ACCELERATE_USE_CPU", "true", where)
    else:
        draft.lose(where, f"`{flag}`")
