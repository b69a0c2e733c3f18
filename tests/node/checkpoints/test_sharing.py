"""The head's part and real services, in one process: between two stages, and as a run ends."""

import queue
import shutil
import socket
import sys
import threading
import time

import pytest

from ddplaunch.node.checkpoints import copier, last_save
from ddplaunch.node.checkpoints.peers import Reach
from ddplaunch.node.checkpoints.service import Service
from ddplaunch.node.checkpoints.store import Store
from ddplaunch.node.core import events
from ddplaunch.workdir.credentials import make_credentials
from tests.node.checkpoints.test_copying import seen, set_aside
from tests.support.cluster import wait_until
from tests.support.stage import PATIENCE

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="nodes are Linux")
CREDENTIALS = make_credentials()
NODES = [0, 1, 2]
LINEUP = {"attempt": 0, "term": 0, "members": NODES, "places": NODES}


class Node:
    def __init__(self, home, job, index, listening):
        self.home = home
        (home / "out").mkdir(parents=True)
        self.service = Service(job, index, str(home), CREDENTIALS, listening)
        self.service.waiting_in = [0, 0]

    def save(self, path, text):
        (self.home / "out" / path).parent.mkdir(exist_ok=True)
        (self.home / "out" / path).write_text(text)


class Run:
    """In place of the supervisors, it passes the head's snapshots on to every node."""

    def __init__(self, folder):
        sockets = [socket.create_server(("127.0.0.1", 0)) for _ in NODES]
        peers = [
            {"name": f"gpu{n}", "address": "127.0.0.1", "copy_port": sockets[n].getsockname()[1]}
            for n in NODES
        ]
        self.job = {"run": "run", "name": "job", "checkpoints": ["out"], "peers": peers}
        self.nodes = [Node(folder / str(n), self.job, n, sockets[n]) for n in NODES]
        self.snapshots, self.said, self._answers = [], [], queue.SimpleQueue()
        order = events.Prepare(LINEUP, [], False)
        self.copier = copier.Copier(self.job, CREDENTIALS, order, Reach(NODES, []), self._hear)
        assert self._answers.get(timeout=PATIENCE).problem == ""
        for node in self.nodes:
            node.service.waiting_in, node.service.running_in = None, [0, 0]
        self.start_ranks()

    def start_ranks(self):
        for node in self.nodes:
            node.service.ranks_starting()

    def end_ranks(self, orderly=True):
        for node in self.nodes:
            node.service.ranks_ended(time.monotonic(), orderly, finished=orderly)

    def share(self):
        self.copier.share(self._answers.put)
        return self._answers.get(timeout=PATIENCE)

    def keep_last(self):
        order = events.KeepLast(LINEUP, self.snapshots)
        last_save.LastSave(self.job, CREDENTIALS, order, Reach(NODES, []), self._hear)
        return self._answers.get(timeout=PATIENCE).snapshots

    def _hear(self, news):
        if isinstance(news, events.Log):
            self.said.append(str(news.entry))
            return
        is_saved = isinstance(news, events.Saved)
        self.snapshots = [news.snapshot, self.snapshots[0]] if is_saved else news.snapshots
        for node in self.nodes:
            node.service.see(self.snapshots)
        if not is_saved:
            self._answers.put(news)


@pytest.fixture
def run(tmp_path):
    run = Run(tmp_path)
    yield run
    run.copier.cancel()
    for node in run.nodes:
        node.service.close()


