"""NVIDIA's own library, which picks an interface and listens on it without a GPU."""

import json
import sysconfig
from pathlib import Path

import pytest

from tests.end_to_end.hardware import ON_CPU, give_gpus

pytestmark = pytest.mark.slow
LIBRARY = Path(sysconfig.get_path("purelib"), "nvidia/nccl/lib/libnccl.so.2")
# An id holds 8 random bytes, and then the listener's socket address. Each rank calls the other's.
JOB = f"""
import ctypes, json, os, socket, torch.distributed as dist
unique = ctypes.create_string_buffer(128)
assert ctypes.CDLL("{LIBRARY}").ncclGetUniqueId(unique) == 0
family, port = int.from_bytes(unique[8:10], "little"), int.from_bytes(unique[10:12], "big")
ip = socket.inet_ntop(family, unique[12:16] if family == socket.AF_INET else unique[16:32])
dist.init_process_group("gloo")
ends = [None, None]
dist.all_gather_object(ends, (ip, port, unique[:8]))
*end, magic = ends[1 - dist.get_rank()]
caller = socket.create_connection(tuple(end), 30)
caller.sendall(bytes(byte ^ 1 for byte in magic))
assert caller.recv(1) == b""  # NCCL has read the wrong greeting, and hung up.
print("nccl", dist.get_rank(), ip, flush=True)
dist.barrier()
os._exit(0)
"""


@pytest.fixture(autouse=True)
def library():
    assert LIBRARY.exists(), "Run `scripts/install nccl`."


def listens_at(cluster, *options, **keys):
    cluster.write("job.py", JOB)
    cluster.spec(run="job.py", **keys)
    done = cluster.ddplaunch("up", "--json", *options)
    assert done.returncode == 0, done.stdout + done.stderr
    lines = (json.loads(line).get("line") or "" for line in done.stdout.splitlines())
    return [line.split()[2] for line in sorted(lines) if line.startswith("nccl ")]


def pair(cluster, **options):
    return [cluster.host(name, **options) for name in "ab"]


def test_names_that_differ_behind_docker0(cluster):
    a = cluster.host("a", docker0=True, networks={"enp6s0": cluster.lan})
    b = cluster.host("b", docker0=True)
    assert listens_at(cluster) == [a.address, b.address]


def test_ipv6_only(cluster):
    hosts = pair(cluster, networks={"eth0": cluster.network(ipv6=True)}, docker0=True)
    assert listens_at(cluster) == [host.address for host in hosts]


def test_one_public_address(cluster):
    hosts = pair(cluster, behind=cluster.gateway())
    assert listens_at(cluster) == [host.address for host in hosts]


@pytest.mark.parametrize("dead", ["ib0", "eth10"])
def test_a_dead_interface_that_nccl_would_prefer_or_match(cluster, dead):
    network = cluster.network()
    hosts = pair(cluster, networks={dead: network, "eth1": cluster.lan})
    hosts[1].cut(network)
    nodes = [f"ubuntu@{host.addresses['eth1']}" for host in hosts]
    assert listens_at(cluster, nodes=nodes) == [host.addresses["eth1"] for host in hosts]


@pytest.mark.parametrize(("preset", "taken"), [("ens1", "ens1"), ("docker", "eth0")])
def test_a_name_in_nccl_conf(cluster, preset, taken):
    hosts = pair(cluster, networks={"eth0": cluster.lan, "ens1": cluster.network()}, docker0=True)
    cluster.write(".nccl.conf", f"NCCL_SOCKET_IFNAME={preset}\n")
    assert listens_at(cluster) == [host.addresses[taken] for host in hosts]


def test_equal_cards_beside_one_that_carries_only_ssh(cluster):
    networks = {"eth0": cluster.lan, "ens1": cluster.network(), "ens2": cluster.network()}
    hosts = pair(cluster, networks=networks)
    for host in hosts:
        give_gpus(host, [0])
        host.firewall("iifname eth0 tcp dport != 22 drop")
    assert listens_at(cluster, *ON_CPU) == [host.addresses["ens1"] for host in hosts]
    assert "; ens1,ens2 at 10 Gbit/s; TCP." in cluster.ddplaunch("check", *ON_CPU).stdout


def test_through_ssh(cluster):
    pair(cluster, behind=cluster.gateway(private=False))
    assert listens_at(cluster, network="ssh") == ["127.0.0.1"] * 2
