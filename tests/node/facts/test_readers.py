"""The node's readers, on made-up trees and a made-up nvidia-smi in the documented formats."""

import pytest

from ddplaunch.node.facts import gpus, logind, nccl, rdma, storage
from ddplaunch.node.rpc.session import Refusal
from tests.preflight.fixtures import gpus as made_up


def tree(root, files):
    for path, text in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(text + "\n")
    return str(root)


def nvidia_smi(folder, script):
    tree(folder, {"nvidia-smi": f"#!/bin/sh\n{script}"})
    (folder / "nvidia-smi").chmod(0o755)
    return {"PATH": f"{folder}:/usr/bin:/bin"}


def test_loads(tmp_path):
    variables = nvidia_smi(
        tmp_path,
        """case $1 in
        --query-gpu=*) echo 'GPU-0, 30211, 81559, Exclusive_Process'
            echo 'GPU-1, [N/A], [N/A], Default';;
        *) echo 'GPU-0, 4242, /opt/a,b/python';;
        esac""",
    )
    busy = {"used": 30211, "total": 81559, "exclusive": True, "processes": ["python (pid 4242)"]}
    unknown = {"used": None, "total": None, "exclusive": False, "processes": []}
    assert gpus.loads(variables) == [{"uuid": "GPU-0", **busy}, {"uuid": "GPU-1", **unknown}]


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("echo 'Failed to initialize NVML: Driver/library version mismatch'; exit 18", "mismatch"),
        ("echo 0; echo 'Unable to determine the device handle for GPU1: Unknown Error'", "GPU1"),
        ("sleep 1000", "No answer"),
    ],
)
def test_a_driver_that_fails_or_hangs(tmp_path, monkeypatch, script, words):
    monkeypatch.setattr(gpus, "TIMEOUT", 1)
    with pytest.raises(Refusal, match=words):
        gpus.table(nvidia_smi(tmp_path, script), "gpu", ["index"])


@pytest.mark.parametrize(
    ("preset", "indices"),
    [("", []), ("2, 0", [2, 0]), ("1,-1,2", [1]), ("GPU-2", [2]), ("GPU-", []), ("MIG-abc", [-1])],
)
def test_cuda_visible_devices(preset, indices):
    assert [gpu["index"] for gpu in gpus.visible(made_up(3)["devices"], preset)] == indices


def test_rdma_ports(tmp_path):
    files = {"dev/infiniband/uverbs0": "", "dev/infiniband/uverbs2": "", "lib/libnccl-net.so": ""}
    adapters = [
        ("mlx5_0", "4: ACTIVE", "InfiniBand"),
        ("mlx5_1", "1: DOWN", "Ethernet"),
        ("rdmap16s27", "4: ACTIVE", "Unknown"),
    ]
    for n, (name, state, link) in enumerate(adapters):
        files[f"sys/class/infiniband/{name}/ports/1/state"] = state
        files[f"sys/class/infiniband/{name}/ports/1/link_layer"] = link
        files[f"sys/class/infiniband/{name}/ports/1/rate"] = "2.5 Gb/sec (1X SDR)"
        files[f"sys/class/infiniband_verbs/uverbs{n}/ibdev"] = name
    root = tree(tmp_path, {**files, "sys/class/infiniband/rdmap16s27/device/vendor": "0x1d0f"})
    (tmp_path / "sys/class/infiniband/rdmap16s27/device/driver").symlink_to("../drivers/efa")
    found = rdma.describe({"LD_LIBRARY_PATH": f"{root}/lib"}, root)
    assert [tuple(port.values()) for port in found["ports"]] == [
        ("mlx5_0:1", "ACTIVE", "InfiniBand", 2500, True),
        ("mlx5_1:1", "DOWN", "Ethernet", 2500, False),
        ("rdmap16s27:1", "ACTIVE", "EFA", 2500, True),
    ]
    assert found["libraries"] == ["libnccl-net"]


