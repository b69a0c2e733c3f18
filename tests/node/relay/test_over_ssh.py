"""Jobs on hosts where nftables lets only SSH through a NAT gateway."""

import re
import signal
import sys
import time

import pytest

from tests.support.cluster import CHECKOUT, wait_until
from tests.support.rented import (
    TRAIN,
    authorized,
    find,
    kill,
    rent,
    spec,
    start_steady,
    status,
    wait_for_attempt,
    weights,
)

# As NCCL does: hundreds of listeners at once on every node, each told to a peer and then dialled.
LISTENERS = """
import socket, torch.distributed as dist
dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
servers = [socket.socket() for _ in range(400)]
for server in servers:
    server.bind(("127.0.0.1", 0))
    server.listen()
ports = [None] * world
dist.all_gather_object(ports, [server.getsockname()[1] for server in servers])
assert len({port for some in ports for port in some}) == 400 * world
callers = [socket.create_connection(("127.0.0.1", port)) for port in ports[rank - 1]]
for caller in callers:
    caller.sendall(str(caller.getpeername()[1]).encode())
for server in servers:
    assert int(server.accept()[0].recv(9)) == server.getsockname()[1]
dist.barrier()
dist.destroy_process_group()
"""

SERVICE = """
import socket
server = socket.create_server(("127.0.0.1", 0))
print(server.getsockname()[1], flush=True)
print(server.accept()[0].recv(99).decode())
"""
CALL = "import socket; s = socket.create_connection(('127.0.0.1', %s), 5); s.send(b'%s'); s.recv(1)"


@pytest.mark.parametrize(("nodes", "procs"), [(2, 1), pytest.param(4, 2, marks=pytest.mark.slow)])
def test_training_gives_the_weights_of_a_direct_network(cluster, nodes, procs):
    hosts = rent(cluster, nodes, shared_home=True, sshd_config="DisableForwarding yes")
    direct = [cluster.host(f"direct{n}") for n in range(nodes)]
    hosts[0].write(".ssh/authorized_keys", authorized(hosts)[0].rstrip(), 0o600)
    hosts[0].write(".bashrc", "echo Welcome\n" + hosts[0].path(".bashrc").read_text())
    before = authorized(hosts)
    cluster.write("train.py", TRAIN)

    spec(cluster, "train.py", procs=procs, nodes=[host.entry for host in hosts])
    relayed = cluster.ddplaunch("up", timeout=300)
    assert len(weights(relayed)) == nodes * procs
    assert re.search(r"through SSH.* [\d,.]+ MB/s", relayed.stderr)
    assert authorized(hosts) == before
    written = [*cluster.project.rglob("*"), *hosts[0].home.rglob("*")]
    assert not [path for path in written if path.is_file() and b"PRIVATE KEY" in path.read_bytes()]

    spec(cluster, "train.py", procs=procs, nodes=[host.entry for host in direct], network="direct")
    assert weights(cluster.ddplaunch("up", timeout=300)) == weights(relayed)


def test_hundreds_of_listeners_never_collide(cluster):
    rent(cluster, 2)
    cluster.write("listeners.py", LISTENERS)
    spec(cluster, "listeners.py", rendezvous={"backend": "c10d", "port": 29500})
    result = cluster.ddplaunch("up")
    assert result.returncode == 0, result.stdout + result.stderr


def test_a_short_cut_is_survived_and_a_dead_tunnel_restarts_the_attempt(cluster):
    a, b = hosts = rent(cluster, 2)
    before = authorized(hosts)
    start_steady(cluster, restarts=1)
    b.cut()
    time.sleep(2)
    b.mend()
    assert (status(cluster)["state"], status(cluster)["attempt"]) == ("running", 0)
    kill(b, "ssh")
    wait_for_attempt(hosts, 1)
    a.write("finish", "")
    result = cluster.ddplaunch("logs", "-f")
    assert result.returncode == 0, result.stderr
    assert re.search(r"SSH tunnel from \S+40002 to \S+40001 broke: ssh was ended", result.stderr)
    assert authorized(hosts) == before


