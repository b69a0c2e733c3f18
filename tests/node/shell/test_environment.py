import sys

import pytest

from ddplaunch.errors import ClusterError
from ddplaunch.node.rpc.session import Refusal
from ddplaunch.node.shell.environment import expand, job_environment
from ddplaunch.remote.cluster import Cluster
from ddplaunch.spec.resolved import Node


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("$A/${A}b $$A $ $1 $(id)", "a/ab $A $ $1 $(id)"),
        ("/x:$SELF", "/x"),
        ("${SELF}:/x:/y", "/x:/y"),
        ("-O2 $SELF", "-O2 "),
    ],
)
def test_env_values_are_expanded_without_a_shell(text, value):
    assert expand("SELF", text, {"A": "a"}) == value


def test_an_unset_variable_points_to_pass_env():
    with pytest.raises(Refusal, match=r"pass_env: \[TOKEN\]"):
        expand("SELF", "$TOKEN", {})


@pytest.fixture
def environment(tmp_path, monkeypatch):
    if sys.platform != "linux":
        pytest.skip("nodes are Linux")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("SHELL", "/bin/bash")

    def ask(bashrc, activate):
        (tmp_path / ".bashrc").write_text(bashrc)
        with Cluster() as cluster:
            node = Node("local", "local", workdir=str(tmp_path), activate=activate)
            return cluster.agent(node, {"TOKEN": "s3cret"}).call(job_environment)

    return ask


def test_an_alias_for_python_counts_and_so_does_a_shell_that_is_swapped(environment):
    assert environment("alias python=/bin/true", ":")[1] == "/bin/true"
    assert environment("export A=1; exec sh", "export B=$A")[0]["B"] == "1"


def test_activate_stops_at_its_first_failing_line_and_shows_no_secret(environment):
    with pytest.raises(ClusterError, match="failed with exit code 1: no env <TOKEN> Log in"):
        environment("conda() { echo no env $TOKEN; return 1; }", "conda activate x\nexport A=1")


def test_a_login_that_ends_by_itself_is_named(environment):
    with pytest.raises(ClusterError, match=r"(?s)ended before it ran anything.*go away"):
        environment("echo go away; exit", ":")
