"""One made-up cluster of each real kind. Each test names its source, and what it only assumes."""

from ddplaunch.preflight import choice
from tests.preflight.fixtures import evidence, gpus, verdicts


def eight(name, **changes):
    found = gpus(8, **changes)
    return {**found, "devices": [{**gpu, "name": name} for gpu in found["devices"]]}


def adapters(*groups, plugin=False):
    """Each group is a link, its speed in Gbit/s, and the names of its adapters."""
    ports = [
        {
            "name": f"{name}:1",
            "state": "ACTIVE",
            "link": link,
            "speed": 1000 * speed,
            "openable": True,
        }
        for link, speed, names in groups
        for name in names
    ]
    return {"ports": ports, "memlock": None, "libraries": ["libibverbs"] + ["libnccl-net"] * plugin}


def launched(*nodes, **keywords):
    """The first node's variables and the summary, of a pair that must have no finding."""
    cluster = evidence(nodes[0], nodes[-1], **keywords)
    assert verdicts(cluster) == []
    chosen = choice.choose(cluster)
    env = chosen.routes[0].env
    assert env.pop("NCCL_SOCKET_FAMILY") == "AF_INET"
    return env, chosen.summary


def both(interface):
    return {"NCCL_SOCKET_IFNAME": interface, "GLOO_SOCKET_IFNAME": interface}


def test_aws_with_efa():
    """doc/efa-env-var.md of aws/aws-ofi-nccl: with a recent plug-in, nothing is to be set.

    The names and speeds are assumed.
    """
    node = {
        "gpus": eight("A100"),
        "networks": [("ens32", "172.31.0.", 0)],
        "rdma": adapters(("EFA", 100, [f"rdmap{n}s27" for n in range(4)]), plugin=True),
    }
    summary = "Using 16 × A100; ens32 at an unknown speed; EFA at 400 Gbit/s a node."
    assert launched(node) == (both("ens32"), summary)
    assert launched({**node, "keys": {"env": {"NCCL_IB_DISABLE": "1"}}}) == (both("ens32"), summary)


def test_azure_nd():
    """customizations/ndv4.sh of Azure/azhpc-images: its /etc/nccl.conf picks no adapter.

    The adapters' names, and the Ethernet one of accelerated networking, are assumed.
    """
    fabric = [f"mlx5_ib{n}" for n in range(8)]
    env, summary = launched(
        {
            "gpus": eight("A100"),
            "networks": [("eth0", "10.0.0.", 40_000)],
            "rdma": adapters(("Ethernet", 40, ["mlx5_an0"]), ("InfiniBand", 200, fabric)),
        }
    )
    assert env == {**both("eth0"), "NCCL_IB_HCA": "=" + ",".join(f"{n}:1" for n in fabric)}
    assert summary == "Using 16 × A100; eth0 at 40 Gbit/s; InfiniBand at 1600 Gbit/s a node."


def test_google_with_its_plugin():
    """Public launch scripts for the FasTrak plug-in keep NCCL_SOCKET_IFNAME on eth0, and give
    eth1 to eth8 to the plug-in. No page of Google's own that says so was opened.
    """
    cards = [(f"eth{n}", f"10.{n}.0.", 200_000) for n in range(1, 9)]
    env, summary = launched(
        {
            "gpus": eight("H100"),
            "networks": [("eth0", "10.0.0.", 100_000), *cards],
            "rdma": adapters(plugin=True),
            "presets": {"NCCL_SOCKET_IFNAME": "eth0"},
        }
    )
    assert env == {"GLOO_SOCKET_IFNAME": "eth0", "NCCL_IB_DISABLE": "1"}
    assert summary == "Using 16 × H100; eth0 at 100 Gbit/s; NCCL's plug-in, or else TCP."


def test_a_roce_cloud():
    """blogs.oracle.com/cloud-infrastructure/post/gpu-oci-ai-and-hpc-jobs: 16 RoCE ports of 100G.

    No page with Oracle's variables was found, so the preset list of adapters is assumed.
    """
    fabric = [f"mlx5_{n}" for n in range(1, 17)]
    env, summary = launched(
        {
            "gpus": eight("A100"),
            "rdma": adapters(("Ethernet", 50, ["mlx5_0"]), ("Ethernet", 100, fabric)),
            "presets": {"NCCL_IB_HCA": "^=mlx5_0"},
        }
    )
    assert (env, summary.endswith("RoCE at 1600 Gbit/s a node.")) == (both("eth0"), True)


