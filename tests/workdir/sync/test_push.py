import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from ddplaunch.errors import ClusterError, Problem, SpecError
from ddplaunch.events import Notice, Step, ignore
from ddplaunch.node.state import locks
from ddplaunch.spec.resolved import Sync
from ddplaunch.workdir.sync.changes import biggest_parts
from ddplaunch.workdir.sync.push import Synced, push, rehearse
from ddplaunch.workdir.sync.scan import Scan
from tests.workdir.trees import CODE, read, write


def test_copies_content_modes_links_and_odd_names(sync, source, node):
    odd = {"a b/$(x) 'q'\n.py": "odd", os.fsdecode(b"\xff"): "bytes", "out": "-> /nowhere"}
    write(source, {**odd, ".git/HEAD": "x", "pkg/.ddplaunch/run": "x"})
    (source / "train.py").chmod(0o751)
    (source / "private").mkdir(0o700)
    os.mkfifo(source / "pipe")
    sync()
    assert read(node) == CODE | odd
    assert (node / "train.py").stat().st_mode & 0o777 == 0o751
    assert (node / "private").stat().st_mode & 0o777 == 0o700
    assert not (node / "pkg/.ddplaunch").exists()


@pytest.mark.parametrize("cache", ["kept", "lost"])
def test_sends_only_what_changed(sync, source, node, tmp_path, cache):
    sync()
    assert sync().uploaded == 0
    if cache == "lost":
        shutil.rmtree(tmp_path / "home/.cache")
    write(source, {"train.py": "ONE", "pkg/model.py": "two"})
    (source / "pkg/model.py").chmod(0o700)
    (node / "pkg/deep/empty").touch()
    assert sync().nodes == (Synced("n0", files=1, bytes=3),)
    assert read(node) == read(source)
    assert (node / "pkg/model.py").stat().st_mode & 0o777 == 0o700


def test_removes_only_its_own_unchanged_files(sync, source, node):
    write(source, {"cloned.py": "same", "data/x": "set"})
    write(node, {"cloned.py": "same"})
    sync()
    write(node, {"pkg/model.py": "edited", "pkg/last.pt": "weights"})
    shutil.rmtree(source / "pkg")
    for name in ("cloned.py", "latest"):
        (source / name).unlink()
    events = []
    assert sync(exclude=("data/",), listener=events.append).nodes[0].removed == 2
    kept = {"pkg/model.py": "edited", "pkg/last.pt": "weights", "cloned.py": "same"}
    assert read(node) == {"train.py": "one", "data/x": "set", **kept}
    assert not (node / "pkg/deep").exists()
    assert any(isinstance(e, Problem) and "pkg/model.py" in e.what for e in events)


def test_restores_what_was_deleted_on_the_node(sync, node):
    sync()
    shutil.rmtree(node / "pkg")
    sync()
    assert read(node) == CODE


@pytest.mark.parametrize("synced_before", [True, False])
def test_an_edit_on_one_node_stops_all_until_overwrite(sync, source, node, tmp_path, synced_before):
    if synced_before:
        sync("a", "b")
    write(node, {"train.py": "eno"})
    write(source, {"new.py": "new"})
    with pytest.raises(ClusterError, match=r"n0: Edited.*train\.py.*--overwrite"):
        sync("a", "b")
    assert not (tmp_path / "b/new.py").exists()
    sync("a", "b", overwrite=True)
    assert read(node) == read(source)
    assert [p.read_text() for p in node.glob(".ddplaunch/sync/overwritten/*/train.py")] == ["eno"]


def test_files_folders_and_links_change_places(sync, source, node):
    sync()
    (source / "pkg").rename(source / "moved")
    for name in ("train.py", "latest"):
        (source / name).unlink()
    write(source, {"pkg": "-> moved", "train.py/main.py": "in", "latest/x": "x"})
    sync()
    assert read(node) == read(source)


def test_a_folder_with_the_nodes_own_files_is_not_replaced(sync, source, node):
    sync()
    write(node, {"pkg/last.pt": "weights"})
    shutil.rmtree(source / "pkg")
    write(source, {"pkg": "file"})
    with pytest.raises(ClusterError, match="--overwrite"):
        sync()
    assert read(node)["pkg/last.pt"] == "weights"
    sync(overwrite=True)
    assert read(node) == read(source)
    assert list(node.glob(".ddplaunch/sync/overwritten/*/pkg/last.pt"))


def test_never_writes_or_removes_through_a_link(sync, source, node, tmp_path):
    sync()
    (node / "pkg").rename(tmp_path / "outside")
    (node / "pkg").symlink_to(tmp_path / "outside")
    before = read(tmp_path / "outside")
    write(source, {"pkg/model.py": "changed"})
    (source / "pkg/deep/empty").unlink()
    with pytest.raises(ClusterError, match=r"Edited.*pkg"):
        sync()
    sync(overwrite=True)
    assert read(node) == read(source)
    assert read(tmp_path / "outside") == before


def test_keeps_its_state_inside_the_workdir(sync, node, tmp_path):
    (tmp_path / "outside").mkdir()
    write(node, {".ddplaunch": "-> ../outside"})
    with pytest.raises(ClusterError, match="link"):
        sync()
    assert not list((tmp_path / "outside").iterdir())


def test_a_shared_workdir_gets_one_copy(sync, node, tmp_path):
    node.mkdir()
    (tmp_path / "alias").symlink_to(node)
    nodes = sync("a", "alias", "b").nodes
    assert sorted(n.files for n in nodes) == [0, 4, 4]
    assert [n.shares for n in nodes] in (["n1", None, None], [None, "n0", None])
    assert read(node) == read(tmp_path / "b") == CODE


