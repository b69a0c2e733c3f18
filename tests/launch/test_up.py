"""From a spec to ranks that run, in the environment that the user expects."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.cluster import CHECKOUT, wait_until
from tests.support.stage import Stage, pids

ALL_REDUCE = """
import os, torch, torch.distributed as dist
dist.init_process_group("gloo")
total = torch.tensor([dist.get_rank() + 1])
dist.all_reduce(total)
print("sum", total.item(), "node", os.environ["GROUP_RANK"], os.environ["GLOO_SOCKET_IFNAME"])
dist.destroy_process_group()
"""
TELL = """
import json, os, sys
print(json.dumps({"argv": sys.argv, "path": sys.path, "cwd": os.getcwd(), "env": dict(os.environ),
                  "python": sys.executable, "custom": getattr(sys, "customised", None)}))
"""
CONTAINER = """
mount -t tmpfs none /opt && mkdir /opt/work && mv puppet.py /opt/work && touch up
exec "$1" -c 'import signal; signal.signal(signal.SIGCHLD, signal.SIG_IGN); signal.pause()'
"""


def sums(result):
    return sorted(line for line in result.stdout.splitlines() if "] sum " in line)


def told(result):
    assert result.returncode == 0, result.stderr
    return [json.loads(line.split("] ", 1)[1]) for line in sorted(result.stdout.splitlines())]


def test_one_and_three_workers_on_hosts_that_share_no_files_all_reduce(cluster):
    a = cluster.host("gpu1")
    b = cluster.host("gpu2", networks={"enp6s0": cluster.lan}, docker0=True)
    cluster.write("train.py", ALL_REDUCE)
    cluster.spec(run="train.py", nodes=[a.entry, {"host": b.entry, "procs": 3}])
    result = cluster.ddplaunch("up")
    assert result.returncode == 0, result.stderr
    assert sums(result) == [
        "[gpu1 0] sum 10 node 0 eth0",
        *(f"[gpu2 {rank}] sum 10 node 1 enp6s0" for rank in (1, 2, 3)),
    ]
    assert re.fullmatch(
        r"✓ Run \S+ succeeded .*: 4 ranks on 2 nodes.", result.stderr.splitlines()[-1]
    )
    (log,) = cluster.project.glob(".ddplaunch/*/logs/attempt0/rank2.stdout.log")
    assert log.read_text() == "sum 10 node 1 enp6s0\n"
    assert "OMP_NUM_THREADS" in (log.parent / "torchrun-gpu2.stderr.log").read_text()
    assert "OMP_NUM_THREADS" not in result.stdout + result.stderr


def test_c10d_over_ipv6_keeps_the_order_of_the_spec(cluster):
    six = cluster.network(ipv6=True)
    for name in ("zebra", "ant"):
        cluster.host(name, networks={"eth0": six}, hostname="same")
    cluster.write("train.py", ALL_REDUCE)
    cluster.spec(
        run="train.py", nodes=[h.entry for h in cluster.hosts[::-1]], rendezvous={"backend": "c10d"}
    )
    result = cluster.ddplaunch("up")
    assert sums(result) == [
        "[ant 0] sum 3 node 0 eth0",
        "[zebra 1] sum 3 node 1 eth0",
    ], result.stderr


def test_a_script_sees_what_it_sees_under_torchrun(cluster):
    host = cluster.host("gpu1")
    folder = 'it\'s a "dir" $HOME'
    host.write(f"{folder}/src/tell.py", TELL)
    host.write(f"{folder}/lib/sitecustomize.py", "import sys; sys.customised = True")
    cluster.spec(run="src/tell.py", workdir=f"~/{folder}", env={"PYTHONPATH": "lib"})
    (ours,) = told(cluster.ddplaunch("up"))
    plain = f"cd it*; PYTHONPATH=lib {sys.prefix}/bin/python -m torch.distributed.run src/tell.py"
    theirs = json.loads(host.run(plain + " ; rm -r /tmp/torchelastic*").stdout)
    assert theirs["custom"]
    assert {**ours, "env": None} == {**theirs, "env": None}
    own = re.compile("TORCH.*|.*RANK|.*WORLD_SIZE|ROLE_NAME|MASTER_.*|PYTHON.*")
    assert set(filter(own.fullmatch, ours["env"])) == set(filter(own.fullmatch, theirs["env"]))
    assert ours["env"]["PYTHONPATH"] == "lib"


def test_arguments_variables_and_secrets_arrive_verbatim_through_a_noisy_login(cluster):
    host = cluster.host("gpu1")
    host.write("bin/tmux", "#!/bin/sh\nexit 1\n", 0o755)
    bashrc = (host.home / ".bashrc").read_text()
    host.write(
        ".bashrc",
        f"echo Welcome\n{bashrc}\nexport FROM_LOGIN=yes RANK=9 MASTER_ADDR=provider\n"
        "(sleep 1000 &)\n"
        '[ -n "$TMUX" ] || exec ~/bin/tmux\n'
        "enable_it() { export ACTIVE=$1; }\n",
    )
    host.write("package/__init__.py", "")
    host.write("package/tell.py", TELL)
    cluster.spec(
        run="python -m package.tell --m 3",
        activate="enable_it torch",
        env={
            "TEXT": "$$HOME `id` $FROM_LOGIN ${ACTIVE}",
            "LD_X": "/opt/lib:$LD_X",
            "GLOO_SOCKET_IFNAME": "eth0",
        },
        pass_env=["HF_TOKEN", "WANDB_*"],
    )
    words = ["$$x", "${oc.env:A}", "", "a b; echo 'c'", "--", "--nnodes=9", "é\n"]
    result = cluster.ddplaunch("up", "--", *words, env={"HF_TOKEN": "hf_s3cret", "WANDB_A": "$b"})
    (seen,) = told(result)
    assert seen["argv"][1:] == ["--m", "3", *words]
    assert seen["python"] == f"{sys.prefix}/bin/python"
    expected = {
        "TEXT": "$HOME `id` yes torch",
        "LD_X": "/opt/lib",
        "HF_TOKEN": "hf_s3cret",
        "WANDB_A": "$b",
    }
    expected |= {"RANK": "0", "MASTER_ADDR": "127.0.0.1", "GLOO_SOCKET_IFNAME": "eth0"}
    assert {name: seen["env"][name] for name in expected} == expected
    assert "TMUX" not in seen["env"]
    assert "Forwarding HF_TOKEN, WANDB_A." in result.stderr
    assert "Welcome" not in result.stdout + result.stderr


@pytest.mark.parametrize("run", ["app", "./start.sh"])
def test_folders_and_executables_run(cluster, run):
    host = cluster.host("gpu1")
    host.write("app/__main__.py", TELL)
    host.write("start.sh", '#!/bin/sh\npython app "$@"\n', 0o755)
    cluster.spec(run=[run, "--x"], local_rank_arg=True, procs=2)
    assert [seen["argv"] for seen in told(cluster.ddplaunch("up"))] == [
        ["app", f"--local_rank={rank}", "--x"] for rank in (0, 1)
    ]


def test_every_unreachable_node_is_named_and_nothing_starts(cluster):
    stage = Stage(cluster, 3)
    stage.hosts[1].firewall("tcp dport 22 reject with tcp reset")
    stage.hosts[2].write(".ssh/authorized_keys", "")
    result = cluster.ddplaunch("up")
    assert result.returncode == 3
    assert re.findall(r"✗ (\w+)", result.stderr) == ["gpu2", "gpu3"]
    assert not (stage.hosts[0].home / ".local").exists()
    assert not (cluster.project / ".ddplaunch").exists()


def test_a_node_without_python_is_told_so(cluster, tmp_path):
    (tmp_path / "nothing").touch()
    real = str(Path("/usr/bin/python3").resolve())
    cluster.host(
        "gpu1", venv=None, binds={real: tmp_path / "nothing"} if Path(real).exists() else {}
    )
    cluster.spec(run="train.py")
    result = cluster.ddplaunch("up")
    assert (result.returncode, "no Python 3.8 or later" in result.stderr) == (3, True), (
        result.stderr
    )


def test_the_login_shell_is_asked_for_a_python_when_there_is_no_other(cluster, tmp_path):
    (tmp_path / "nothing").touch()
    real = str(Path("/usr/bin/python3").resolve())
    cluster.host("gpu1", binds={real: tmp_path / "nothing"} if Path(real).exists() else {})
    cluster.spec()
    assert cluster.ddplaunch("exec", "--", "echo", "hi").stdout == "gpu1: hi\n"


def test_enter_puts_checks_logs_and_teardown_inside_a_container(cluster):
    stage = Stage(cluster, 1)
    (host,) = stage.hosts
    host.write("container.sh", CONTAINER)
    unshare = "unshare -Urmpf --mount-proc --kill-child"
    host.run(f"setsid {unshare} sh container.sh {sys.executable} >/dev/null 2>&1 & echo $! > pid")
    wait_until((host.home / "up").exists)
    pid = (host.home / "pid").read_text().strip()
    enter = f"nsenter --preserve-credentials -U -m -t {pid} --pid=/proc/{pid}/ns/pid_for_children"
    cluster.spec(run="puppet.py", workdir="/opt/work")
    assert cluster.ddplaunch("check").returncode == 3
    cluster.spec(run="puppet.py", workdir="/opt/work", enter=enter)
    container = host.processes()
    stage.detach()
    assert stage.is_working(0)
    (worker,) = pids(host, "worker")
    assert len(re.search(r"NSpid:(.*)", Path(f"/proc/{worker}/status").read_text())[1].split()) >= 3
    assert "[gpu1 0] line 1\n" in cluster.ddplaunch("logs").stdout
    assert "puppet.py" in cluster.ddplaunch("stacks").stdout
    assert cluster.ddplaunch("down").returncode == 0
    wait_until(lambda: host.processes() == container)
    host.run(f"kill -9 {pid}")


@pytest.mark.skipif(sys.platform != "linux", reason="nodes are Linux")
def test_the_demo_trains_on_two_local_nodes(tmp_path):
    shutil.copytree(
        CHECKOUT / "configs", tmp_path / "it's here", ignore=shutil.ignore_patterns(".*")
    )
    command = [sys.executable, "-m", "ddplaunch", "up", tmp_path / "it's here/local.yaml"]
    result = subprocess.run(
        [*command, "--set", f"python={sys.executable}"],
        capture_output=True,
        text=True,
        env={**os.environ, "HOME": str(tmp_path)},
    )
    assert result.returncode == 0, result.stderr
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", result.stdout)]
    assert losses[-1] < losses[0] / 5
    assert len(set(re.findall(r"weights (\S+)", result.stdout))) == 1


@pytest.mark.slow
def test_a_wheel_in_an_environment_without_torch_launches(cluster, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    subprocess.run([tmp_path / "venv/bin/pip", "install", "-q", CHECKOUT], check=True)
    assert subprocess.run([tmp_path / "venv/bin/python", "-c", "import torch"]).returncode
    stage = Stage(cluster, 2, "--gloo")
    stage.finish()
    result = cluster.launcher.run([tmp_path / "venv/bin/ddplaunch", "up"], env={"PYTHONPATH": ""})
    assert result.returncode == 0, result.stderr
