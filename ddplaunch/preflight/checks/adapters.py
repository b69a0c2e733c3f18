"""The RDMA ports that NCCL would see, and which kind of them is the cluster's fabric."""

from __future__ import annotations

from collections.abc import Sequence

from ddplaunch.node.facts.rdma import Port
from ddplaunch.preflight.checks.evidence import Inspected

INFINIBAND, ROCE, EFA = "InfiniBand", "Ethernet", "EFA"
HCA = "NCCL_IB_HCA"


def ports(one: Inspected, link: str | None = None) -> list[Port]:
    """Those that NCCL_IB_HCA leaves. EFA's plug-in does not read it."""
    return [
        port
        for port in one.facts["rdma"]["ports"]
        if link in (None, port["link"])
        and (port["link"] == EFA or _selects(one.setting(HCA), port["name"]))
    ]


def active(one: Inspected, link: str | None = None) -> list[Port]:
    return [port for port in ports(one, link) if is_active(port)]


def is_active(port: Port) -> bool:
    return port["state"] == "ACTIVE" and port["openable"]


def has_plugin(one: Inspected) -> bool:
    return "libnccl-net" in one.facts["rdma"]["libraries"]


def fabric(nodes: Sequence[Inspected]) -> str | None:
    """The kind of link that the cluster was built to train on, whether or not it works."""
    seen = [port for one in nodes for port in ports(one) if port["openable"]]
    if any(port["link"] == EFA for port in seen):
        return EFA
    infiniband = [port for port in seen if port["link"] == INFINIBAND]
    ethernet = [port for port in seen if port["link"] == ROCE and is_active(port)]
    # A port in INIT or ARMED has a live cable. A RoCE cluster may keep a little for its storage.
    cabled = [port for port in infiniband if port["state"] != "DOWN"]
    if cabled and 2 * speed(cabled) >= speed(ethernet):
        return INFINIBAND
    # A card's spare port is no fabric. Several dead ones beside the management port are.
    if ethernet and len(infiniband) > max(len(ethernet), len(nodes)):
        return INFINIBAND
    return ROCE if ethernet else None


def speed(some: Sequence[Port]) -> int:
    return sum(port["speed"] for port in some)


def _selects(setting: str, name: str) -> bool:
    """NCCL's syntax: `^` excludes, `=` asks for whole names, and `:1` names a port."""
    adapter, _, number = name.rpartition(":")
    listed = setting.removeprefix("^")
    words = [word.split(":") for word in listed.removeprefix("=").split(",") if word]
    matches = any(
        (adapter == word[0] if listed.startswith("=") else adapter.startswith(word[0]))
        and word[1:2] in ([], [""], [number])
        for word in words
    )
    return (matches or not words) != setting.startswith("^")
