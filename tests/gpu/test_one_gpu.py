"""`scripts/test --gpu`: two local nodes share one GPU. `--all` rehearses the same on the CPU."""

import json
import os
import shutil
import site
import subprocess
import sys
from pathlib import Path

import pytest

from ddplaunch.node.facts import gpus
from tests.support.cluster import CHECKOUT, wait_until

BACKENDS = {"cuda": "nccl", "cpu": "gloo"}


@pytest.fixture(
    params=[
        pytest.param("cuda", marks=pytest.mark.gpu),
        pytest.param("cpu", marks=pytest.mark.slow),
    ]
)
def device(request):
    return request.param


@pytest.fixture
def ddplaunch(device, tmp_path):
    shutil.copy(Path(__file__).with_name("job.py"), tmp_path)
    spec = {
        "nodes": [{"host": "local", "env": {"NCCL_HOSTID": name}} for name in "ab"],
        "gpus": int(device == "cuda"),
        "python": sys.executable,
        "infiniband": "off",
        "run": f"job.py {device}",
        "stop_grace": "2s",
    }
    (tmp_path / "cluster.yaml").write_text(json.dumps(spec))
    env = {**os.environ, "PYTHONPATH": str(CHECKOUT), "HOME": str(tmp_path)}
    env["PYTHONUSERBASE"] = site.getuserbase()

    def run(*words, check=True):
        command = [sys.executable, "-m", "ddplaunch", *words]
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert not (check and done.returncode), done.stdout + done.stderr
        return done

    yield run
    run("down", check=False)


@pytest.mark.parametrize("start", ["cold", "warm"])
def test_up(ddplaunch, device, start):
    done = ddplaunch("up", "--set", f"start={start}")
    assert done.stdout.count(f"sum 3 by {BACKENDS[device]}") == 2
    assert "Starting cold" not in done.stderr
    assert ("Using 2 × " if device == "cuda" else "Using no GPU") in done.stderr


def test_stacks_and_top_in_a_hang(ddplaunch, device, tmp_path):
    ddplaunch("up", "-d", "--", "hang")
    wait_until(lambda: all((tmp_path / name).exists() for name in ("asleep", "waiting")), 80)
    stacks = ddplaunch("stacks").stdout
    assert "never_joins" in stacks and "waits_for_the_sum" in stacks

    def seen():
        """None while nvidia-smi has not answered in time."""
        nodes = json.loads(ddplaunch("top", "--json").stdout)["nodes"]
        return None if any(node["problem"] for node in nodes) else nodes

    for node in wait_until(seen, 30):
        assert [rank["state"] for rank in node["ranks"]] == ["running"]
        used = [0 < gpu["memory_used"] <= gpu["memory_total"] for gpu in node["gpus"]]
        assert used == [True] * (device == "cuda")


def test_bandwidth(ddplaunch, device):
    found = json.loads(ddplaunch("check", "--bandwidth", "--json").stdout)["bandwidth"]
    assert (found["backend"], found["ranks"], found["bus"] > 0) == (BACKENDS[device], 2, True)
    transports = ["NET/Socket"] * (device == "cuda")
    assert [node["transports"] for node in found["nodes"]] == [transports] * 2


@pytest.mark.gpu
def test_nvidia_smi_agrees_with_cuda(tmp_path):
    variables = {**os.environ, "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
    holder = (
        "import torch; held = torch.zeros(1 << 28, device='cuda'); torch.cuda.synchronize();"
        "print(torch.cuda.get_device_properties(0).uuid, flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", holder], env=variables, **pipes) as process:
        uuid = f"GPU-{process.stdout.readline().strip()}"
        rows = gpus.table(variables, "gpu", ["index", "uuid", "driver_version", "name"])
        loads = {load["uuid"]: load for load in gpus.loads(variables)}
        process.communicate("\n")
    (row,) = (row for row in rows if row["uuid"] == uuid)
    assert row["index"].isdigit() and row["driver_version"][0].isdigit() and row["name"]
    assert 1024 <= loads[uuid]["used"] < loads[uuid]["total"]