def test_dgx():
    """The DGX H100 user guide, "Network Modules", names the eight compute adapters. The DGX
    BasePOD deployment guide, "Networking", bonds two more ports as Ethernet.

    Those two names are assumed.
    """
    fabric = [f"mlx5_{n}" for n in (0, 3, 4, 5, 6, 9, 10, 11)]
    env, summary = launched(
        {
            "gpus": eight("H100"),
            "networks": [("bond0", "10.0.0.", 400_000)],
            "rdma": adapters(("InfiniBand", 400, fabric), ("Ethernet", 200, ["mlx5_2", "mlx5_8"])),
        }
    )
    assert env == {**both("bond0"), "NCCL_IB_HCA": "=" + ",".join(f"{n}:1" for n in fabric)}
    assert summary.endswith("InfiniBand at 3200 Gbit/s a node.")


def test_runpod():
    """docs.runpod.io/instant-clusters/configuration: ens1 to ens8 join the nodes, ens1 starts the
    job, and eth0 must not be used. The speeds and the adapters are assumed.
    """
    cards = [(f"ens{n}", f"10.{64 + n}.0.", 400_000) for n in range(1, 9)]
    node = {"gpus": eight("H100"), "networks": [("eth0", "172.18.0."), *cards]}
    roce = adapters(("Ethernet", 400, [f"mlx5_{n}" for n in range(8)]))
    assert launched({**node, "rdma": roce})[0] == both("ens1")
    assert launched(node)[0]["NCCL_SOCKET_IFNAME"] == "=" + ",".join(card[0] for card in cards)


def test_vast():
    """docs.vast.ai/multi-node-training-using-torch-nccl: each container is on its own bridge
    behind NAT, and an overlay network joins them. The interfaces' names are assumed.
    """
    node = {"networks": [("eth0", "172.17.0."), ("eth1", "10.0.0.")]}
    env, summary = launched(node, outcome=lambda d: "ok" if d.host[:3] == "10." else "no route")
    assert env == {**both("eth1"), "NCCL_IB_DISABLE": "1"}
    assert summary == "Using 4 × NVIDIA A100; eth1 at 10 Gbit/s; TCP."


def test_two_desktops_over_tailscale():
    """No document of Tailscale's on NCCL was found. Its interface is taken to be a tun device."""
    node = {"networks": [("enp6s0", "192.168.1.", 1000), ("tailscale0", "100.64.0.", 0, 32, True)]}
    env, summary = launched(node, outcome=lambda d: "ok" if d.host[:4] == "100." else "silent")
    assert env == {**both("tailscale0"), "NCCL_IB_DISABLE": "1"}
    assert summary.endswith("tailscale0 at an unknown speed; TCP.")
    assert launched(node)[0]["NCCL_SOCKET_IFNAME"] == "enp6s0"  # Both are at home.


def test_amd_mi300():
    """ROCm's "GPU isolation techniques" and "HIP environment variables": HIP_VISIBLE_DEVICES
    chooses GPUs. The RoCE adapters are assumed.
    """
    node = {
        "gpus": eight("AMD Instinct MI300X", amd=True, driver=None),
        "torch": "2.5.1+rocm6.2",
        "cuda": None,
        "nccl": None,
        "rdma": adapters(("Ethernet", 400, [f"bnxt_re{n}" for n in range(8)])),
    }
    summary = "Using 16 × AMD Instinct MI300X; eth0 at 10 Gbit/s; RoCE at 3200 Gbit/s a node."
    assert launched(node) == (both("eth0"), summary)
    everything, two = (
        one.share for one in evidence(node, {**node, "keys": {"gpus": (2, 5)}}).nodes
    )
    assert (everything.procs, everything.env) == (8, {})
    assert two.env == {"HIP_VISIBLE_DEVICES": "2,5", "CUDA_VISIBLE_DEVICES": "2,5"}
