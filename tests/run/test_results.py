"""`results` come home however the run ends, and before `on_exit` can delete them."""

import pytest

from tests.support.cluster import wait_until
from tests.support.stage import PATIENCE, Stage, refuse

SAVE = "os.makedirs(os.environ['OUT']); open(os.environ['OUT'] + '/{}', 'w').write(str(rank)); "
SAVED = "print('saved')"
KEYS = {"env": {"OUT": "out/$DDPLAUNCH_RUN"}, "results": ["out/${DDPLAUNCH_RUN}", "absent"]}


def home(cluster):
    folder = cluster.project / "pulled"
    files = (path for path in folder.glob("**/out/*/*") if path.is_file())
    return {path.name: path.read_text() for path in files}


@pytest.mark.parametrize("ending", ["success", "failure", "interrupt"])
def test_results_come_before_on_exit(cluster, ending):
    stage = Stage(cluster, **KEYS, on_exit="rm -r out; echo deleted")
    up = stage.up()
    for rank in (0, 1):
        stage.tell(rank, SAVE.format(f"shard{rank}") + SAVED)
    up.shows("saved", 2)
    ends = {"success": stage.finish, "failure": lambda: stage.tell(1, "1 / 0")}
    ends.get(ending, up.interrupt)()
    assert up.wait() == {"success": 0, "failure": 1, "interrupt": 130}[ending]
    assert home(cluster) == {"shard0": "0", "shard1": "1"}
    assert "deleted" in up.out and "Nothing matches `absent`" in up.err
    (run,) = cluster.project.glob("pulled/out/*")
    assert (cluster.project / ".ddplaunch" / run.name).is_dir()


def test_a_later_logs_fetches_them_and_files_that_differ_stay_apart(cluster):
    stage = Stage(cluster, **KEYS | {"results": "out"})
    for rank in (0, 1):
        stage.tell(rank, SAVE.format("log"))
    stage.detach()
    stage.finish()
    wait_until(lambda: not cluster.processes(), timeout=PATIENCE)
    assert "Results are in" in cluster.ddplaunch("logs", "-f").stderr
    found = cluster.project.glob("pulled/gpu*/out/*/log")
    assert sorted(path.read_text() for path in found) == ["0", "1"]
    assert "Results" not in cluster.ddplaunch("logs", "-f").stderr


def test_on_exit_waits_while_they_cannot_be_saved(cluster):
    (cluster.project / "pulled").write_text("in the way")
    stage = Stage(cluster, 1, **KEYS, on_exit="rm -r out; echo deleted")
    stage.tell(0, SAVE.format("model"))
    stage.finish()
    first = cluster.ddplaunch("up")
    assert first.returncode == 3 and "Not all `results` are home" in first.stderr
    (cluster.project / "pulled").unlink()
    assert "deleted" in cluster.ddplaunch("logs", "-f").stdout
    assert home(cluster) == {"model": "0"}


def test_on_exit_waits_for_a_living_node_that_the_launcher_cannot_reach(cluster):
    stage = Stage(cluster, **KEYS, on_exit="echo deleted")
    for rank in (0, 1):
        stage.tell(rank, SAVE.format(f"shard{rank}"))
    stage.detach()
    refuse(cluster, stage.hosts[1])
    logs = stage.begin("logs", "-f")
    logs.shows("reconnecting")
    stage.tell(0, SAVED)
    logs.shows("saved")
    stage.finish()
    assert logs.wait() == 3 and "deleted" not in logs.out
    cluster.launcher.nft("delete table ip gpu2")
    assert "deleted" in cluster.ddplaunch("logs", "-f").stdout
    assert home(cluster) == {"shard0": "0", "shard1": "1"}


def test_a_later_run_destroys_no_results_on_the_node_or_here(cluster):
    stage = Stage(cluster, 1, results="out/final", env={"OUT": "out/final"}, setup="rm -rf out")
    first = stage.up()
    stage.tell(0, SAVE.format("model") + SAVED)
    first.shows("saved")
    later = ("--set", "run=sh -c 'mkdir -p out/final; echo later > out/final/model'")
    dropped, second = (stage.detach("--queue", *later) for _ in range(2))
    assert "never started" in cluster.ddplaunch("down", "--run", dropped).stderr
    assert "Results" not in cluster.ddplaunch("logs", "-f", "--run", dropped).stderr
    stage.finish()
    assert first.wait() == 0 and home(cluster) == {"model": "0"}
    fetched = cluster.ddplaunch("logs", "-f", "--run", second)
    assert fetched.returncode == 0, fetched.stderr
    kept = sorted(cluster.project.glob(".ddplaunch/*/results/out/final/model"))
    assert [path.read_text() for path in kept] == ["0"] and home(cluster) == {"model": "later\n"}
