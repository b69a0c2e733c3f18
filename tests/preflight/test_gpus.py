"""Counting, locking and watching GPUs, through real agents."""

import json
import sys

import pytest

from ddplaunch.launch import claim
from ddplaunch.node.facts import amd, gpus
from ddplaunch.node.state import locks
from ddplaunch.preflight.survey import survey
from ddplaunch.remote.cluster import Cluster
from ddplaunch.spec.resolved import Spec
from tests.node.facts.test_readers import nvidia_smi, tree
from tests.preflight.test_survey import SMI, local

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="nodes run Linux")


def amd_files(count):
    nodes = "sys/class/kfd/kfd/topology/nodes"
    files = {"dev/kfd": "", f"{nodes}/0/properties": "simd_count 0\ndrm_render_minor 0"}
    for n in range(count):
        device = f"sys/class/drm/renderD{128 + n}/device"
        properties = f"simd_count 1216\ndrm_render_minor {128 + n}\nunique_id {160 + n}"
        files |= {
            f"{nodes}/{n + 9}/properties": properties,
            f"dev/dri/renderD{128 + n}": "",
            f"{device}/product_name": "AMD Instinct MI300X",
            f"{device}/gpu_busy_percent": "97",
            f"{device}/mem_info_vram_used": str(300 << 20),
            f"{device}/mem_info_vram_total": str(192 << 30),
            f"{device}/hwmon/hwmon3/temp2_input": "61000",
        }
    return files


@pytest.mark.parametrize(
    ("preset", "minors"),
    [(None, [128, 130]), ("1", [130]), ("GPU-00000000000000A2,0", [130, 128]), ("0,7,1", [128])],
)
def test_amd_gpus_are_numbered_among_those_that_can_be_opened(tmp_path, preset, minors):
    root = tree(tmp_path, amd_files(3))
    (tmp_path / "dev/dri/renderD129").unlink()
    cards = amd.cards({"ROCR_VISIBLE_DEVICES": preset} if preset else {}, root)
    assert [card.device for card in cards] == [f"renderD{minor}" for minor in minors]


def test_amd_gpus_get_a_rank_each_are_locked_and_show_in_top(cluster):
    host = cluster.host("a")
    for path, text in amd_files(2).items():
        host.write(f"amd/{path}", text)
    host.run(
        """set -e
        cd /home/ubuntu/amd
        mount --bind sys/class /sys/class
        cp -a /dev/{null,zero,random,urandom,tty,fd,stdin,stdout,stderr} dev
        mkdir dev/shm /run/dev
        cp -a dev/. /run/dev
        mount --bind /dev/shm /run/dev/shm
        mount --rbind /run/dev /dev""",
        root=True,
    )
    host.write("job.py", "import time; time.sleep(1000)")
    cluster.spec(run="job.py", start="cold")
    plain = json.loads(cluster.ddplaunch("check", "--json").stdout)
    assert (plain["passed"], plain["nodes"][0]["procs"]) == (True, 1)
    assert any("not built for ROCm" in problem["what"] for problem in plain["problems"])

    # The checks' `python -c` finds a ROCm build, and torchrun the real torch.
    host.write("rocm/torch/__init__.py", "")
    host.write("rocm/torch/version.py", "__version__ = '2.13.0+rocm7.0'\nhip: str = '7.0.1'")
    python = f'[ "$1" != -Bc ] || export PYTHONPATH=~/rocm\nexec {sys.executable} "$@"'
    host.write("python", f"#!/bin/bash\n{python}", 0o755)
    cluster.spec(run="job.py", start="cold", python="~/python")
    started = cluster.ddplaunch("up", "-d")
    assert "Using 2 × AMD Instinct MI300X; loopback; one machine." in started.stderr
    (node,) = json.loads(cluster.ddplaunch("top", "--json").stdout)["nodes"]
    assert len(node["ranks"]) == 2
    assert [(gpu["utilisation"], gpu["temperature"]) for gpu in node["gpus"]] == [(97, 61)] * 2
    assert "GPU 0, 1 is held by" in cluster.ddplaunch("check", "--set", "name=other").stderr
    assert cluster.ddplaunch("down").returncode == 0


def own_gpus(folder):
    """Locks are the whole machine's, so each test has UUIDs of its own."""
    name = f"GPU-{abs(hash(folder))}-"
    return nvidia_smi(folder, SMI.replace("GPU-", name)), [f"gpu {name}{n}" for n in (0, 1)]


@pytest.mark.parametrize("activate", [None, "export CUDA_VISIBLE_DEVICES=1"])
def test_only_the_gpus_that_the_prepared_node_leaves_stay_locked(tmp_path, activate):
    env, both = own_gpus(tmp_path)
    spec = Spec("job", str(tmp_path), (local(tmp_path, env=env, activate=activate),))
    with Cluster() as cluster:
        agent = cluster.agent(spec.nodes[0])

        def held():
            return [conflict["lock"] for conflict in agent.call(locks.peek, both)]

        claim.claim(spec, [agent], "run", prepared=False)
        assert held() == ([] if activate else both)
        agent.call(locks.claim, "run", both)
        claim.claim(spec, [agent], "run", prepared=True)
        assert held() == (both[1:] if activate else both)


def test_entries_with_their_own_host_ids_share_a_gpu(tmp_path):
    env, _ = own_gpus(tmp_path)
    nodes = tuple(local(tmp_path, n, gpus=(0,), env={**env, "NCCL_HOSTID": n}) for n in "ab")
    spec = Spec("job", str(tmp_path), nodes)
    with Cluster() as cluster:
        agents = list(map(cluster.agent, nodes))
        claim.claim(spec, agents, "run", prepared=True)
        found = survey(spec, agents, prepared=True)
    assert [share.env["CUDA_VISIBLE_DEVICES"] for share in found.shares] == ["0", "0"]
    assert "gpus" not in [problem.check for problem in found.problems]


@pytest.mark.slow
def test_a_slow_nvidia_smi_is_waited_for_with_a_line(tmp_path):
    env = nvidia_smi(tmp_path, f"sleep {gpus.TIMEOUT + 1}\n{SMI}")
    spec, lines = Spec("job", str(tmp_path), (local(tmp_path, env=env),)), []
    with Cluster() as cluster:
        agents = [cluster.agent(spec.nodes[0])]
        claim.holders(spec, agents, True, lines.append)
        assert survey(spec, agents, prepared=True).shares[0].procs == 2
    assert ["nvidia-smi -pm 1" in line.fix for line in lines] == [True]


@pytest.mark.parametrize(
    ("wish", "procs", "visible"), [("auto", 1, None), (4, 4, None), ((2, 3), 2, "2,3")]
)
def test_a_skipped_driver_check_never_costs_ranks_unannounced(tmp_path, wish, procs, visible):
    node = local(tmp_path, env=nvidia_smi(tmp_path, "exit 9"), gpus=wish)
    with Cluster() as cluster:
        found = survey(
            Spec("job", "/", (node,)), [cluster.agent(node)], prepared=True, skip=["driver"]
        )
    (share,) = found.shares
    assert (share.procs, share.env.get("CUDA_VISIBLE_DEVICES")) == (procs, visible)
    assert any("only one rank" in problem.what for problem in found.problems) == (wish == "auto")
