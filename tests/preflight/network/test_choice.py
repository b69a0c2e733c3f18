import pytest

from ddplaunch.preflight.checks import paths
from ddplaunch.preflight.network import Network
from ddplaunch.remote.transport import Login
from tests.preflight.fixtures import address, host, probed


def hosts(*networks, count=2, **keys):
    """Each network is an interface, the start of its addresses, and optionally more."""
    return [
        host(
            f"n{n}",
            *(address(name, f"{start}{n}", *more) for name, start, *more in networks),
            **keys,
        )
        for n in range(1, count + 1)
    ]


def interfaces(tried):
    return [route.interface for route in tried.network.routes(tried.chosen)]


@pytest.mark.parametrize(
    ("worse", "better"),
    [
        (("eth0", "10.0.0.", 1000), ("ib0", "10.1.0.", 100_000)),
        (("eth0", "8.8.8.", 100_000), ("eth1", "10.1.0.", 1000)),
        (("wg0", "10.0.0.", 10_000, 24, True), ("eth1", "10.1.0.", 0)),
        (("docker0", "172.17.0.", 10_000), ("eth1", "10.1.0.", 0)),
        (("eth0", "fd00::", 1000, 64), ("eth1", "10.1.0.", 1000)),
        (("eth0", "10.1.0.", 1000), ("eth1", "fd00::", 100_000, 64)),
    ],
)
def test_the_better_network_wins_unless_it_fails(worse, better):
    nodes = hosts(worse, better)
    assert interfaces(probed(nodes)) == [better[0]] * 2
    broken = probed(nodes, lambda dial: "silent" if dial.host == f"{better[1]}2" else "ok")
    assert interfaces(broken) == [worse[0]] * 2


def test_a_network_is_as_fast_as_its_slowest_node():
    a = host("a", address("x", "10.0.0.1", 100_000), address("y", "10.1.0.1"))
    b = host("b", address("x", "10.0.0.2", 1000), address("y", "10.1.0.2"))
    assert interfaces(probed([a, b])) == ["y", "y"]


def test_routed_subnets():
    nodes = [host(f"n{n}", address("eth0", f"10.{n}.0.2", prefix=32)) for n in (1, 2)]
    assert [own["ip"] for own in probed(nodes).chosen] == ["10.1.0.2", "10.2.0.2"]


def test_link_local_is_used_only_when_named():
    networks = ("eth0", "10.0.0.", 1000), ("cable", "169.254.7.", 200_000)
    assert interfaces(probed(hosts(*networks))) == ["eth0"] * 2
    assert interfaces(probed(hosts(*networks, interface="cable"))) == ["cable"] * 2


@pytest.mark.parametrize("env", [{"NCCL_SOCKET_IFNAME": "^lo,ib"}, {"GLOO_SOCKET_IFNAME": "eth0"}])
def test_the_users_own_variable_steers_the_choice(env):
    nodes = hosts(("eth0", "10.0.0.", 1000), ("ib0", "10.1.0."), env=env)
    assert interfaces(probed(nodes)) == ["eth0"] * 2


def test_nccl_gets_an_exact_name_where_a_prefix_would_match_more():
    tried = probed(hosts(("eth1", "10.0.0."), ("eth10", "10.1.0.", 1000)))
    env = tried.network.routes(tried.chosen)[0].env
    assert (env["NCCL_SOCKET_IFNAME"], env["GLOO_SOCKET_IFNAME"]) == ("=eth1", "eth1")


@pytest.mark.parametrize("count", [2, 16, 17, 128, 1001])
def test_all_pairs_then_a_linear_number_that_covers_every_node_both_ways(count):
    network = Network(tuple(hosts(count=count)))
    assert (
        len(network.pairs) == count * (count - 1)
        if count <= 16
        else len(network.pairs) <= 5 * count
    )
    for pairs in (network.pairs, network.ssh_pairs):
        assert {pair[0] for pair in pairs} == {pair[1] for pair in pairs} == set(range(count))
    assert {(n, 0) for n in range(1, count)} <= set(network.pairs)


def test_a_blocked_cluster_is_one_message():
    blocked = probed(hosts(("eth0", "10.0.0."), count=40), lambda dial: "silent")
    problems = list(paths.blocked(blocked))
    assert len(problems) == 40
    assert len({(problem.what, problem.fix) for problem in problems}) == 1


def test_containers_that_all_have_one_address():
    nodes = [host(name, address("eth0", "172.17.0.2")) for name in "ab"]
    problem, _ = paths.blocked(probed(nodes, lambda dial: "refused"))
    assert "share no network" in problem.what


def test_tunnels_of_a_large_cluster_are_inferred_and_never_lead_back_to_the_caller():
    nodes = [
        host(f"n{n}", address("eth0", "172.17.0.2"), login=Login("gate", 2000 + n, "root", ""))
        for n in range(20)
    ]
    network = Network(tuple(nodes), tunnelled=True)
    outcomes = {way: "ok" for ways in network.ssh_dials() for way in ways}
    assert {way.host for way in outcomes} == {"gate"}
    assert network.tunnels(outcomes) == {
        (a, b): ("gate", 2000 + b) for a in range(20) for b in range(20) if a != b
    }