def test_the_source_may_be_the_workdir_but_not_hold_it(sync, source):
    assert sync("source").nodes == (Synced("n0"),)
    write(source, {"train.py": "edit"})
    assert sync("source").nodes == (Synced("n0"),)
    (source / "inner").mkdir()
    with pytest.raises(ClusterError, match="lies inside"):
        sync("source/inner")


def test_leaves_a_running_job_alone(sync, source, node, connect):
    sync()
    (job,) = connect("a")
    job.call(locks.mark, "run-7", job.call(locks.workdir_lock))
    assert sync().uploaded == 0
    write(source, {"train.py": "changed"})
    with pytest.raises(ClusterError, match="Run run-7"):
        sync(overwrite=True)
    assert read(node) == CODE


def test_a_large_upload_is_named_first(sync, source, node):
    write(source, {"runs/old/last.pt": ""})
    os.truncate(source / "runs/old/last.pt", 10**12)
    questions = []
    with pytest.raises(SpecError, match="Nothing was uploaded"):
        sync(confirm=questions.append)
    assert "runs/old/last.pt (1.0 TB)" in questions[0]
    assert read(node) == {}


def test_biggest_parts():
    sizes = {"data/train/a": 500, "data/train/b": 480, "data/x": 1, "model.pt": 300, "a.py": 1}
    assert biggest_parts(sizes) == [("data/train/", 980), ("model.pt", 300)]


def test_a_file_that_changes_on_the_way_changes_nothing(sync, source, node):
    def meddle(event):
        if isinstance(event, Step) and event.total:
            write(source, {"train.py": "two"})

    with pytest.raises(ClusterError, match=r"train\.py changed"):
        sync(listener=meddle)
    assert read(node) == {}
    sync()
    assert read(node) == read(source)


def test_an_install_that_stopped_half_way_is_not_taken_for_edits(sync, source, node):
    sync()
    write(source, {"pkg/model.py": "second", "train.py": "second"})

    def meddle(event):
        if isinstance(event, Step) and event.total:
            write(node, {"train.py": "just now"})

    with pytest.raises(ClusterError, match=r"train\.py"):
        sync(listener=meddle)
    assert (read(node)["pkg/model.py"], read(node)["train.py"]) == ("second", "just now")
    (node / "train.py").unlink()
    write(source, {"pkg/model.py": "third"})
    sync()
    assert read(node) == read(source)


def test_a_second_sync_waits_for_the_first(sync, source, node, tmp_path):
    uploading, waiting = threading.Event(), threading.Event()

    def first(event):
        if isinstance(event, Step) and event.total:
            uploading.set()
            assert waiting.wait(20)

    with ThreadPoolExecutor() as pool:
        earlier = pool.submit(sync, "a", "b", listener=first)
        assert uploading.wait(20)
        later = sync("b", "a", listener=lambda e: isinstance(e, Notice) and waiting.set())
    assert (earlier.result().nodes[0].files, later.uploaded) == (4, 0)
    assert read(node) == read(tmp_path / "b") == CODE


def test_a_missing_source_removes_nothing(sync, source, node):
    sync()
    shutil.rmtree(source)
    with pytest.raises(SpecError, match="cannot read"):
        sync()
    assert read(node) == CODE


def test_a_rehearsal_changes_nothing_and_lets_only_replaced_runs_pass(sync, source, node, connect):
    sync()
    job, agent = connect("a", "a")
    job.call(locks.mark, "run-7", job.call(locks.workdir_lock))
    write(source, {"train.py": "changed"})
    scan = Scan(Sync(str(source), ()))
    rehearse(scan, [agent], ignore, replaced=["run-7"])
    assert read(node) == CODE
    with pytest.raises(ClusterError, match="Run run-7"):
        rehearse(scan, connect("a"), ignore, replaced=["run-8"])


@pytest.mark.parametrize("on_the_node", ["train.py", "pkg/deep/last.pt", "pkg/model.py"])
def test_a_rehearsal_refuses_what_the_sync_would(sync, source, node, connect, on_the_node):
    sync()
    shutil.rmtree(source / "pkg")
    write(source, {"pkg": "now a file"})
    rehearse(Scan(Sync(str(source), ())), connect("a"), ignore)
    write(node, {on_the_node: "the node's own"})
    rehearse(Scan(Sync(str(source), ())), connect("a"), ignore, overwrite=True)
    with pytest.raises(ClusterError, match=f"{on_the_node}.*--overwrite"):
        rehearse(Scan(Sync(str(source), ())), connect("a"), ignore)
    assert read(node) == CODE | {on_the_node: "the node's own"}


def test_the_sync_after_a_rehearsal_asks_nothing_and_sends_the_latest(
    source, node, connect, monkeypatch
):
    monkeypatch.setattr("ddplaunch.workdir.sync.push.LARGE_UPLOAD", 10)
    scan, agents, questions = Scan(Sync(str(source), ())), connect("a"), []
    for step in rehearse, push:
        step(scan, agents, ignore, confirm=lambda question: questions.append(question) or True)
        write(source, {"train.py": step.__name__})
    assert len(questions) == 1
    assert read(node) == CODE | {"train.py": "rehearse"}


def test_a_rehearsal_refuses_what_cannot_fit(source, connect):
    scan = Scan(Sync(str(source), ()))
    tree = scan.tree(before_reading=ignore)
    tree.signatures["train.py"] = f"100644 {10**18} 0"  # Reading so much would take years.
    scan.tree = lambda *_: tree
    with pytest.raises(ClusterError, match="is free"):
        rehearse(scan, connect("a"), ignore)