def test_the_tunnels_serve_the_job_alone_and_a_crash_leaves_no_key(cluster):
    a, b = hosts = rent(cluster, 2)
    before = authorized(hosts)
    start_steady(cluster)

    listening = b.run("ss -Hltn").stdout.split()[3::5]
    assert {address for address in listening if "127.0.0.1:" not in address} <= {
        "0.0.0.0:22",
        "[::]:22",
    }
    b.write("service.py", SERVICE)
    b.run(f"{sys.executable} service.py > heard 2>&1 &")
    port = wait_until(lambda: b.path("heard").read_text().strip())
    a.write("call.py", CALL % (port, "remote"))
    b.write("call.py", CALL % (port, "local"))
    assert "TimeoutError" not in a.run(f"{sys.executable} call.py", check=False).stderr
    b.run(f"{sys.executable} call.py")
    wait_until(lambda: b.path("heard").read_text() == f"{port}\nlocal\n")

    # The run's line, given a key that we hold, runs no command of ours.
    line = authorized([b])[0].splitlines()[-1].decode()
    b.run("ssh-keygen -qt ed25519 -N '' -f spare")
    spare = " ".join(b.path("spare.pub").read_text().split()[:2])
    copy = re.sub(r"ssh-ed25519 \S+ \S+$", spare, line).encode() + b"\n"
    b.write(".ssh/authorized_keys", copy + authorized([b])[0], 0o600)
    login = b.run("ssh -ni spare -o StrictHostKeyChecking=no localhost touch ran", check=False)
    assert "ddplaunch relay" in login.stdout
    assert not b.path("ran").exists()
    b.write(".ssh/authorized_keys", authorized([b])[0].removeprefix(copy), 0o600)

    (cluster.project / "other.yaml").write_text((cluster.project / "cluster.yaml").read_text())
    second = cluster.ddplaunch("up", "other.yaml")
    assert second.returncode == 3
    assert "only one run can" in second.stderr
    assert status(cluster)["state"] == "running"

    for host in hosts:
        kill(host, "ddplaunch-relay", "ddplaunch-guard", "ddplaunch-super")
    assert all(b"ddplaunch:" in text for text in authorized(hosts))
    cluster.ddplaunch("status")
    assert authorized(hosts) == before


@pytest.mark.parametrize(
    ("options", "keys", "reason"),
    [
        ({"binds": {"/usr/bin/ssh": "/dev/null"}}, {}, "needs the `ssh` command"),
        ({"rlimits": {"nofile": 4096}}, {}, "the hard limit is 4096"),
        ({}, {"enter": "env"}, "cannot reach into the container"),
        ({"password": "sesame"}, {"password_env": "PASSWORD"}, "with the run's own key"),
    ],
)
def test_what_cannot_work_is_refused_before_the_launch(cluster, options, keys, reason):
    hosts = rent(cluster, 2, **options)
    before = authorized(hosts)
    cluster.write("train.py", TRAIN)
    spec(cluster, "train.py", **keys)
    result = cluster.ddplaunch("up", env={"PASSWORD": "sesame"})
    assert result.returncode == 3
    assert reason in " ".join(result.stderr.split())
    wait_until(lambda: authorized(hosts) == before)


def test_local_among_ssh_nodes_is_refused(cluster):
    (host,) = rent(cluster, 1)
    spec(cluster, "-m json.tool", nodes=["local", host.entry], env={})
    result = cluster.ddplaunch("check")
    assert result.returncode == 3
    assert "`local` has no login" in result.stderr


def test_one_machine_needs_no_tunnel_and_cannot_be_two_of_several_nodes(cluster):
    a, b = cluster.host("a"), cluster.host("b")
    twins = [a.entry, f"{a.user}@{a.address}"]
    spec(cluster, "-m this", nodes=[*twins, b.entry])
    assert "Merge the two entries" in cluster.ddplaunch("check").stderr
    spec(cluster, "-m this", nodes=twins)
    result = cluster.ddplaunch("up")
    assert result.returncode == 0, result.stderr
    assert "through SSH" not in result.stderr


def test_a_node_with_another_host_key_is_not_trusted(cluster):
    """The launcher reaches the real node. Between the nodes, its address leads to a third."""
    a, b, third = (cluster.host(name) for name in ("a", "b", "third"))
    a.nft(
        "table ip detour { chain out { type nat hook output priority -100;"
        f" ip daddr {b.address} tcp dport 22 dnat to {third.address}; }}; }}"
    )
    spec(cluster, "-m json.tool", nodes=[a.entry, b.entry])
    result = cluster.ddplaunch("up")
    assert result.returncode == 3
    assert "Host key verification failed" in " ".join(result.stderr.split())


