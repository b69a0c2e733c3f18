"""Many nodes' threads at the same moment."""

import threading

from ddplaunch.remote import bundle
from ddplaunch.remote.cluster import each


def test_logins_that_interleave_at_every_step_all_succeed(cluster, script):
    cluster.host("a", sshd_config="MaxStartups 100")
    script("""
        sys.setswitchinterval(1e-6)
        assert dial([{"host": "a"}] * 32, seconds=60, rounds=2)["results"] == ["a"] * 32
    """)


def test_code_is_packed_once_for_all_nodes():
    modules = bundle.needs("ddplaunch.node.supervisor.start") | {"ddplaunch.node.rpc.boot"}
    together = threading.Barrier(32)

    def pack(_):
        together.wait(30)
        return bundle.pack(modules)

    assert len({id(packed) for packed in each(pack, range(32))}) == 1
