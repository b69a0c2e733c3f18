import pytest

from ddplaunch.preflight.devices import Share, assign
from ddplaunch.spec.resolved import Node
from tests.preflight.fixtures import gpus


def split(found, *wishes):
    nodes = [Node(f"local-{n}", "local", gpus=wish) for n, wish in enumerate(wishes)]
    shares = assign(nodes, [found] * len(nodes))
    return [(share.env.get("CUDA_VISIBLE_DEVICES"), share.procs) for share in shares]


@pytest.mark.parametrize(
    ("found", "wishes", "expected"),
    [
        (gpus(4), ["auto"], [(None, 4)]),
        (gpus(0), ["auto", "auto"], [(None, 1), (None, 1)]),
        (gpus(4), [2], [("0,1", 2)]),
        (gpus(4), [0], [("", 1)]),
        (gpus(4), [(3, 1)], [("3,1", 2)]),
        (gpus(4, [2, 3]), ["auto"], [(None, 2)]),
        (gpus(4, [3, 2]), [1], [("3", 1)]),
        (gpus(4, []), ["auto"], [(None, 1)]),
        (gpus(5), ["auto", "auto"], [("0,1,2", 3), ("3,4", 2)]),
        (gpus(1), ["auto", "auto"], [("", 1), ("", 1)]),
        (gpus(4), ["auto", 1, (0,)], [("2,3", 2), ("1", 1), ("0", 1)]),
    ],
)
def test_entries_for_one_machine(found, wishes, expected):
    assert split(found, *wishes) == expected


def test_ports_of_one_address_are_machines_of_their_own():
    nodes = [Node(f"gate:{port}", "gate", ssh_port=port) for port in (1, 2)]
    assert assign(nodes, [gpus(2)] * 2) == [Share(tuple(gpus(2)["devices"]), 2, {})] * 2


def test_entries_that_see_different_gpus_keep_them():
    nodes = [Node(f"local-{n}", "local") for n in range(2)]
    shares = assign(nodes, [gpus(4, [0, 1]), gpus(4, [2, 3])])
    assert [[gpu["index"] for gpu in share.gpus] for share in shares] == [[0, 1], [2, 3]]


def test_indices_are_nvidia_smis():
    (share,) = assign([Node("a", "a", gpus=(1,))], [gpus(2)])
    assert share.env == {"CUDA_VISIBLE_DEVICES": "1", "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
