"""`check --bandwidth`: real all-reduces over links of a known speed, and NCCL's own words."""

import json
import signal
from types import SimpleNamespace

import pytest

from ddplaunch.display.bandwidth import bandwidth_text
from ddplaunch.launch import bandwidth
from ddplaunch.node.in_job import allreduce
from tests.end_to_end.jobs import venv
from tests.support.cluster import wait_until

MBIT = 1e6 / 8


def limit(host, megabits):
    host.run(f"tc qdisc add dev eth0 root tbf rate {megabits}mbit burst 32k latency 1s", root=True)


def files(cluster):
    folders = [cluster.project, *(host.home for host in cluster.hosts)]
    return {path for folder in folders for path in folder.rglob("*")}


def measured(cluster, *args):
    done = cluster.ddplaunch("check", "--bandwidth", "--json", *args, timeout=170)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_a_slow_node_is_named_and_nothing_is_left(cluster):
    for name, megabits in {"a": 80, "b": 10, "c": 80}.items():
        limit(cluster.host(name), megabits)
    cluster.write("statistics.py", "raise SystemExit('imported from the workdir')")
    cluster.write("train.py", "")
    recovery = {"on_exit": "touch ended", "restarts": 2, "checkpoints": "out/"}
    cluster.spec(run="train.py", setup="touch set-up", **recovery)
    before = files(cluster)
    report = measured(cluster)
    found = report["bandwidth"]
    assert (found["backend"], found["ranks"]) == ("gloo", 3)
    assert 5 * MBIT < found["bus"] < 12 * MBIT
    assert [node["slow"] for node in found["nodes"]] == [False, True, False]
    assert [p["where"] for p in report["problems"] if "usual bandwidth" in p["what"]] == ["b"]
    assert files(cluster) == before
    assert "has not been run yet" in cluster.ddplaunch("status").stderr


def test_before_setup_it_says_what_to_run(cluster):
    cluster.host("a", venv=None)
    cluster.spec(run="train.py", setup="mkdir -p env", activate=". env/bin/activate")
    done = cluster.ddplaunch("check", "--bandwidth")
    assert done.returncode == 3
    assert "cannot be measured until the node is prepared" in done.stderr
    assert "ddplaunch up --set 'run=-c pass'" in done.stderr


@pytest.mark.slow
def test_the_advice_before_setup_works(cluster):
    cluster.host("a")
    (cluster.project / "train.py").touch()
    cluster.spec(run="train.py", sync=".", workdir="job", setup="touch env", activate=". ./env")
    assert cluster.ddplaunch("check", "--bandwidth").returncode == 3
    assert cluster.ddplaunch("up", "--set", "run=-c pass").returncode == 0
    assert "With one rank" in cluster.ddplaunch("check", "--bandwidth").stdout


@pytest.mark.slow
def test_through_the_api_before_sync(cluster):
    cluster.host("a"), cluster.host("b")
    cluster.spec(run="train.py", sync=".", workdir="job")
    before = files(cluster)
    done = cluster.python("""
        import ddplaunch
        checked = ddplaunch.check(ddplaunch.load_spec(), bandwidth=True)
        print(checked.passed, checked.bandwidth.ranks, checked.bandwidth.bus > 1e6)
    """)
    assert done.stdout == "True 2 True\n", done.stderr
    assert files(cluster) == before


@pytest.mark.slow
@pytest.mark.parametrize("release", ["1.8.1", "1.12.1"])
def test_old_torch_with_uneven_nodes(cluster, release):
    for name, megabits in {"a": 80, "b": 80, "c": 10}.items():
        limit(cluster.host(name, venv=venv(release)), megabits)
    cluster.spec(nodes=[{"host": "a", "procs": 2}, "b", "c"], user="ubuntu")
    found = measured(cluster)["bandwidth"]
    assert found["ranks"] == 4
    assert [node["slow"] for node in found["nodes"]] == [False, False, True]


@pytest.mark.slow
def test_the_jobs_own_settings_apply_and_a_failure_is_explained(cluster):
    cluster.host("a"), cluster.host("b")
    cluster.spec(env={"GLOO_DEVICE_TRANSPORT": "PIGEON"})
    before = files(cluster)
    done = cluster.ddplaunch("check", "--bandwidth")
    assert done.returncode == 3
    assert "The all-reduce failed: rank" in done.stderr
    assert files(cluster) == before


