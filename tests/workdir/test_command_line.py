import json
import signal

from tests.support.cluster import wait_until
from tests.workdir.trees import read, write


def test_sync_then_exec_then_pull(cluster):
    cluster.host("gpu1"), cluster.host("gpu2")
    write(cluster.project / "code", {"save.py": "import os; open(os.uname()[1], 'w').write('w')"})
    cluster.spec(sync="code", workdir="~/work")
    for words in ["sync"], ["exec", "--", "python", "save.py"], ["pull", "gpu*", "--merge"]:
        finished = cluster.ddplaunch(*words)
        assert finished.returncode == 0, finished.stderr
    assert read(cluster.project / "pulled") == {".gitignore": "*\n", "gpu1": "w", "gpu2": "w"}
    failed = cluster.ddplaunch("exec", "--", "test", "-e", "gpu1")
    assert (failed.returncode, "gpu2" in failed.stderr, "gpu1" in failed.stderr) == (1, True, False)


def test_ctrl_c_ends_exec_on_the_node(cluster):
    host = cluster.host("gpu1")
    cluster.spec()
    process = cluster.start("exec", "--", "trap '' HUP TERM; setsid sleep 60 & touch began; wait")
    wait_until((host.home / "began").exists)
    process.send_signal(signal.SIGINT)
    assert process.wait(10) == 130
    wait_until(lambda: not host.processes())


def test_what_was_pulled_is_not_synced_back(cluster):
    host = cluster.host("gpu1")
    host.write("work/last.pt", "weights")
    cluster.spec(sync=".", workdir="~/work")
    for words in ["pull", "last.pt"], ["pull", "last.pt", "--output=~/kept"], ["sync"]:
        assert cluster.ddplaunch(*words).returncode == 0
    assert set(read(host.home / "work")) == {"cluster.yaml", "last.pt"}
    assert (cluster.home / "kept/gpu1/last.pt").read_text() == "weights"


def test_exec_json_is_one_document_however_long_the_output(cluster):
    cluster.host("gpu1")
    cluster.spec()
    (result,) = json.loads(cluster.ddplaunch("exec", "--json", "--", "seq", "20000").stdout)
    assert result["output"].split() == [str(n) for n in range(1, 20001)]


def test_up_and_sync_list_what_they_remove_and_keep(cluster):
    cluster.host("gpu1"), cluster.host("gpu2")
    files = {".gitignore": "data/\n", "data/set": "", "train.py": "", "a.py": "", "b.py": ""}
    code = write(cluster.project / "code", files)
    cluster.spec(sync={"from": "code", "exclude": ["!data/"]}, workdir="~/work", run="train.py")
    assert cluster.ddplaunch("sync").returncode == 0
    for name in "a.py", "data/set":
        (code / name).unlink()
    synced = cluster.ddplaunch("sync", "--json")
    for node in json.loads(synced.stdout)["nodes"]:
        assert (node["removed_paths"], node["kept"]) == (["a.py"], {"data/set": "ignored"})
    assert "gpu[1-2]: removed a.py" in synced.stderr
    assert "data/set" in synced.stderr
    (code / "b.py").unlink()
    assert "gpu[1-2]: removed b.py" in cluster.ddplaunch("up", "--set", "setup=false").stderr


def test_pull_brings_what_it_can_reach_and_names_the_rest(cluster):
    hosts = [cluster.host("gpu1"), cluster.host("gpu2")]
    cluster.write("last.pt", "weights")
    cluster.spec()
    hosts[0].firewall("tcp dport 22 reject with tcp reset")
    finished = cluster.ddplaunch("pull", "last.pt")
    assert finished.returncode == 3
    assert "Saved 7 B from gpu2" in finished.stderr
    assert "gpu1: Its files are missing" in finished.stderr
    assert (cluster.project / "pulled/gpu2/last.pt").read_text() == "weights"