@pytest.mark.slow
def test_a_spare_replaces_a_lost_node(cluster):
    a, b, spare = rent(cluster, 3)
    limits = {"restarts": 1, "node_timeout": "5s", "stop_grace": "1s"}
    start_steady(cluster, nodes=[a.entry, b.entry], spares=[spare.entry], **limits)
    b.power_off()
    wait_for_attempt([a, spare], 1)
    wait_until(lambda: len(find(a, "ssh")) == 1, timeout=30)  # The dead tunnel has timed out.
    a.write("finish", "")
    wait_until(lambda: not a.processes(), timeout=30)
    assert status(cluster)["state"] == "succeeded"


@pytest.mark.slow
def test_a_killed_relay_ends_the_run_with_the_cause(cluster):
    _, b = hosts = rent(cluster, 2)
    before = authorized(hosts)
    start_steady(cluster, node_timeout="5s", stop_grace="1s")
    kill(b, "ddplaunch-relay")
    result = cluster.ddplaunch("logs", "-f")
    assert result.returncode == 1
    assert "40002 has ended" in " ".join(result.stderr.split())
    assert authorized(hosts) == before


@pytest.mark.slow
def test_running_out_of_ports_fails_the_attempt(cluster):
    for host in rent(cluster, 2):
        host.run("echo 40000 40399 > /proc/sys/net/ipv4/ip_local_port_range", root=True)
    greedy = "import socket, time\ns = [socket.create_server(('', 0)) for _ in range(80)]\n"
    cluster.write("greedy.py", greedy + "time.sleep(60)")
    spec(cluster, "greedy.py")
    result = cluster.ddplaunch("up")
    assert result.returncode == 1
    assert "used up its share of ports" in result.stderr


@pytest.mark.slow
@pytest.mark.parametrize("release", ["1.8.1", "1.12.1"])
def test_old_torch(cluster, release):
    venv = CHECKOUT / f".venv-torch-{release}"
    if not venv.exists():
        pytest.skip(f"{venv.name} is not installed")
    rent(cluster, 2, venv=venv)
    cluster.write("train.py", TRAIN)
    spec(cluster, "train.py", procs=2)
    found = weights(cluster.ddplaunch("up"))
    assert (len(found), len(set(found))) == (4, 1)


@pytest.mark.slow
def test_a_lasting_cut_that_the_head_cannot_see_fails_the_attempt(cluster):
    hosts = rent(cluster, 3)
    start_steady(cluster, node_timeout="5s", stop_grace="1s")
    for host, port in ((hosts[1], 40003), (hosts[2], 40002)):
        chain = f"type filter hook output priority 0; tcp dport {port} drop;"
        host.nft(f"table ip cut {{ chain out {{ {chain} }}; }}")
    result = cluster.ddplaunch("logs", "-f", timeout=60)
    assert result.returncode == 1
    assert re.search(r"SSH tunnel from .* broke: Timeout", " ".join(result.stderr.split()))


BUSY = """
import time, torch, torch.distributed as dist
dist.init_process_group("gloo")
dist.all_reduce(torch.ones(1 << 20))
print("trained")
dist.destroy_process_group()
"""


def throttle(hosts, rate):
    for host in hosts:
        host.run(f"tc qdisc add dev eth0 root tbf rate {rate} burst 32k latency 100ms", root=True)


def test_a_job_that_fills_a_slow_tunnel_does_not_starve_the_pings(cluster):
    throttle(rent(cluster, 2), "2mbit")
    cluster.write("busy.py", BUSY)
    spec(cluster, "busy.py", node_timeout="5s")
    result = cluster.ddplaunch("up")
    assert (result.returncode, result.stdout.count("trained")) == (0, 2), result.stderr


def test_ctrl_c_while_the_tunnels_open_leaves_nothing(cluster):
    hosts = rent(cluster, 2)
    before = authorized(hosts)
    for host in hosts:  # The run's key, alone, takes for ever to log in.
        bashrc = host.path(".bashrc").read_text()
        host.write(".bashrc", f'[ -z "$SSH_ORIGINAL_COMMAND" ] || cat >/dev/null\n{bashrc}')
    spec(cluster, "-m this")
    up = cluster.start("up")
    wait_until(lambda: all(find(host, "ssh") for host in hosts), timeout=60)
    up.send_signal(signal.SIGINT)
    assert up.wait(60) == 130
    wait_until(lambda: not cluster.processes() and authorized(hosts) == before, timeout=5)