@pytest.mark.slow
def test_over_ssh_alone(cluster):
    for name in "ab":
        cluster.host(name).firewall("tcp dport != 22 drop")
    cluster.spec(network="ssh")
    before = files(cluster)
    found = measured(cluster)["bandwidth"]
    assert found["ranks"] == 2
    assert found["bus"] > MBIT
    assert files(cluster) == before


@pytest.mark.slow
def test_ctrl_c_leaves_nothing(cluster):
    cluster.host("a"), cluster.host("b")
    cluster.spec()
    before = files(cluster)
    check = cluster.start("check", "--bandwidth")
    wait_until(lambda: any("all-reduces" in p.command for p in cluster.processes()), timeout=60)
    check.send_signal(signal.SIGINT)
    assert check.wait(30) == 130
    assert files(cluster) == before


@pytest.mark.parametrize("nodes", range(3, 10))
def test_each_node_meets_two_others_and_one_at_a_time(nodes):
    rounds = [[node for pair in pairs for node in pair] for pairs in allreduce.neighbours(nodes)]
    assert len(rounds) <= 3
    assert all(len(playing) == len(set(playing)) for playing in rounds)
    assert sorted(node for playing in rounds for node in playing) == sorted([*range(nodes)] * 2)


def test_a_node_between_two_slow_ones_gets_a_fast_partner():
    speeds = [1, 1, 1, 9, 9, 8, 9]  # Node 1 has only met 0 and 2.
    assert allreduce.retries(speeds) == [(0, 3), (1, 4), (2, 6)]


def test_bus_bandwidth_is_that_of_nccl_tests():
    assert allreduce.bus_bandwidth(1000, 2, 2) == 500
    assert allreduce.bus_bandwidth(1000, 2, 8) == 875


@pytest.mark.parametrize(
    ("line", "names"),
    [
        ("Ring 00 : 1 -> 2 [send] via NET/Socket/0", ["NET/Socket"]),
        ("Channel 00 : 1[3b000] -> 2[1a000] [receive] via NET/IB/0", ["NET/IB"]),
        ("Channel 03/0 : 7[7] -> 8[0] [send] via NET/IB/4(6)/GDRDMA(PCI)", ["NET/IB/GDRDMA"]),
        (
            "Channel 00/1 : 0[0] -> 8[0] [send] via NET/AWS Libfabric/0/Shared",
            ["NET/AWS Libfabric"],
        ),
        ("Channel 00/0 : 0[0] -> 1[1] via P2P/CUMEM/read", ["P2P"]),
        ("Channel 00 : 0[0] -> 1[1] via SHM/direct/direct", ["SHM"]),
        ("Channel 00 : 0[1a000] -> 1[1b000] via direct shared memory", ["SHM"]),
        ("CollNet 00/0 : 3 [send] via COLLNET/SHARP/0/GDRDMA", ["COLLNET/SHARP/GDRDMA"]),
        ("Using network IB", []),
        ("Channel 00/02 :    0   1   2   3", []),
    ],
)
def test_nccl_lines(line, names):
    assert list(bandwidth.transports(f"gpu1:4242:4300 [0] NCCL INFO {line}\n" * 2)) == names


@pytest.mark.parametrize(("rdma", "warned"), [(True, ["b"]), (False, [])])
def test_an_unasked_fall_back_to_tcp_is_a_warning(rdma, warned):
    connection = "NCCL INFO Channel 00/0 : 0[0] -> 1[0] [send] via NET/{}/0\n"
    result = allreduce.MARK + json.dumps({"size": 1 << 28, "bus": 1.25e9, "nodes": []})
    logs = {"a": connection.format("IB") + result, "b": connection.format("Socket")}
    result = bandwidth.interpret(logs, "nccl", 2)
    survey = SimpleNamespace(
        facts=[{"rdma": {"ports": [{"state": "ACTIVE"}]}}] * 2,
        rdma=rdma,
    )
    assert [problem.where for problem in bandwidth.findings(result, survey)] == warned
    text = bandwidth_text(result)
    assert "(10 Gbit/s)" in text
    assert text.splitlines()[-1].split() == ["b", "NET/Socket"]
