import pytest

from ddplaunch.errors import ClusterError
from ddplaunch.events import Step, ignore
from ddplaunch.workdir.pull import pull
from tests.workdir.trees import read, write


def pull_without_the_first(agents, patterns, out, **options):
    agents[0].close()
    with pytest.raises(ClusterError) as failure:
        pull(agents, patterns, out, ignore, **options)
    assert {problem.where for problem in failure.value.problems} == {"n0"}
    return str(failure.value)


@pytest.mark.parametrize("merge", [False, True])
def test_a_lost_shard_holds_back_its_checkpoint_alone(connect, tmp_path, out, merge):
    write(tmp_path, {"a/ck/rank0.bin": "1", "a/log0": "1", "b/ck/rank1.bin": "1", "b/best": "1"})
    pull(connect("a", "b"), ["ck", "log0", "best"], out, ignore, merge=merge)
    write(tmp_path, {"b/ck/rank1.bin": "22", "b/ck/new": "22", "b/best": "22"})
    said = pull_without_the_first(connect("a", "b"), ["ck", "best"], out, merge=merge)
    assert "ck/rank0.bin is out of reach" in said
    now = read(out if merge else out / "n1")
    assert (now["ck/rank1.bin"], now["ck/new"], now["best"]) == ("1", "22", "22")


def test_a_merge_takes_from_another_node_what_the_lost_one_gave_before(connect, tmp_path, out):
    write(tmp_path / "a", {"ck/rank0.bin": "1", "ck/rank1.bin": "1"})
    pull(connect("a", "a"), ["ck"], out, ignore, merge=True)
    new = {"ck/rank0.bin": "22", "ck/rank1.bin": "22"}
    write(tmp_path / "a", new)
    pull_without_the_first(connect("a", "a"), ["ck"], out, merge=True)
    assert read(out) == new


def test_a_node_that_is_lost_midway_costs_only_its_own_files(connect, tmp_path, out):
    write(tmp_path, {"b/best": "1"})
    pull(connect("a", "b"), ["*"], out, ignore)
    write(tmp_path, {"a/large": "x" * 30_000_000, "b/best": "22"})
    agents = connect("a", "b")

    def listener(event):
        if isinstance(event, Step) and event.node == "n0":
            agents[0].close()

    with pytest.raises(ClusterError, match="n0: Its files are missing"):
        pull(agents, ["*"], out, listener)
    assert read(out) == {".gitignore": "*\n", "n1/best": "22"}
