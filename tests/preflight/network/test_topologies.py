"""The probe on real hosts, whose own names lead to 127.0.1.1 and who know no other's."""

import pytest

from tests.preflight.network.surveying import counted_survey, found, survey

ONLY_SSH = "tcp dport != 22 drop"


def pair(cluster, **options):
    return cluster.host("a", **options), cluster.host("b", **options)


def ends(result):
    assert result.problems == ()
    return [(route.interface, route.address) for route in result.routes]


def test_interface_names_differ_and_docker0_comes_first(cluster):
    a = cluster.host("a", docker0=True, networks={"enp6s0": cluster.lan})
    b = cluster.host("b", docker0=True)
    result = survey(cluster, timeouts=False)
    assert ends(result) == [("enp6s0", a.address), ("eth0", b.address)]
    assert result.routes[0].env == {
        "NCCL_SOCKET_IFNAME": "enp6s0",
        "GLOO_SOCKET_IFNAME": "enp6s0",
        "NCCL_SOCKET_FAMILY": "AF_INET",
        "NCCL_IB_DISABLE": "1",
    }


def test_equal_hostnames_wrong_names_and_no_ip_command(cluster):
    hosts = pair(cluster, hostname="pod", etc_hosts="10.9.9.9 pod a b")
    cluster.write("bin/ip", "#!/bin/sh\ntouch ~/asked; exit 127\n", 0o755)
    result = survey(cluster, env={"PATH": "/home/ubuntu/bin:$PATH"}, rendezvous="c10d")
    assert ends(result) == [("eth0", host.address) for host in hosts]
    assert not hosts[0].path("asked").exists()


def test_ssh_on_one_network_and_ranks_on_another(cluster):
    hosts = pair(cluster, networks={"eth0": cluster.lan, "ens1": cluster.network()})
    for host in hosts:
        host.firewall(f"iifname eth0 {ONLY_SSH}")
    result = survey(cluster, timeouts=False)
    assert ends(result) == [("ens1", host.addresses["ens1"]) for host in hosts]


def test_a_dead_network_that_looks_best_costs_no_timeout(cluster):
    dead = cluster.network()
    hosts = pair(cluster, networks={"ib0": dead, "eth0": cluster.lan})
    hosts[1].cut(dead)
    result = survey(cluster, timeouts=False, nodes=[f"ubuntu@{h.addresses['eth0']}" for h in hosts])
    assert ends(result) == [("eth0", host.addresses["eth0"]) for host in hosts]


def test_a_network_that_leaves_one_node_out_is_passed_over(cluster):
    pair(cluster, networks={"eth0": cluster.lan, "ib0": cluster.network()})
    cluster.host("c")
    assert ends(survey(cluster)) == [("eth0", host.address) for host in cluster.hosts]


def test_nodes_behind_one_public_address(cluster):
    hosts = pair(cluster, behind=cluster.gateway())
    assert ends(survey(cluster)) == [("eth0", host.address) for host in hosts]


def test_no_private_network_says_so_and_ssh_finds_the_forwarded_ports(cluster):
    gateway = cluster.gateway(private=False)
    pair(cluster, behind=gateway)
    refused = survey(cluster)
    assert [problem.check for problem in refused.problems] == ["network", "network"]
    assert "`network: ssh`" in refused.problems[0].fix
    result = survey(cluster, network="ssh")
    assert ends(result) == [("lo", "127.0.0.1")] * 2
    a, b = (f"{gateway.address}:{port}" for port in (40001, 40002))
    assert result.tunnels == {(a, b): (gateway.address, 40002), (b, a): (gateway.address, 40001)}


def test_ssh_falls_back_to_a_nodes_own_address_where_its_name_is_unknown(cluster):
    a, b = pair(cluster, docker0=True)
    result = survey(cluster, network="ssh")
    assert result.tunnels == {("a", "b"): (b.address, 22), ("b", "a"): (a.address, 22)}


def test_ipv6_only(cluster):
    hosts = pair(cluster, networks={"eth0": cluster.network(ipv6=True)}, docker0=True)
    result = survey(cluster)
    assert ends(result) == [("eth0", host.address) for host in hosts]
    assert {route.env["NCCL_SOCKET_FAMILY"] for route in result.routes} == {"AF_INET6"}


def test_one_family_where_only_one_node_has_both(cluster):
    six = cluster.network(ipv6=True)
    a = cluster.host("a", networks={"eth0": cluster.lan, "eth1": six})
    b = cluster.host("b", networks={"eth0": six})
    assert ends(survey(cluster)) == [("eth1", a.addresses["eth1"]), ("eth0", b.address)]


def test_gloo_would_take_another_address_of_the_interface(cluster):
    a, _ = pair(cluster, networks={"eth0": cluster.network(ipv6=True)})
    a.run("ip address add 10.77.0.1/24 dev eth0", root=True)
    (problem,) = survey(cluster).problems
    assert (problem.check, problem.where, problem.warning) == ("address-family", "a", False)
    assert "gloo would take 10.77.0.1" in problem.what


