import re

import pytest

from ddplaunch.preflight import checks
from ddplaunch.spec.resolved import Rendezvous
from tests.preflight.fixtures import GIB, disk, evidence, gpus, verdicts
from tests.support.cluster import CHECKOUT

MISSING = {"kind": "missing", "path": None, "sha256": None}
NO_TORCH = {"torch": None, "cuda": None, "nccl": None}
NO_PYTHON = {**NO_TORCH, "python": None, "python_version": None}
CPU_TORCH = {"cuda": None, "nccl": None}
NO_DRIVER = gpus(0, driver=None, error="nvidia-smi failed: Driver/library version mismatch")
C10D = Rendezvous("c10d")


def load(used, *processes, exclusive=False):
    state = {"used": used, "total": 40960, "exclusive": exclusive, "processes": list(processes)}
    return [{"uuid": "GPU-1", **state}]


@pytest.mark.parametrize(
    ("change", "expected", "words"),
    [
        (NO_PYTHON, "fails python", "no `python`"),
        ({**NO_PYTHON, "python": "/p", "python_error": "It is Python 2.7"}, "fails python", "2.7"),
        (NO_TORCH, "fails torch", "/usr/bin/python"),
        ({**NO_PYTHON, "refusal": ["`activate` failed", "Fix."]}, "fails activate", "failed"),
        ({"disk": disk(exists=False), "entry": MISSING}, "fails workdir", "/work"),
        ({"entry": MISSING}, "fails script", "`train.py`"),
        (
            {"entry": {**MISSING, "kind": "python", "path": "/t", "sha256": "bb"}},
            "warns script-differs",
            "on b",
        ),
        ({"torch": "2.5.0+cu121"}, "fails versions", "2.4.1+cu121 on b"),
        ({"torch": "2.4.0+cu121"}, "warns versions", "2.4.0"),
        ({"nccl": "2.21.5"}, "fails versions", "NCCL is 2.21.5"),
        ({"cuda": "12.4"}, "warns versions", "CUDA is 12.4"),
        ({"gpus": NO_DRIVER}, "fails driver", "mismatch"),
        ({"gpus": NO_DRIVER, "keys": {"procs": 2}}, "warns driver", "gpus: 0"),
        ({"gpus": gpus(2, driver="470.57.02")}, "warns driver", "525"),
        ({"keys": {"procs": 3}}, "fails gpus", "more workers than GPUs"),
        ({"keys": {"gpus": 3}}, "fails gpus", "has 2"),
        ({"keys": {"gpus": 2}, "gpus": gpus(2, [1])}, "fails gpus", "CUDA_VISIBLE_DEVICES"),
        ({"keys": {"gpus": (0, 5)}}, "fails gpus", "no GPU 5"),
        ({"keys": {"gpus": 2}, "gpus": gpus(0)}, "fails gpus", "`procs: 2`"),
        (
            {"keys": {"gpus": (0,), "env": {"CUDA_VISIBLE_DEVICES": "1"}}, "gpus": gpus(2, [1])},
            "fails gpus",
            "other GPUs",
        ),
        ({"gpus": gpus(0)}, "warns gpus", "no GPU"),
        ({"gpu_loads": load(9000, "python (pid 7)")}, "warns gpu-busy", "python (pid 7)"),
        ({"gpu_loads": load(9000)}, "warns gpu-busy", "cannot be seen"),
        ({"gpu_loads": load(40800, "python (pid 7)")}, "fails gpu-busy", "of 40 GiB"),
        ({"gpu_loads": load(400, "x (pid 7)", exclusive=True)}, "fails gpu-busy", "GPU 1"),
        (CPU_TORCH, "fails cpu-torch", "without CUDA"),
        ({**CPU_TORCH, "keys": {"procs": 8}}, "warns cpu-torch", "gpus: 0"),
        ({"shm": disk(free=64 << 20)}, "warns shm", "64 MiB"),
        ({"disk": disk(free=GIB // 2)}, "warns disk", "512 MiB"),
        ({"disk": disk(type="overlay")}, "warns throwaway-disk", "volume"),
        ({"open_files": 1024}, "warns open-files", "1024"),
        ({"logout": {"kills": True}}, "warns logout", "KillUserProcesses"),
        ({"keys": {"interface": "ib0"}}, "fails interface", "choose from: eth0"),
        ({"keys": {"interface": "eno2"}}, "fails interface", "down"),
        ({"keys": {"interface": "10.65.0.0/16"}}, "fails interface", "10.65.0.0/16"),
        ({"keys": {"address": "127.0.0.1"}}, "fails interface", "no other node"),
        ({"keys": {"env": {"GLOO_SOCKET_IFNAME": "^lo"}}}, "fails interface", "NCCL's syntax"),
        ({"keys": {"env": {"GLOO_SOCKET_IFNAME": "eth"}}}, "fails interface", "no such"),
        ({"keys": {"env": {"NCCL_SOCKET_IFNAME": "=eth"}}}, "fails interface", "no such"),
        ({"keys": {"env": {"NCCL_SOCKET_IFNAME": "^docker"}}}, "warns interface", "than eth0"),
        ({"keys": {"gpus": 0, "env": {"CUDA_VISIBLE_DEVICES": "0,1"}}}, "fails gpus", "other GPUs"),
    ],
)
def test_one_fault_on_one_node_is_one_finding(change, expected, words):
    spoilt = evidence(change, {}, {})
    assert verdicts(spoilt) == [f"a {expected}"]
    assert words in str(checks.run(spoilt)[0])
    assert verdicts(spoilt, skip=[expected.split()[1]]) == []


@pytest.mark.parametrize(
    "change",
    [
        {},
        {"gpus": NO_DRIVER, "keys": {"gpus": 0, "procs": 4}},
        {"gpu_loads": load(300)},
        {"gpu_loads": load(9000, "python (pid 7)"), "keys": {"gpus": 1}},
        {"disk": disk(size=0, free=0)},
        {"disk": disk(type="overlay", mount="/workspace")},
        {"keys": {"env": {"NCCL_SOCKET_IFNAME": "^lo,docker", "GLOO_SOCKET_IFNAME": "eth0"}}},
        {"keys": {"gpus": 1, "env": {"CUDA_VISIBLE_DEVICES": "1,0"}}, "gpus": gpus(2, [1, 0])},
        {"clock": (100, 100)},
    ],
)
def test_what_is_harmless_is_not_mentioned(change):
    assert verdicts(evidence(change, {})) == []


def test_a_workdir_that_sync_could_not_create():
    locked, free = ({"disk": disk(exists=False, writable=may)} for may in (False, True))
    assert verdicts(evidence(locked, free, prepared=False)) == ["a fails workdir"]


def test_torch_before_1_8():
    assert verdicts(evidence({"torch": "1.7.1"})) == ["a fails torch"]


def test_nothing_that_sync_or_setup_would_bring_is_held_against_a_node():
    bare = {**NO_PYTHON, "disk": disk(exists=False), "entry": MISSING, "keys": {"setup": "uv sync"}}
    assert verdicts(evidence(bare, {}, prepared=False)) == []
    assert verdicts(evidence(bare, {})) == ["a fails workdir", "a fails python"]
    assert verdicts(evidence(NO_TORCH, {}, prepared=False)) == ["a fails torch"]


def test_c10d():
    def under_c10d(*changes):
        return verdicts(evidence(*changes, rendezvous=C10D))

    old, same_name = {"torch": "1.12.1"}, {"hostname": "pod"}
    assert under_c10d({"torch": "1.8.1"}) == ["a fails c10d"]
    assert under_c10d(old, old) == under_c10d(same_name, same_name) == []
    assert under_c10d(old | same_name, old | same_name) == ["b fails c10d"]
    assert under_c10d({"clock": (-30, -29.9)}, {}) == ["b fails clock"]
    assert under_c10d({"clock": (-30, 0)}, {"clock": (3, 3)}) == []  # A slow answer is no skew.


def test_restarts_need_checkpoints_or_a_shared_workdir():
    def on(kind, source, path, inode):
        return {"disk": disk(type=kind, source=source, path=path, inode=inode)}

    own = [on("ext4", "/dev/sda1", "/work", inode) for inode in "12"]
    assert verdicts(evidence(*own)) == []
    assert verdicts(evidence(*own, restarts=1)) == ["b fails shared-workdir"]
    assert verdicts(evidence(*own, restarts=1, checkpoints=())) == []
    nfs = [on("nfs4", "nas:/home", "/me", "1"), on("nfs", "nas:/home/me", "/", "2")]
    assert verdicts(evidence(*nfs, restarts=1)) == []
    other = on("nfs4", "nas:/home", "/you", "3")
    assert verdicts(evidence(*nfs, other, restarts=1)) == ["c fails shared-workdir"]


def test_the_manual_lists_every_check():
    manual = (CHECKOUT / "docs/checks.md").read_text()
    table = manual.partition("## The checks")[2].partition("\n## ")[0]
    assert tuple(re.findall(r"^\| `([\w-]+)` \|", table, re.MULTILINE)) == checks.NAMES
