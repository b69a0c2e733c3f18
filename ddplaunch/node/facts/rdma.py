"""InfiniBand, RoCE and EFA adapters, as the kernel lists them under /sys/class/infiniband."""

from __future__ import annotations

import os
import re
import resource
from typing import TypedDict

from .reading import entries, read

_CAP_IPC_LOCK = 1 << 14
_LIBRARY_FOLDERS = ("usr/lib64", "usr/lib", "usr/lib/x86_64-linux-gnu", "usr/lib/aarch64-linux-gnu")


class Port(TypedDict):
    name: str  # mlx5_0:1
    state: str  # DOWN, INIT, ARMED or ACTIVE.
    link: str  # InfiniBand, Ethernet (RoCE) or EFA.
    speed: int  # Mb/s, or 0 if the driver does not say.
    openable: bool  # A container sees the host's ports even when it was not given the devices.


class Rdma(TypedDict):
    ports: list[Port]
    memlock: int | None  # The hard limit in bytes, or None for no limit.
    libraries: list[
        str
    ]  # Those of libibverbs and libnccl-net (any plug-in) that the job would find.


def describe(variables: dict[str, str], root: str = "/") -> Rdma:
    found = ports(root)
    return {
        "ports": found,
        "memlock": _memlock(root),
        "libraries": _libraries(variables, root),
    }


def ports(root: str) -> list[Port]:
    verbs = os.path.join(root, "sys/class/infiniband_verbs")
    closed = {
        read(verbs, name, "ibdev")
        for name in entries(verbs)
        if not os.access(os.path.join(root, "dev/infiniband", name), os.R_OK | os.W_OK)
    }
    any_device = any(name.startswith("uverbs") for name in entries(root, "dev/infiniband"))
    found: list[Port] = []
    for adapter in entries(root, "sys/class/infiniband"):
        folder = os.path.join(root, "sys/class/infiniband", adapter)
        efa = os.path.basename(os.path.realpath(os.path.join(folder, "device/driver"))) == "efa"
        for port in entries(folder, "ports"):
            link = read(folder, "ports", port, "link_layer")
            rate = re.match(r"[\d.]+", read(folder, "ports", port, "rate"))  # 400 Gb/sec (4X NDR)
            found.append(
                {
                    "name": f"{adapter}:{port}",
                    "state": read(folder, "ports", port, "state").rpartition(" ")[2],
                    "link": "EFA" if efa or adapter.startswith("efa") else link,
                    "speed": int(float(rate[0]) * 1000) if rate else 0,
                    "openable": any_device and adapter not in closed,
                }
            )
    return found


def _memlock(root: str) -> int | None:
    status = read(root, "proc/self/status").partition("CapEff:")[2].split()
    # The capability lifts the limit, but only in the machine's first user namespace.
    whole_machine = read(root, "proc/self/uid_map").split() == ["0", "0", "4294967295"]
    if whole_machine and status and int(status[0], 16) & _CAP_IPC_LOCK:
        return None
    hard = resource.getrlimit(resource.RLIMIT_MEMLOCK)[1]
    return None if hard == resource.RLIM_INFINITY else hard


def _libraries(variables: dict[str, str], root: str) -> list[str]:
    folders = variables.get("LD_LIBRARY_PATH", "").split(":")
    folders += [os.path.join(root, folder) for folder in _LIBRARY_FOLDERS]
    cache = read(root, "etc/ld.so.cache")

    def found(name: str) -> bool:
        return f"{name}\0" in cache or any(os.path.isfile(os.path.join(f, name)) for f in folders)

    plugins = ["libnccl-net.so", "librccl-net.so"]
    if chosen := variables.get("NCCL_NET_PLUGIN"):  # Each is a file, or the end of one's name.
        forms = ("{}", "libnccl-net-{}.so", "librccl-net-{}.so")
        plugins = [form.format(w) for w in chosen.split(",") for form in forms if ".so" in form + w]
    files = {"libibverbs": ["libibverbs.so", "libibverbs.so.1"], "libnccl-net": plugins}
    return [library for library, names in files.items() if any(map(found, names))]