def test_an_open_master_port_proves_nothing(cluster):
    a, _ = pair(cluster)
    a.firewall("tcp dport != { 22, 29500 } drop")
    result, round_trips = counted_survey(cluster)
    (problem,) = result.problems
    assert str(problem) == (
        f"b: Cannot reach a at {a.address} on a random port: no answer. The other direction works."
        " SSH works, and so does port 29500. Ranks connect to each other on random ports."
        " Allow all TCP between the nodes, or set `network: ssh`."
    )
    assert round_trips == 5  # Only one more try, with a listener on port 29500.


def test_nodes_that_cannot_even_reach_each_others_ssh_ports(cluster):
    for host in pair(cluster):
        host.firewall(
            f"ip saddr != {cluster.launcher.address} meta l4proto tcp reject with tcp reset"
        )
    direct = survey(cluster)
    assert found(direct) == [("network", "a"), ("network", "b")]
    assert "SSH ports are unreachable" in direct.problems[0].what
    assert "network: ssh" not in direct.problems[0].fix
    assert "Cannot reach the SSH port of b" in survey(cluster, network="ssh").problems[0].what
    guessed = survey(cluster, skip=["network"])
    assert ends(guessed) == [("eth0", host.address) for host in cluster.hosts]


def test_large_packets_lost(cluster):
    narrow = cluster.network(mtu=1500)
    hosts = pair(cluster, networks={"eth0": cluster.lan, "ib0": narrow})
    hosts[0].nft(
        "table inet narrow { chain input { type filter hook input priority 0;"
        " iifname ib0 meta length > 1200 drop; }; }"
    )
    assert found(survey(cluster, interface="ib0")) == [("mtu", "a")]
    nodes = [f"ubuntu@{host.address}" for host in hosts]
    result = survey(cluster, nodes=nodes)
    assert [route.interface for route in result.routes] == ["eth0", "eth0"]
    assert [(problem.check, problem.warning) for problem in result.problems] == [("mtu", True)]


def test_a_path_that_loses_packets_of_any_size_is_no_mtu_fault(cluster):
    a, b = pair(cluster)
    a.nft(  # The first large packets arrive, and the rest do not.
        "table inet lossy { chain input { type filter hook input priority 0;"
        f" ip saddr {b.address} meta length > 1200 quota over 16000 bytes drop; }}; }}"
    )
    assert found(survey(cluster)) == []


def test_a_stranger_who_answers_is_not_taken_for_the_node(cluster):
    a, b = pair(cluster)
    a.nft(
        "table ip nat { chain arriving { type nat hook prerouting priority -100;"
        f" ip saddr {b.address} tcp dport != 22 redirect to :22; }}; }}"
    )
    (problem,) = survey(cluster).problems
    assert "another machine answered" in problem.what


def test_named_interfaces_subnets_and_addresses(cluster):
    second = cluster.network()
    a, b = pair(cluster, networks={"eth0": cluster.lan, "eth1": second})
    nodes = [
        {"host": "a", "user": "ubuntu", "address": a.addresses["eth1"]},
        {"host": "b", "user": "ubuntu", "interface": str(second.subnet)},
    ]
    assert ends(survey(cluster, nodes=nodes)) == [("eth1", h.addresses["eth1"]) for h in (a, b)]
    nodes[0]["address"], nodes[1]["interface"] = "nowhere", "ib0"
    result = survey(cluster, nodes=nodes)
    assert found(result) == [("interface", "b"), ("network", "a"), ("network", "b")]
    assert "eth0, eth1" in result.problems[0].fix


@pytest.mark.parametrize(
    ("port", "words"),
    [(22, "is an SSH port"), (40002, "is an SSH port"), (80, "privileged"), (2222, "is taken")],
)
def test_a_rendezvous_port_that_cannot_be_had(cluster, port, words):
    pair(cluster, behind=cluster.gateway(), sshd_config="Port 22\nPort 2222")
    (problem,) = survey(cluster, rendezvous={"port": port}).problems
    assert problem.check == "port"
    assert words in problem.what


def test_a_rendezvous_port_that_is_blocked(cluster):
    a, _ = pair(cluster)
    a.firewall("tcp dport 29400 reject with tcp reset")
    assert found(survey(cluster, rendezvous={"port": 29400})) == [("port", "b")]
    assert found(survey(cluster, rendezvous={"port": 29401})) == []


def test_entries_for_one_machine_use_loopback_and_beside_another_do_not(cluster):
    a, b = pair(cluster)
    assert ends(survey(cluster, nodes=[a.entry] * 2)) == [("lo", "127.0.0.1")] * 2
    result = survey(cluster, nodes=[a.entry, a.entry, b.entry])
    assert ends(result) == [("eth0", host.address) for host in (a, a, b)]


def test_a_healthy_survey_takes_three_round_trips(cluster):
    pair(cluster)
    result, round_trips = counted_survey(cluster)
    assert (result.problems, round_trips) == ((), 3)


@pytest.mark.slow
def test_128_nodes(cluster):
    hosts = [cluster.host(f"gpu{n}", docker0=True) for n in range(128)]
    assert ends(survey(cluster)) == [("eth0", host.address) for host in hosts]
