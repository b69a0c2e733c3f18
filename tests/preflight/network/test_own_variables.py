"""The user's own NCCL and gloo variables, however they reach the node."""

import json

import pytest

from tests.preflight.network.surveying import found, survey

GLOO = "GLOO_SOCKET_IFNAME"
ALL_REDUCE = """
import os, torch, torch.distributed as dist
dist.init_process_group("gloo")
total = torch.ones(1)
dist.all_reduce(total)
names = "MASTER_ADDR", "GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME", "NCCL_IB_DISABLE"
print(int(total), *map(os.getenv, names))
dist.destroy_process_group()
"""


@pytest.fixture
def head(cluster):
    networks = {"eth0": cluster.lan, "best": cluster.network(), "mine": cluster.network()}
    first, _ = (cluster.host(name, networks=networks) for name in "ab")
    return first


def test_passed_variables_steer_the_route_and_reach_the_job(cluster, head):
    cluster.write("job.py", ALL_REDUCE)
    cluster.spec(run="job.py", pass_env=["GLOO_*", "NCCL_*"])
    done = cluster.ddplaunch("up", "--json", env={GLOO: "mine", "NCCL_IB_DISABLE": "0"})
    assert done.returncode == 0, done.stderr
    lines = [json.loads(line).get("line") for line in done.stdout.splitlines()]
    assert lines.count(f"2 {head.addresses['mine']} mine mine 0") == 2


def test_a_passed_name_that_is_wrong_is_refused_and_not_shown(cluster, head):
    cluster.spec(pass_env=[GLOO])
    done = cluster.ddplaunch("check", "--json", env={GLOO: "wlan77"})
    assert (done.returncode, "wlan77" in done.stdout + done.stderr) == (3, False)
    assert f"{GLOO} from `pass_env`" in done.stderr


def test_a_name_that_only_the_node_knows_steers_the_route(cluster, head):
    result = survey(cluster, activate="export NIC=mine", env={GLOO: "$NIC"})
    assert (found(result), [route.interface for route in result.routes]) == ([], ["mine"] * 2)


def test_a_name_that_leads_past_the_tunnels_is_refused(cluster, head):
    result = survey(cluster, network="ssh", env={GLOO: "eth0"})
    assert found(result) == [("interface", "a"), ("interface", "b")]


def test_a_nodes_own_name_is_kept_if_it_works_and_replaced_with_a_line_if_not(cluster, head):
    cluster.write(".nccl.conf", "NCCL_SOCKET_IFNAME=mine\n")
    kept = survey(cluster, activate=f"export {GLOO}=mine")
    assert (found(kept), [route.interface for route in kept.routes]) == ([], ["mine"] * 2)
    assert not kept.routes[0].env.keys() & {GLOO, "NCCL_SOCKET_IFNAME"}
    head.firewall("iifname mine meta l4proto tcp reject with tcp reset")
    replaced = survey(cluster)
    assert all(route.env["NCCL_SOCKET_IFNAME"] != "mine" for route in replaced.routes)
    assert "NCCL_SOCKET_IFNAME=mine from ~/.nccl.conf is replaced" in replaced.problems[0].what