@pytest.mark.parametrize("tells_of_ranks", [True, False])
def test_each_stage_finds_what_the_one_before_has_saved(run, tells_of_ranks):
    def next_stage():
        if tells_of_ranks:
            run.end_ranks()
        assert run.share() == ""
        if tells_of_ranks:
            run.start_ranks()
        return [seen(node) for node in run.nodes]

    first, second, third = run.nodes
    assert next_stage() == [{}] * 3
    first.save("1/model", "pretrained")
    first.save("best", "1")
    second.save("own", "b")
    third.save("own", "c")
    third.save("train.log", "line\n")
    shared = {"1/model": "pretrained", "best": "1"}
    own = [{"own": "c"}, {"own": "b"}, {"own": "c", "train.log": "line\n"}]
    assert next_stage() == [shared | files for files in own]

    shutil.rmtree(first.home / "out/1")
    second.save("best", "2")
    assert next_stage() == [{"best": "2"} | files for files in own]
    assert [set_aside(node) for node in run.nodes] == [{"out/best": "1"}, {}, {}]

    before = run.snapshots
    assert (next_stage()[0]["best"], run.snapshots) == ("2", before)
    third.save("3/model", "tuned")  # Copying goes on by itself.
    wait_until(lambda: run.snapshots[0]["newest"] == "out/3/model", timeout=PATIENCE)


def test_what_a_script_writes_while_the_files_are_shared_stays(run, monkeypatch):
    first, second, _ = run.nodes
    pass_along = copier.spread.pass_along

    def meanwhile(*arguments):
        second.save("notes", "new")
        second.save("model", "newer")
        pass_along(*arguments)

    run.end_ranks()
    first.save("model", "old")
    monkeypatch.setattr(copier.spread, "pass_along", meanwhile)
    assert run.share() == ""
    assert (seen(second), set_aside(second)) == ({"notes": "new", "model": "newer"}, {})


def test_a_file_that_stays_open_is_not_shared_half_written(run, monkeypatch):
    monkeypatch.setattr(copier, "NEVER_STILL", 0.5)
    with (run.nodes[0].home / "out/model").open("wb", buffering=0) as file:
        file.write(b"half")
        run.end_ranks()
        assert run.share().endswith("out/model is still being written")
    assert seen(run.nodes[1]) == {}


@pytest.mark.parametrize("saves", ["nothing", "half"])
def test_a_run_that_ends_with_no_finished_save_keeps_its_snapshots(run, saves):
    run.copier.cancel()
    if saves == "half":
        run.nodes[0].save("model", "torn")
    run.end_ranks(orderly=False)
    before = run.snapshots
    assert (run.keep_last(), run.said) == (before, [])


def test_a_stalled_copy_of_the_last_save_is_given_up(run, monkeypatch):
    run.copier.cancel()
    run.nodes[0].save("model", "weights")
    run.end_ranks()
    before, disk_is_back = run.snapshots, threading.Event()
    monkeypatch.setattr(last_save, "SLOW", 0.1)
    monkeypatch.setattr(last_save, "PATIENCE", 0.5)
    monkeypatch.setattr(Store, "receive", lambda *_: disk_is_back.wait(PATIENCE))
    assert run.keep_last() == before
    disk_is_back.set()
    assert "copying it took more than 0.5 s" in run.said[-1]


def test_sharing_outlasts_a_break_in_the_network(run, monkeypatch):
    send, is_over = Store.send, threading.Event()

    def hang_in_a_break(*_):
        monkeypatch.setattr(Store, "send", send)
        run.copier.see(Reach([1, 2], []))
        threading.Timer(2, run.copier.see, [Reach(NODES, [])]).start()
        is_over.wait(2 * PATIENCE)
        raise ConnectionError

    run.end_ranks()
    run.nodes[0].save("model", "weights")
    monkeypatch.setattr(Store, "send", hang_in_a_break)
    assert run.share() == ""
    is_over.set()
    assert seen(run.nodes[2]) == {"model": "weights"}


def test_many_small_files_are_shared_though_the_user_has_removed_our_copies(run):
    files = {f"many/{number}": str(number) * number for number in range(300)}
    for more in ("", "!"):
        for path, text in files.items():
            run.nodes[1].save(path, text + more * (len(text) > 500))
        assert run.share() == ""
        assert seen(run.nodes[0]) == seen(run.nodes[1]) == seen(run.nodes[2])
        (run.nodes[1].home / ".ddplaunch").rename(run.nodes[1].home / f"removed{more}")
