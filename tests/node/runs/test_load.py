"""From the kernel's counters to a reading."""

import sys

import pytest

from ddplaunch.node.runs import load
from ddplaunch.remote.cluster import Cluster
from ddplaunch.spec.resolved import Node

MEMINFO = "MemTotal: 4096 kB\nMemFree: 10 kB\nMemAvailable: 1024 kB\nHugePages_Total: 0"


def counters(root, at, cpu, interfaces, words):
    rows = (f"{name:>6}:{r} 0 0 0 0 0 0 0 {s} 0 0 0 0 0 0 0" for name, (r, s) in interfaces.items())
    port = "sys/class/infiniband/mlx5_0/ports/1/counters"
    for path, text in {
        "proc/stat": f"cpu  {cpu}\ncpu0 {cpu}",
        "proc/net/dev": "\n".join(["Inter-|   Receive", " face |bytes", *rows]),
        f"{port}/port_rcv_data": str(words),
        f"{port}/port_xmit_data": str(2 * words),
    }.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(text)
    return load.counters(str(root))._replace(at=at)


def test_rates_count_each_byte_once_and_include_rdma(tmp_path):
    nothing = dict.fromkeys(["lo", "bond0", "eth0", "gone"], (0, 0))
    before = counters(tmp_path, 10, "0 0 0 0 0 0 0 0 0 0", nothing, 0)
    moved = {"lo": (10**9, 10**9), "bond0": (200, 400), "eth0": (100, 200), "new": (10**9, 0)}
    after = counters(tmp_path, 12, "20 0 5 70 5 0 0 0 20 0", moved, 1000)
    assert load.machine_load(before, after, MEMINFO) == {
        "cpu": 25,
        "memory_used": 3 << 20,
        "memory_total": 4 << 20,
        "received": (200 + 4000) / 2,
        "sent": (400 + 8000) / 2,
    }


@pytest.mark.skipif(sys.platform != "linux", reason="nodes run Linux")
def test_an_nvidia_smi_that_hangs_is_asked_once_and_hides_nothing_else(tmp_path):
    program = tmp_path / "nvidia-smi"
    program.write_text('#!/bin/sh\necho >> "$0.log"\nuntil [ -e "$0.go" ]; do sleep 0.1; done')
    program.chmod(0o755)
    with Cluster() as cluster:
        agent = cluster.agent(Node("local", "local", env={"PATH": f"{tmp_path}:$PATH"}))
        readings = [agent.call(load.measure, "key", "run", 0.01) for _ in range(2)]
        (tmp_path / "nvidia-smi.go").touch()
    assert readings[1]["gpus"]["found"]["error"] == "nvidia-smi does not answer."
    assert readings[1]["machine"]["memory_total"] > 0
    assert (tmp_path / "nvidia-smi.log").read_text() == "\n"
