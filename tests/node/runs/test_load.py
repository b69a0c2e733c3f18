"""From the kernel's counters to a sample, and from a sample to a screen."""

import sys
import time
from dataclasses import replace

import pytest

from ddplaunch.display.style import COLOUR
from ddplaunch.display.top import top_text
from ddplaunch.errors import ClusterError, Problem
from ddplaunch.node.runs import load
from ddplaunch.remote.cluster import Cluster
from ddplaunch.run.sample import make_sample
from ddplaunch.run.status import NodeStatus, Status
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
        began = time.monotonic()
        readings = [agent.call(load.measure, "key", "run", 0.01) for _ in range(2)]
        assert time.monotonic() - began < 15
        (tmp_path / "nvidia-smi.go").touch()
    assert readings[1]["gpus"]["found"]["error"] == "nvidia-smi does not answer."
    assert readings[1]["machine"]["memory_total"] > 0
    assert (tmp_path / "nvidia-smi.log").read_text() == "\n"


def sample(utilisations, states=None):
    """`utilisations` has a list for each node's name, or None if that node does not answer."""
    nodes, answers = [], {}
    for position, (name, own) in enumerate(utilisations.items()):
        if own is None:
            nodes.append(NodeStatus(name, "unreachable", None, (), 0, "No answer for 9 s."))
            answers[name] = ClusterError(Problem(name, "No answer for 9 s."))
            continue
        rank = {"pid": 1, "state": "running", "code": None, "silent": 3599.0}
        ranks = tuple({**rank, "rank": position * len(own) + n} for n in range(len(own)))
        nodes.append(NodeStatus(name, (states or {}).get(name, "running"), 1, ranks, 0, None))
        memory = {"memory_used": 1500 << 30, "memory_total": 2015 << 30}
        use = {"memory_used": 79 << 30, "memory_total": 80 << 30, "temperature": 70}
        devices = [{"index": n, "uuid": f"GPU-{n}", "name": "H100"} for n in range(len(own))]
        answers[name] = {
            "machine": {"cpu": 100.0, "received": 123.4e9, "sent": 123.4e9, **memory},
            "gpus": {
                "found": {"devices": devices, "visible": None, "error": None},
                "use": {f"GPU-{n}": {**use, "utilisation": value} for n, value in enumerate(own)},
            },
        }
    status = Status("20270102-104811-0a1b2c", "job", "running", 0, "", 1.0, tuple(nodes), (), None)
    return make_sample(status, [Node(name, name) for name in utilisations], answers)


def idle(found):
    return [(node.name, gpu.index) for node in found.nodes for gpu in node.gpus if gpu.idle]


def test_a_gpu_is_idle_only_among_busy_ones_and_only_if_it_should_work():
    assert idle(sample({"a": [100, 100], "b": [100, 3]})) == [("b", 1)]
    assert idle(sample({"a": [0, 20], "b": [0, 3]})) == []
    assert idle(sample({"a": [100, 100], "spare": [0, 0]}, {"spare": "idle"})) == []


def test_no_answer_at_all_is_not_called_a_state_of_the_run():
    assert sample({"a": None}).state == "unreachable"


def test_a_large_cluster_fits_the_screen_with_its_trouble_on_top():
    cluster = {f"gpu{n:03}.cluster.example.org": [100] * 8 for n in range(128)}
    cluster["gpu077.cluster.example.org"][5] = 0
    cluster["gpu099.cluster.example.org"] = None
    found = sample(cluster)
    lines = COLOUR.sub("", top_text(found, 80, 21)).splitlines()
    assert len(lines) == 21
    assert max(map(len, lines)) <= 80
    assert lines[2].startswith("gpu077") and lines[2].endswith("█████!██")
    assert lines[3].startswith("gpu099") and "unreachable" in lines[3]
    first_rank = lines[lines.index("") + 2].split()
    assert (first_rank[1], first_rank[-1]) == (str(77 * 8 + 5), "idle")
    assert lines[-1].endswith("more ranks, none amiss")
    assert top_text(found).count("running") == 1 + 127 + 127 * 8


def test_what_a_node_says_stays_text():
    found = sample({"a": [100]})
    node = replace(found.nodes[0], name="[red]a\x1b[2J", problem="\x1b]0;title\x07broken")
    text = COLOUR.sub("", top_text(replace(found, nodes=(node,))))
    assert "\x1b" not in text
    assert "[red]a: broken" in text
