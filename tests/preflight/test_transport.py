"""What NCCL would do with each node's adapters and variables, and what the job is given."""

import pytest

from ddplaunch.preflight import checks, choice
from ddplaunch.preflight.checks import infiniband
from tests.preflight.fixtures import evidence, gpus, rdma, verdicts

OFF = {"NCCL_IB_DISABLE": "1"}
NO_VERBS = {**OFF, "NCCL_IBEXT_DISABLE": "1"}
SOCKETS = {**OFF, "NCCL_NET": "Socket"}
UP = rdma("ACTIVE")
PLUGIN = rdma("ACTIVE", libraries=["libibverbs", "libnccl-net"])
EFA = rdma("ACTIVE", link="EFA", libraries=["libnccl-net"])
ROCE = rdma("ACTIVE", link="Ethernet")
HIDDEN = rdma("ACTIVE", openable=False)
BOTH_FAIL, BOTH_WARN = ["a fails", "b fails"], ["a warns", "b warns"]


def beside_ethernet(*states):
    found = rdma(*states)
    return {**found, "ports": [*found["ports"], {**ROCE["ports"][0], "name": "mlx5_10:1"}]}


def given(cluster):
    """Each node's variables that are not about interfaces."""
    routes = choice.choose(cluster).routes
    return [{k: v for k, v in route.env.items() if "SOCKET" not in k} for route in routes]


def said(cluster):
    return "\n".join(map(str, checks.run(cluster)))


@pytest.mark.parametrize(
    ("a", "b", "expected", "variables"),
    [
        (UP, UP, [], {}),
        (EFA, EFA, [], {}),
        (ROCE, ROCE, [], {}),
        (rdma(memlock=65536), rdma(), [], OFF),
        (rdma("DOWN", memlock=65536), rdma("DOWN"), [], OFF),
        (rdma(*["DOWN"] * 8), rdma(*["DOWN"] * 8), BOTH_WARN, OFF),
        (UP, rdma("DOWN"), ["b fails"], NO_VERBS),
        (rdma("INIT"), rdma("INIT"), BOTH_FAIL, NO_VERBS),
        (UP, rdma("ACTIVE", memlock=65536), ["b fails"], {}),
        (UP, HIDDEN, ["b fails"], NO_VERBS),
        (HIDDEN, HIDDEN, BOTH_WARN, OFF),
        (UP, rdma(), ["b fails"], NO_VERBS),
        (UP, ROCE, ["b fails"], NO_VERBS),
        (rdma("ACTIVE", "ACTIVE"), rdma("ACTIVE", "DOWN"), ["b warns"], {}),
        (EFA, rdma("ACTIVE", link="EFA"), ["b warns"], {}),
        (ROCE, rdma(), ["b warns"], NO_VERBS),
        (ROCE, {**ROCE, "memlock": 64 << 20}, ["b warns"], NO_VERBS),
        (ROCE, {**ROCE, "libraries": []}, ["b warns"], NO_VERBS),
        (ROCE, rdma("DOWN", link="Ethernet"), ["b warns"], NO_VERBS),
        (rdma(*["ACTIVE"] * 8, link="Ethernet"), rdma(), ["b fails"], NO_VERBS),
        (*[beside_ethernet(*["DOWN"] * 8)] * 2, BOTH_FAIL, NO_VERBS),
        (*[beside_ethernet(*["INIT"] * 8)] * 2, BOTH_FAIL, NO_VERBS),
        (beside_ethernet("ACTIVE"), beside_ethernet("DOWN"), ["b fails"], NO_VERBS),
        (*[beside_ethernet("DOWN")] * 2, [], {}),
        (*[beside_ethernet("ACTIVE", "ACTIVE")] * 2, [], {"NCCL_IB_HCA": "=mlx5_0:1,mlx5_1:1"}),
    ],
)
def test_adapters(a, b, expected, variables):
    auto = evidence({"rdma": a}, {"rdma": b})
    assert verdicts(auto) == [f"{verdict} infiniband" for verdict in expected]
    assert all("`infiniband: off`" in p.fix for p in checks.run(auto) if not p.warning)
    assert given(auto) == [variables] * 2
    off = evidence({"rdma": a, "keys": {"infiniband": "off"}}, {"rdma": b})
    assert (verdicts(off), given(off)) == ([], [SOCKETS] * 2)
    assert verdicts(evidence(*({"rdma": own, "keys": {"gpus": 0}} for own in (a, b)))) == []


def test_infiniband_that_is_demanded_tunnelled_or_not_needed():
    assert verdicts(evidence({"keys": {"infiniband": "on"}})) == ["a fails infiniband"]
    tunnelled = evidence({"rdma": EFA}, {"rdma": rdma("DOWN")}, network="ssh")
    assert (verdicts(tunnelled), given(tunnelled)) == ([], [SOCKETS] * 2)
    alone = evidence({"rdma": rdma("ACTIVE", memlock=65536)})
    assert (verdicts(alone), given(alone)) == ([], [NO_VERBS])


@pytest.mark.parametrize(("adapters", "link"), [(EFA, "EFA"), (PLUGIN, "InfiniBand")])
def test_a_switch_that_the_plugin_ignores_changes_nothing(adapters, link):
    cluster = evidence(*[{"rdma": adapters, "keys": {"env": OFF}}] * 2)
    assert (verdicts(cluster), given(cluster)) == ([], [{}, {}])
    assert infiniband.choose(cluster).link == link


