"""Which GPUs each entry of a spec gets, and so how many workers it runs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from ddplaunch.node.facts.gpus import Gpu, Gpus
from ddplaunch.spec.resolved import Node


@dataclass(frozen=True)
class Share:
    gpus: tuple[Gpu, ...]
    procs: int
    env: dict[str, str]


def assign(nodes: Sequence[Node], gpus: Sequence[Gpus]) -> list[Share]:
    """An entry that asks for too many GPUs gets those that there are. A check then refuses it."""
    machines: defaultdict[object, dict[int, tuple[Node, Gpus]]] = defaultdict(dict)
    for position, (node, found) in enumerate(zip(nodes, gpus, strict=True)):
        machines[nccl_host(node)][position] = node, found
    given = {key: got for entries in machines.values() for key, got in _split(entries).items()}
    return [_share(node, gpus[position], given[position]) for position, node in enumerate(nodes)]


def machine(node: Node) -> object:
    return "local" if node.local else (node.host, node.ssh_port or 22, node.jump)


def nccl_host(node: Node) -> object:
    """NCCL takes entries with different host ids for two machines, so they may share a GPU."""
    return machine(node), node.env.get("NCCL_HOSTID")


def visible_gpus(gpus: Gpus) -> list[Gpu]:
    return gpus["devices"] if gpus["visible"] is None else gpus["visible"]


def _split(entries: dict[int, tuple[Node, Gpus]]) -> dict[int, list[Gpu]]:
    """Lists choose first, then counts, and `auto` entries share what is left."""
    given: dict[int, list[Gpu]] = {}

    def free(gpus: Gpus) -> list[Gpu]:
        return [gpu for gpu in visible_gpus(gpus) if not any(gpu in got for got in given.values())]

    for key, (node, gpus) in entries.items():
        if isinstance(node.gpus, tuple):
            given[key] = [gpu for n in node.gpus for gpu in gpus["devices"] if gpu["index"] == n]
    for key, (node, gpus) in entries.items():
        if isinstance(node.gpus, int):
            given[key] = free(gpus)[: node.gpus]
    for key, (_, gpus) in entries.items():
        if key not in given:
            left = free(gpus)
            sharers = [k for k in entries if k not in given and free(entries[k][1]) == left]
            each, extra = divmod(len(left), len(sharers))
            for turn, sharer in enumerate(sharers):
                count = each and each + (turn < extra)
                given[sharer], left = left[:count], left[count:]
    return given


def _share(node: Node, gpus: Gpus, given: list[Gpu]) -> Share:
    if gpus["error"] and not given and node.gpus not in ("auto", 0, ()):
        return _on_trust(node)
    env = {}
    if node.gpus != "auto" or given != visible_gpus(gpus):
        names = (str(gpu["index"]) if gpu["index"] >= 0 else gpu["uuid"] for gpu in given)
        env["CUDA_VISIBLE_DEVICES"] = ",".join(names)
        if gpus["amd"]:
            env["HIP_VISIBLE_DEVICES"] = env["CUDA_VISIBLE_DEVICES"]  # HIP reads this one first.
        elif given:
            env["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"  # CUDA's own order is the fastest first.
    return Share(tuple(given), len(given) or 1 if node.procs == "auto" else node.procs, env)


def _on_trust(node: Node) -> Share:
    """Where the GPUs could not be listed, the spec's word for them stands."""
    env, count = {}, node.gpus if isinstance(node.gpus, int) else len(node.gpus)
    if isinstance(node.gpus, tuple):
        indices = ",".join(map(str, node.gpus))
        env = {"CUDA_VISIBLE_DEVICES": indices, "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
    return Share((), count if node.procs == "auto" else node.procs, env)
