"""From the nodes' readings to a sample."""

from ddplaunch.errors import ClusterError, Problem
from ddplaunch.run.sample import make_sample
from ddplaunch.run.status import NodeStatus, Status
from ddplaunch.spec.resolved import Node


def sample(utilisations, states=None, health=None):
    """`utilisations` has a list for each node's name, or None if that node does not answer.

    `health` has a list for some of the names.
    """
    nodes, answers = [], {}
    for position, (name, own) in enumerate(utilisations.items()):
        if own is None:
            nodes.append(NodeStatus(name, "unreachable", None, (), 0, "No answer for 9 s."))
            answers[name] = ClusterError(Problem(name, "No answer for 9 s."))
            continue
        rank = {"pid": 1, "state": "running", "code": None, "silent": 3599.0}
        ranks = tuple({**rank, "rank": position * len(own) + n} for n in range(len(own)))
        nodes.append(NodeStatus(name, (states or {}).get(name, "running"), 1, ranks, 0, None))
        memory = {"memory_used": 1500 << 30, "memory_total": 2015 << 30}
        use = {"memory_used": 79 << 30, "memory_total": 80 << 30, "temperature": 70}
        devices = [{"index": n, "uuid": f"GPU-{n}", "name": "H100"} for n in range(len(own))]
        answers[name] = {
            "machine": {"cpu": 100.0, "received": 123.4e9, "sent": 123.4e9, **memory},
            "gpus": {
                "found": {"devices": devices, "visible": None, "error": None},
                "use": {f"GPU-{n}": {**use, "utilisation": value} for n, value in enumerate(own)},
                "health": {f"GPU-{n}": h for n, h in enumerate((health or {}).get(name, ()))},
            },
        }
    status = Status(
        "20270102-104811-0a1b2c",
        "job",
        "running",
        0,
        "",
        1.0,
        tuple(nodes),
        (),
        None,
        head="a",
        earlier=(),
        checkpoint=None,
    )
    return make_sample(status, [Node(name, name) for name in utilisations], answers)


def idle(found):
    return [(node.name, gpu.index) for node in found.nodes for gpu in node.gpus if gpu.idle]


def test_a_gpu_is_idle_only_among_busy_ones_and_only_if_it_should_work():
    assert idle(sample({"a": [100, 100], "b": [100, 3]})) == [("b", 1)]
    assert idle(sample({"a": [0, 20], "b": [0, 3]})) == []
    assert idle(sample({"a": [100, 100], "spare": [0, 0]}, {"spare": "idle"})) == []


def test_no_answer_at_all_is_not_called_a_state_of_the_run():
    assert sample({"a": None}).state == "unreachable"


def test_a_power_limit_throttles_only_a_gpu_that_it_holds_below_its_like():
    def throttled(*limits, reached=True):
        health = [{"power_limit": watts, "at_power_limit": reached} for watts in limits]
        found = sample({"a": [100], "b": [100]}, health={"a": health[:1], "b": health[1:]})
        return [node.gpus[0].throttled for node in found.nodes]

    assert throttled(700, 400) == [None, "power"]
    assert throttled(700, 400, reached=False) == [None, None]
    assert throttled(400, 400) == throttled(700, 650) == throttled(700, None) == [None, None]
