import pytest

from ddplaunch.remote.cluster import Cluster
from ddplaunch.spec.resolved import Node


@pytest.fixture
def connect(tmp_path, monkeypatch):
    """`connect("a", "b")` gives real agents on this machine, with those workdirs in tmp_path."""
    (tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("SHELL", "/bin/bash")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    with Cluster() as cluster:

        def agents(*workdirs, secrets=None, **keys):
            nodes = (
                Node(f"n{number}", "local", workdir=str(tmp_path / workdir), **keys)
                for number, workdir in enumerate(workdirs)
            )
            return [cluster.agent(node, secrets) for node in nodes]

        yield agents
