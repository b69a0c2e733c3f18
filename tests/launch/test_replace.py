"""`up --replace` stops a run only for a successor that can start."""

import re
import shlex

from tests.run.test_detached import NVIDIA_SMI
from tests.support.stage import PUPPET, Stage, pids

FULL_GPUS = """
case "$*" in
  *memory.used*) for n in 0 1; do echo "GPU-gpu1-$n, 24000, 24000, Default"; done;;
esac
"""


def refused(stage, *words):
    """What `--replace` is refused for. The job must not have noticed."""
    before = [pids(host, "worker") for host in stage.hosts]
    result = stage.cluster.ddplaunch("up", "-d", "--replace", *words)
    assert result.returncode in (2, 3) and "Replacing" not in result.stderr, result.stderr
    assert [pids(host, "worker") for host in stage.hosts] == before
    return result.stderr


def test_what_a_sync_would_lack_or_harm_is_refused_first(cluster):
    stage = Stage(cluster, 1, sync=".", workdir="~/work", setup="true")
    (cluster.project / "puppet.py").write_text(PUPPET)
    (cluster.project / "rate").write_text("1")
    stage.detach()
    assert "`pupet.py` is not found" in refused(stage, "--set", "run=pupet.py")
    assert "`pupet.py` is not" in refused(stage, "--set", "run=pupet.py", "--set", "setup=date")
    assert "`-m pupet` is not found" in refused(stage, "--set", "run=-m pupet")
    assert "`activate` failed" in refused(stage, "--set", "activate=source typo")
    (cluster.project / "go.sh").write_text("torchrun --standalone puppet.py\n")
    assert "own-launcher" in refused(stage, "--set", "run=bash go.sh", "--set", "procs=2")
    (cluster.project / "src").mkdir()
    (cluster.project / "puppet.py").rename(cluster.project / "src/moved.py")
    assert "`sync` would remove it" in refused(stage)
    assert "`sync` would remove it" in refused(stage, "--set", "run=-m puppet")
    (cluster.project / "env.sh").write_text("export PYTHONPATH=src\n")
    new = ("--set", "run=-m moved", "--set", "activate=source env.sh")
    stage.hosts[0].write("work/rate", "2")
    refusal = refused(stage, *new)
    assert "Edited on the node" in refusal
    pull = shlex.split(re.search(r"`ddplaunch (pull[^`]*)`", refusal)[1])
    assert cluster.ddplaunch(*pull).returncode == 0
    assert (cluster.project / "pulled/gpu1/rate").read_text() == "2"
    stage.detach("--replace", "--overwrite", *new)
    assert [run["state"] for run in stage.json("runs")] == ["stopped", "unknown"]
    assert cluster.ddplaunch("down").returncode == 0


def test_what_is_wrong_with_the_nodes_is_refused_first(cluster):
    stage = Stage(cluster, 2, rendezvous={"port": 29500})
    stage.detach("--nodes", "gpu1")
    assert "is an SSH port" in refused(stage, "--set", "rendezvous.port=22")
    assert "`enter`" in refused(stage, "--set", "network=ssh", "--set", "enter=env")
    stage.hosts[1].write("old/torch/__init__.py", "")
    stage.hosts[1].write("old/torch/version.py", "__version__ = '1.12.1'")
    assert "torch is 1.12.1" in refused(stage, "--set", "env.PYTHONPATH=old")
    stage.hosts[1].firewall("tcp dport != 22 tcp flags syn / syn,ack reject with tcp reset")
    assert "--skip-check network" in refused(stage)
    stage.detach("--replace", "--nodes", "gpu1")  # The port is taken, but only by the old run.
    assert cluster.ddplaunch("down").returncode == 0


def test_a_gpu_of_another_specs_run_is_refused_first_with_a_hint_that_frees_it(cluster):
    stage = Stage(cluster, 1, gpus=[0])
    stage.hosts[0].write("/usr/local/bin/nvidia-smi", NVIDIA_SMI, 0o755)
    skip = ("--skip-check", "cpu-torch")
    other = cluster.home / "other"
    other.mkdir()
    (other / "b.yaml").write_text("{nodes: ubuntu@gpu1, run: puppet.py, gpus: [1]}")
    theirs = stage.json("up", "b.yaml", "-d", *skip, cwd=other)["id"]
    mine = stage.detach(*skip)
    refusal = refused(stage, "--set", "gpus=2", *skip)
    assert f"GPU 1 is held by run {theirs}" in refusal and mine not in refusal
    down = re.search(r"`ddplaunch (down[^`]*)`", refusal)[1].split()
    assert stage.json(*down)["id"] == theirs
    assert stage.json("down")["id"] == mine


def test_a_full_gpu_is_refused_first_unless_the_old_run_holds_it(cluster):
    stage = Stage(cluster, 1, gpus=[0])
    stage.hosts[0].write("/usr/local/bin/nvidia-smi", NVIDIA_SMI, 0o755)
    skip = ("--skip-check", "cpu-torch")
    stage.detach(*skip)
    while_it_runs = f"if grep -qs 'pupp[e]t' /proc/[0-9]*/cmdline; then {FULL_GPUS} fi"
    stage.hosts[0].write("/usr/local/bin/nvidia-smi", NVIDIA_SMI + while_it_runs, 0o755)
    refusal = refused(stage, "--set", "gpus=2", *skip)
    assert "GPU 1 is in use" in refusal and "GPU 0" not in refusal
    stage.detach("--replace", *skip)
    assert cluster.ddplaunch("down").returncode == 0
