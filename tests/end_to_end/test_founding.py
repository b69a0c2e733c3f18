"""Five clusters on which torchrun fails by hand, each launched from its example in configs/.

On today's torch the larger ones train with one rank a node, since each costs an `import torch`.
"""

import json
import shutil

import pytest

import ddplaunch
from tests.end_to_end.hardware import ON_CPU, give_gpus, give_infiniband
from tests.end_to_end.jobs import also_on, results, script, trained, venv
from tests.support.cluster import wait_until
from tests.support.cluster.files import CHECKOUT

PASSWORD = {"NODE_PASSWORD": "correct horse"}
CONDA = """
conda() {{ [ "$*" = "activate bart" ] && export PATH="{venv}/bin:$PATH"; }}
"""
WAIT_FOR_GO = "while not os.path.exists('go'): time.sleep(0.05)"


def example(cluster, name, *overrides):
    """The arguments that load an example. It is copied, since records are kept beside it."""
    shutil.copy(CHECKOUT / "configs" / name, cluster.project)
    return [name, *sets(*overrides)]


def sets(*overrides):
    return [word for override in overrides for word in ("--set", override)]


def refusal(done):
    assert done.returncode == 3, done.stdout + done.stderr
    return done.stderr


def rent(cluster, release=None, private=True):
    gateway = cluster.gateway(private=private)
    for number in range(4):
        host = cluster.host(
            f"container{number}",
            behind=gateway,
            password=PASSWORD["NODE_PASSWORD"],
            venv=venv(release),
            rlimits={"memlock": 65536},
        )
        give_gpus(host, [0] * 4)
        give_infiniband(host)
        guard = host.path(".bashrc").read_text().partition("export")[0]
        host.write(".bashrc", guard + CONDA.format(venv=venv(release)))
    cluster.write("bart/train.py", script("--local_rank", "--epochs"))
    logins = (host.entry.rpartition(":") for host in cluster.hosts)
    pasted = (f"nodes.{n}=ssh -p {port} {login}" for n, (login, _, port) in enumerate(logins))
    return [*example(cluster, "rented.yaml", *pasted), *ON_CPU]


@also_on("1.8.1")
def test_rented(cluster, release):
    spec = rent(cluster, release)
    checked = cluster.ddplaunch("check", *spec, "--json", *sets("infiniband=auto"), env=PASSWORD)
    refusal(checked)
    report = json.loads(checked.stdout)
    refused = [problem for problem in report["problems"] if not problem["warning"]]
    assert len(refused) == 4
    assert all("ibv_reg_mr" in p["what"] and "`infiniband: off`" in p["fix"] for p in refused)
    assert [node["procs"] for node in report["nodes"]] == [4] * 4

    procs = 4 if release else 1
    done = cluster.ddplaunch("up", *spec, *sets(f"gpus={procs}"), env=PASSWORD)
    for seen in trained(done, 4 * procs):
        assert (seen["local_rank"], seen["epochs"]) == (seen["rank"] % procs, 3)
        assert (seen["MASTER_ADDR"], seen["NCCL_IB_DISABLE"]) == (cluster.hosts[0].address, "1")


def test_rented_with_no_private_network(cluster):
    said = refusal(cluster.ddplaunch("up", *rent(cluster, private=False), env=PASSWORD))
    assert "on a random port" in said
    assert "`network: ssh`" in said


@also_on("1.8.1")
def test_port22(cluster, release):
    a, b = (cluster.host(name, venv=venv(release)) for name in "ab")
    cluster.write("project/trainer/__main__.py", script("--batch-size"))
    spec = example(cluster, "port22.yaml", f"nodes.0={a.address}", f"nodes.1={b.address}")
    said = refusal(cluster.ddplaunch("up", *spec, *sets("rendezvous.port=22")))
    assert "22, is an SSH port. `ssh_port` is where you log in" in said
    for seen in trained(cluster.ddplaunch("up", *spec), 2):
        assert seen["batch_size"] == 32
        assert seen["torch"].startswith(release or "2.")


