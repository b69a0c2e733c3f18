"""Facts from real agents, through to findings."""

import json
import os
import sys
from importlib.metadata import version
from pathlib import Path
from subprocess import PIPE
from textwrap import dedent

import pytest

from ddplaunch.node.facts import gpus
from ddplaunch.preflight.survey import survey
from ddplaunch.remote.cluster import Cluster
from ddplaunch.spec.resolved import Node, Spec
from tests.node.facts.test_readers import nvidia_smi, tree
from tests.preflight.network import surveying
from tests.support.cluster import CHECKOUT

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="nodes run Linux")
SMI = """echo "$1" >> "$0.log"
case $1 in
*index*) for n in 0 1; do echo "$n, GPU-$n, 550.54.15, NVIDIA A100-SXM4-40GB"; done;;
--query-gpu=*) echo 'GPU-0, 1, 40960, Default'; echo 'GPU-1, 9000, 40960, Default';;
*) echo 'GPU-1, 4242, python';;
esac"""


def local(folder, name="local", **keys):
    return Node(name, "local", workdir=str(folder), **{"python": sys.executable, **keys})


def surveyed(*nodes, prepared=True, secrets=None):
    spec = Spec("job", "/", nodes, run=("train.py",))
    with Cluster() as cluster:
        return survey(spec, [cluster.agent(node, secrets) for node in nodes], prepared=prepared)


def errors(result):
    return [(problem.where, problem.check) for problem in result.problems if not problem.warning]


def test_facts_are_read_without_running_or_writing_anything(tmp_path):
    files = {
        "train.py": "import json",
        "json.py": "raise SystemExit(1)",
        "site/torch/__init__.py": "raise SystemExit(1)",
        "site/torch/version.py": "__version__ = '2.4.1+cu121'\ncuda: Optional[str] = '12.1'",
        "site/nvidia_nccl_cu12-2.20.5.dist-info/METADATA": "",
    }
    tree(tmp_path, files)
    before = sorted(tmp_path.rglob("*"))
    node = local(tmp_path, env={"PYTHONPATH": "site"})
    (facts,) = surveyed(node, secrets={"TOKEN": "hunter2"}).facts
    assert (facts["torch"], facts["cuda"], facts["nccl"]) == ("2.4.1+cu121", "12.1", "2.20.5")
    assert facts["packages"]["pytest"] == version("pytest")
    assert (facts["hostname"], facts["python"]) == (os.uname().nodename, sys.executable)
    assert sorted(tmp_path.rglob("*")) == before
    assert "hunter2" not in json.dumps(facts)


@pytest.mark.parametrize("release", ["1.8.1", "1.12.1"])
def test_old_torch(tmp_path, release):
    python = CHECKOUT / f".venv-torch-{release}/bin/python"
    if not python.exists():
        pytest.skip(f"torch {release} is not installed")
    tree(tmp_path, {"train.py": "p.add_argument('--local_rank')"})
    (facts,) = surveyed(local(tmp_path, python=str(python))).facts
    assert facts["torch"].partition("+")[0] == release
    assert facts["local_rank_flag"] == "--local_rank"


def test_one_nodes_refusal_hides_nothing(tmp_path):
    nodes = [
        local(tmp_path / "a", "a", activate="false"),
        local(tmp_path, "b", python="/nowhere/python"),
        local(tmp_path, "c", python="/bin/false"),
    ]
    assert errors(surveyed(*nodes)) == [
        ("a", "activate"),
        ("a", "workdir"),
        ("b", "python"),
        ("c", "python"),
        ("b", "script"),
        ("c", "script"),
    ]
    assert errors(surveyed(*nodes, prepared=False)) == []


def test_an_activate_that_works_before_sync_is_used(tmp_path):
    tree(tmp_path, {"old/torch/__init__.py": "", "old/torch/version.py": "__version__ = '1.7.0'"})
    node = local(tmp_path, activate="export PYTHONPATH=old")
    assert errors(surveyed(node, prepared=False)) == [("local", "torch")]


def test_gpus_are_listed_once_and_their_users_found(tmp_path):
    tree(tmp_path, {"train.py": ""})
    node = local(tmp_path, env={**nvidia_smi(tmp_path, SMI), "CUDA_VISIBLE_DEVICES": "1"})
    with Cluster() as cluster:
        agent = cluster.agent(node)
        found = agent.call(gpus.query, False)
        result = survey(Spec("job", "/", (node,)), [agent], prepared=True)
    second = {"index": 1, "uuid": "GPU-1", "name": "NVIDIA A100-SXM4-40GB"}
    assert (found["visible"], found["driver"]) == ([second], "550.54.15")
    assert result.shares[0].gpus == (second,)
    assert any(
        "GPU 1 is in use by python (pid 4242)" in problem.what for problem in result.problems
    )
    assert (tmp_path / "nvidia-smi.log").read_text().count("index") == 1


def test_the_agent_is_left_with_no_socket_or_thread_of_the_probes(cluster):
    host = cluster.host("a")
    cluster.host("b")
    cluster.spec(rendezvous={"port": 29400})
    program = """
        from ddplaunch.remote.cluster import Cluster
        from ddplaunch.spec.load import load_spec
        from ddplaunch.preflight.survey import survey
        spec = load_spec()
        with Cluster() as cluster:
            print(survey(spec, list(map(cluster.agent, spec.nodes)), prepared=True).problems)
            input()
    """
    launcher = cluster.launcher.start([sys.executable, "-uc", dedent(program)], stdin=PIPE)
    assert launcher.stdout.readline() == "()\n"
    (agent,) = (Path(f"/proc/{p.pid}") for p in host.processes() if p.command.startswith("python"))
    assert len(list(agent.glob("task/*"))) == 2  # Its own, and the heartbeat.
    assert sorted(link.name for link in agent.glob("fd/*")) == ["0", "1", "2"]


def test_real_limits_and_disks(cluster, tmp_path):
    port = "infiniband/mlx5_0/ports/1"
    tree(tmp_path, {f"{port}/state": "4: ACTIVE", f"{port}/link_layer": "InfiniBand"})
    tmp_path.chmod(0o755)
    limits = {"nofile": "256:512", "memlock": 65536}
    sizes = {"home": "16m", "/dev/shm": "64m"}
    cluster.host("a", rlimits=limits, sizes=sizes, binds={"/sys/class": tmp_path})
    cluster.host("b", rlimits={"nofile": "256:8192"})
    result = surveying.survey(cluster, restarts=1)
    assert surveying.found(result) == [
        ("disk", "a"),
        ("open-files", "a"),
        ("shared-workdir", "b"),
        ("shm", "a"),
    ]
    assert result.facts[0]["rdma"]["memlock"] == 65536


def test_a_shared_home_is_recognised(cluster):
    for name in "ab":
        cluster.host(name, shared_home=True)
    assert surveying.survey(cluster, restarts=1).problems == ()


@pytest.mark.parametrize("passed", [False, True])
def test_visible_devices_count_the_same_from_env_and_pass_env(tmp_path, passed):
    tree(tmp_path, {"train.py": ""})
    given = {"CUDA_VISIBLE_DEVICES": "1"}
    env = {**nvidia_smi(tmp_path, SMI), **({} if passed else given)}

    def asking(wish):
        return surveyed(local(tmp_path, env=env, gpus=wish), secrets=given if passed else None)

    (share,) = asking(1).shares
    assert ([gpu["index"] for gpu in share.gpus], given.keys() & share.env) == ([1], set())
    assert ("local", "gpus") in errors(asking((0,)))