@pytest.mark.parametrize(
    ("name", "value", "variables"),
    [("NCCL_IB_DISABLE", "1", NO_VERBS), ("NCCL_NET", "socket", SOCKETS)],
)
def test_a_preset_that_wastes_the_fabric_is_named_and_holds_for_all(name, value, variables):
    cluster = evidence({"rdma": UP, "presets": {name: value}}, {"rdma": PLUGIN})
    assert (verdicts(cluster), given(cluster)) == (["a warns infiniband"], [variables] * 2)
    assert f"{name}={value} from /etc/nccl.conf turns InfiniBand off" in said(cluster)


def test_on_and_off_override_a_preset_with_a_line():
    on = evidence(*[{"rdma": UP, "presets": OFF, "keys": {"infiniband": "on"}}] * 2)
    assert "is replaced by 0: `infiniband` is on" in said(on)
    assert given(on) == [{"NCCL_IB_DISABLE": "0"}] * 2
    off = evidence(*[{"presets": {"NCCL_NET": "gIB"}, "keys": {"infiniband": "off"}}] * 2)
    assert "NCCL_NET=gIB from /etc/nccl.conf is replaced by Socket" in said(off)


def test_there_is_no_falling_back_from_a_named_transport():
    cluster = evidence({"rdma": ROCE, "presets": {"NCCL_NET": "IB"}}, {})
    assert verdicts(cluster) == ["b fails infiniband"]


@pytest.mark.parametrize(
    ("setting", "replaced", "link"),
    [
        ("mlx5", True, "InfiniBand"),
        ("mlx5_0,mlx5_1", True, "InfiniBand"),  # The second is also the start of mlx5_10.
        ("=mlx5_0,mlx5_1:1", False, "InfiniBand"),
        ("^=mlx5_10", False, "InfiniBand"),
        ("mlx5_10", False, "Ethernet"),
    ],
)
def test_a_preset_list_of_adapters_is_kept_unless_it_mixes_links(setting, replaced, link):
    node = {"rdma": beside_ethernet("ACTIVE", "ACTIVE"), "presets": {"NCCL_IB_HCA": setting}}
    cluster = evidence(node, node)
    assert infiniband.choose(cluster).link == link
    assert ("NCCL_IB_HCA" in given(cluster)[0]) == ("is replaced" in said(cluster)) == replaced


def test_the_specs_own_list_of_adapters_stays_and_gets_a_line():
    def listing(setting):
        node = {"rdma": beside_ethernet("ACTIVE"), "keys": {"env": {"NCCL_IB_HCA": setting}}}
        return said(evidence(node, node))

    assert "`env.NCCL_IB_HCA` is kept, but NCCL cannot mix" in listing("mlx5")
    assert "selects no working RDMA port" in listing("mlx4")


SLOW, FAST = ("eth0", "10.0.0.", 1000), ("eth1", "10.1.0.", 100_000)
PUBLIC = ("wan", "8.8.8.", 100_000)
TAILSCALE = ("tailscale0", "100.64.0.", 10_000, 32, True)
CARDS = [(f"ens{n}", f"10.{n}.0.", 100_000) for n in range(1, 5)]


def on(*networks, dead="none", **change):
    def outcome(dial):
        return "silent" if dial.host.startswith(dead) else "ok"

    return evidence(*[{"networks": networks, **change}] * 2, outcome=outcome)


@pytest.mark.parametrize(
    ("cluster", "interfaces", "words"),
    [
        (on(PUBLIC, TAILSCALE), "tailscale0", "not the faster wan (100 Gbit/s), because its"),
        (on(PUBLIC, SLOW), "eth0", "set `interface: wan`"),
        (on(PUBLIC, SLOW, keys={"interface": "eth0"}), "eth0", ""),
        (on(PUBLIC, SLOW, rdma=UP), "eth0", ""),
        (on(("ens3", "10.0.0.", 0), ("ztabc", "10.147.0.", 10_000)), "ens3", ""),
        (on(SLOW, FAST, dead="10.1."), "eth0", "not all nodes reach each other"),
        (on(SLOW, *CARDS), "=ens1,ens2,ens3,ens4", ""),
        (on(SLOW, *CARDS, dead="10.3."), "=ens1,ens2,ens4", ""),
        (on(*CARDS, gpus=gpus(0)), "ens1", ""),
        (on(SLOW, FAST, presets={"NCCL_SOCKET_IFNAME": "eth1"}), None, ""),
        (on(SLOW, FAST, presets={"NCCL_SOCKET_IFNAME": "^lo"}), None, ""),
        (on(SLOW, FAST, presets={"NCCL_SOCKET_IFNAME": "eth0"}), None, "of NCCL_SOCKET_IFNAME="),
        (on(SLOW, presets={"NCCL_SOCKET_IFNAME": "ib"}), "eth0", "is replaced by eth0"),
        (on(SLOW, presets={"NCCL_SOCKET_IFNAME": "lo,eth"}), "eth0", "is replaced by eth0"),
        (on(SLOW, presets={"GLOO_SOCKET_IFNAME": "^lo"}), "eth0", "is replaced by eth0"),
        (on(SLOW, FAST, dead="10.0.", presets={"NCCL_SOCKET_IFNAME": "eth"}), "eth1", "replaced"),
        (
            on(SLOW, FAST, presets={"NCCL_SOCKET_IFNAME": "eth0"}, keys={"interface": "eth1"}),
            "eth1",
            "the spec chooses",
        ),
    ],
)
def test_interfaces(cluster, interfaces, words):
    assert choice.choose(cluster).routes[0].env.get("NCCL_SOCKET_IFNAME") == interfaces
    assert verdicts(cluster) == (["a warns interface", "b warns interface"] if words else [])
    assert words in said(cluster)