def test_uneven(cluster):
    six = cluster.network(ipv6=True)
    networks = {"eno1": six, "enp6s0": cluster.lan}
    small = cluster.host("small", networks=networks, docker0=True)
    large = cluster.host("large", networks=networks, etc_hosts="fd00:2::2 large")
    assert large.addresses["eno1"] == "fd00:2::2"  # So one name is IPv4, and the other IPv6.
    give_gpus(small, [0])
    give_gpus(large, [0] * 4)
    cluster.write("project/train.py", script())
    hosts = (f"nodes.{n}.host={host.name}" for n, host in enumerate(cluster.hosts))
    found = trained(cluster.ddplaunch("up", *example(cluster, "uneven.yaml", *hosts), *ON_CPU), 5)
    assert [seen["LOCAL_RANK"] for seen in found] == list("00123")
    assert {(seen["MASTER_ADDR"], seen["GLOO_SOCKET_IFNAME"]) for seen in found} == {
        (small.addresses["enp6s0"], "enp6s0")
    }


@also_on("1.12.1")
def test_twice(cluster, release):
    networks = {"eth0": cluster.lan, "ib0": cluster.network()}
    for name in ("node7", "node8"):
        cluster.host(name, networks=networks, venv=venv(release))
    cluster.write("project/train.py", script(before=WAIT_FOR_GO))
    spec = example(cluster, "twice.yaml", "nodes=node[7-8]", "user=ubuntu")
    tasks = [cluster.start("up", *spec, env={"SLURM_PROCID": str(task)}) for task in range(4)]

    def going():
        return [task for task in tasks if task.poll() is None]

    wait_until(lambda: len(going()) <= 1, timeout=90)
    (winner,) = going()
    for host in cluster.hosts:
        wait_until(lambda host=host: any("train.py" in p.command for p in host.processes()), 90)
        assert sum("torch.distributed.run" in p.command for p in host.processes()) == 1
    cluster.write("project/go", "")
    stdout, stderr = winner.communicate(timeout=90)
    assert winner.returncode == 0, stdout + stderr
    assert [(r["total"], r["GLOO_SOCKET_IFNAME"]) for r in results(stdout)] == [(3, "ib0")] * 2
    verdict = stderr.splitlines()[-1]
    assert "succeeded" in verdict
    for loser in set(tasks) - {winner}:
        assert loser.returncode == 3
        assert "already running" in loser.stderr.read()


@also_on("1.8.1")
def test_hang(cluster, release):
    a, b = (cluster.host(name, venv=venv(release)) for name in "ab")
    for host in (a, b):
        give_gpus(host, [0] * 8)
    procs = 8 if release else 1
    last = 2 * procs - 1
    late = f"def load_data(): time.sleep(600)\nif rank == {last}: load_data()"
    cluster.write("project/train.py", script(before=late))
    spec = example(cluster, "hang.yaml", f"nodes.0={a.entry}", f"nodes.1={b.entry}")

    a.firewall("tcp dport != { 22, 29500 } drop")
    said = refusal(cluster.ddplaunch("up", *spec, *ON_CPU))
    assert f"b: Cannot reach a at {a.address} on a random port" in said
    assert "SSH works, and so does port 29500" in said

    a.firewall()
    spec += sets(f"gpus={procs}")
    assert cluster.ddplaunch("up", "-d", *spec, *ON_CPU).returncode == 0

    def settled():
        groups = json.loads(cluster.ddplaunch("stacks", *spec, "--json").stdout)
        places = {tuple(group["ranks"]): group["summary"] for group in groups}
        waiting = [
            rank for ranks, at in places.items() if "init_process_group" in at for rank in ranks
        ]
        return sorted(waiting) == list(range(last)) and "load_data" in places.get((last,), "")

    wait_until(settled, timeout=120, interval=1)
    assert cluster.ddplaunch("down", *spec).returncode == 0


@pytest.mark.parametrize("path", sorted(CHECKOUT.glob("configs/*.yaml")), ids=lambda p: p.name)
def test_every_example_loads_and_has_a_plan(path):
    spec = ddplaunch.load_spec(str(path))
    commands = ddplaunch.preview(spec).commands
    assert len(commands) == len(spec.machines)
    assert all(node["worker"][-1] == spec.run[-1] for node in commands)