def test_the_mount_under_a_folder(tmp_path):
    (tmp_path / "my data").mkdir()
    mounts = f"""\
22 1 0:30 / / rw,relatime - overlay overlay rw,lowerdir=/l
30 22 8:1 / {tmp_path}/my rw shared:1 - ext4 /dev/sda1 rw
31 22 8:2 / {tmp_path}/my\\040data rw - ext4 /dev/sda2 rw
32 31 0:52 /me {tmp_path}/my\\040data rw shared:2 master:1 - nfs4 nas:/home rw,vers=4.2"""
    root = tree(tmp_path, {"proc/self/mountinfo": mounts})
    found = storage.disk(f"{tmp_path}/my data/new", root)
    assert (found["type"], found["source"], found["path"]) == ("nfs4", "nas:/home", "/me/new")
    assert not found["exists"]
    assert storage.disk(root, root)["type"] == "overlay"


MAIN, BOOTED = "etc/systemd/logind.conf", {"run/systemd/system/x": ""}
STOCK = {**BOOTED, MAIN: "[Login]\n#KillUserProcesses=no\n#KillExcludeUsers=root\n#RemoveIPC=yes"}
VENDOR = "usr/lib/systemd/logind.conf.d"
KILLING = {MAIN: "[Login]\nKillUserProcesses = yes"}


@pytest.mark.parametrize(
    ("files", "user", "kills"),
    [
        ({MAIN: STOCK[MAIN]}, "me", False),
        (STOCK, "me", False),
        ({**BOOTED, MAIN: "#KillUserProcesses=yes"}, "me", True),
        ({**STOCK, **KILLING}, "root", False),
        ({**STOCK, **KILLING, "var/lib/systemd/linger/me": ""}, "me", True),
        ({**KILLING, f"{MAIN}.d/a.conf": "KillExcludeUsers=me\nKillExcludeUsers=x"}, "me", False),
        ({**KILLING, f"{MAIN}.d/a.conf": "KillExcludeUsers="}, "root", True),
        ({MAIN: "KillOnlyUsers=you me"}, "me", True),
        ({f"{VENDOR}/a.conf": "KillUserProcesses=yes", f"{MAIN}.d/a.conf": ""}, "me", False),
        (
            {
                f"{VENDOR}/b.conf": "KillUserProcesses=on",
                f"{MAIN}.d/a.conf": "KillUserProcesses=no",
            },
            "me",
            True,
        ),
    ],
)
def test_logind(tmp_path, files, user, kills):
    assert logind.describe(user, tree(tmp_path, files)) == {"kills": kills}


def test_nccl_takes_the_first_value_in_its_files(tmp_path):
    files = {
        "home/.nccl.conf": "#NCCL_NET=IB\nNCCL_IB_HCA==mlx5_0\nNCCL_IB_HCA=late",
        "etc/nccl.conf": "NCCL_IB_HCA=all\nNCCL_NET=Socket\nexport NCCL_IB_DISABLE=1",
        "other.conf": "NCCL_NET=gIB",
    }
    root = tree(tmp_path, files)
    assert nccl.from_files({"HOME": f"{root}/home"}, root, root) == {
        "NCCL_IB_HCA": ("=mlx5_0", "~/.nccl.conf"),
        "NCCL_NET": ("Socket", "/etc/nccl.conf"),
    }
    found = nccl.from_files({"HOME": f"{root}/home", "NCCL_CONF_FILE": "other.conf"}, root, root)
    assert [value for value, _ in found.values()] == ["gIB", "all"]


@pytest.mark.parametrize(
    ("plugin", "found"),
    [("", False), ("ofi", True), ("x,libnccl-net-ofi.so", True), ("none", False), ("x", False)],
)
def test_a_plugin_counts_only_under_a_name_that_nccl_would_open(tmp_path, plugin, found):
    root = tree(tmp_path, {"etc/ld.so.cache": "\0/opt/amazon/lib/libnccl-net-ofi.so\0"})
    assert rdma.describe({"NCCL_NET_PLUGIN": plugin}, root)["libraries"] == ["libnccl-net"] * found
