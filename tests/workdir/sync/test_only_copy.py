"""A sync never removes or replaces what may be the only copy."""

import json
import os
import shutil

import pytest

from ddplaunch.errors import ClusterError, Problem
from ddplaunch.events import Notice, Step
from ddplaunch.node.files.sync.protection import LARGE
from ddplaunch.node.state import locks
from tests.support.cluster import wait_until
from tests.workdir.trees import CODE, read, write

DATA = {"data/a": "samples " * 100, "data/deep/b": "labels"}
POINTER = "version https://git-lfs.github.com/spec/v1\n"


def in_trash(node):
    trash = read(node / ".ddplaunch/sync/removed")
    return {path.partition("/")[2]: text for path, text in trash.items()}


def as_version_0_1_wrote_it(node):
    path = node / ".ddplaunch/sync/record"
    record = json.loads(path.read_text())
    keys = "version", "paths", "signatures", "stamps", "found"
    path.write_text(json.dumps({key: record[key] for key in keys}))


def test_what_is_removed_is_listed_and_can_be_had_back_for_a_week(sync, source, node):
    sync()
    shutil.rmtree(source / "pkg")
    events, removed = [], {"pkg/deep/empty": "", "pkg/model.py": "two"}
    assert sync(listener=events.append).nodes[0].removed_paths == tuple(removed)
    assert any("pkg/deep/empty, pkg/model.py" in e.text for e in events if isinstance(e, Notice))
    assert not (node / "pkg").exists()
    write(source, {"train.py": "two"})
    sync()
    assert in_trash(node) == removed
    os.utime(next(node.glob(".ddplaunch/sync/removed/*")), (0, 0))
    write(source, {"train.py": "three"})
    sync()
    assert in_trash(node) == {}


@pytest.mark.parametrize("exclude", [(), ("!data/",)])
@pytest.mark.parametrize("then", ["nothing", "old record", "rule deleted"])
def test_ignored_data_stays(sync, source, node, exclude, then):
    write(source, {".gitignore": "data/\n", **DATA})
    sync(exclude=("!data/",))
    shutil.rmtree(source / "data")
    if then == "old record":
        as_version_0_1_wrote_it(node)
    if then == "rule deleted":
        (source / ".gitignore").unlink()
    (source / "latest").unlink()
    events = []
    assert sync(exclude=exclude, listener=events.append).nodes[0].kept == dict.fromkeys(
        DATA, "ignored"
    )
    assert any("data/a, data/deep/b" in e.what for e in events if isinstance(e, Problem))
    write(source, {"train.py": "later"})
    sync(exclude=exclude)
    assert read(node) == read(source) | DATA


def test_data_that_its_own_gitignore_hid_stays(sync, source, node):
    write(source, {"data/.gitignore": "*\n", **DATA})
    sync(exclude=("!data/**",))
    shutil.rmtree(source / "data")
    assert sync().nodes[0].removed == 0
    assert DATA.items() <= read(node).items()


@pytest.mark.parametrize(
    "sizes",
    [
        {"model.pt": LARGE},
        {"set/shard": LARGE, "set/deep/index": 1},
        {f"pkg/{number}.jpg": LARGE // 100 for number in range(100)},
    ],
)
def test_what_is_large_stays(sync, source, node, sizes):
    write(source, {name: "x" * size for name, size in sizes.items()})
    sync()
    for name in *sizes, "train.py":
        (source / name).unlink()
    shutil.rmtree(source / "set", ignore_errors=True)
    (synced,) = sync().nodes
    assert (synced.removed_paths, synced.kept) == (("train.py",), dict.fromkeys(sizes, "large"))
    assert {name: (node / name).stat().st_size for name in sizes} == sizes


@pytest.mark.parametrize("old_record", [False, True])
@pytest.mark.parametrize("files", [{}, {"train.py": "another project", "other.py": ""}])
def test_another_folder_removes_nothing(sync, node, tmp_path, files, old_record):
    sync()
    if old_record:
        as_version_0_1_wrote_it(node)
    (tmp_path / "other").mkdir()
    (synced,) = sync(source=write(tmp_path / "other", files)).nodes
    assert synced.kept == dict.fromkeys(CODE.keys() - files, "other source")
    assert read(node) == CODE | files
    assert in_trash(node) == {name: CODE[name] for name in CODE.keys() & files}


def test_a_folder_that_has_become_empty_removes_nothing(sync, source, node):
    sync()
    shutil.rmtree(source)
    source.mkdir()
    sync()
    assert read(node) == CODE


def test_a_fresh_clone_leaves_what_it_never_had_and_removes_what_it_deletes(
    sync, source, node, tmp_path
):
    write(source, {"uncommitted.py": "work"})
    sync()
    clone = write(tmp_path / "clone", CODE)
    sync(source=clone)
    (clone / "train.py").unlink()
    sync(source=clone)
    assert read(node) == read(clone) | {"uncommitted.py": "work"}


@pytest.mark.parametrize("kind", ["large", "ignored", "ignored, in an old record"])
@pytest.mark.parametrize("new", [{"w.pt": POINTER}, {"w.pt": "-> /disk/w.pt"}, {"w.pt/0": "0"}])
def test_data_is_not_replaced_by_a_stand_in(sync, source, node, tmp_path, kind, new):
    weights = "w" * (LARGE if kind == "large" else 1000)
    write(source, {".gitignore": "*.pt\n" * (kind != "large"), "w.pt": weights})
    sync(exclude=("!w.pt",))
    if "old record" in kind:
        as_version_0_1_wrote_it(node)
    (source / "w.pt").unlink()
    write(source, {**new, "train.py": "changed"})
    with pytest.raises(ClusterError, match=r"Large or ignored.*w\.pt.*--overwrite"):
        sync(exclude=("!w.pt",))
    assert (read(node)["w.pt"] == weights, read(node)["train.py"]) == (True, "one")
    sync(exclude=("!w.pt",), overwrite=True)
    assert read(node) == read(source)
    (saved,) = node.glob(".ddplaunch/sync/overwritten/*/w.pt")
    assert saved.stat().st_size == len(weights)


def test_a_small_file_that_a_pointer_replaces_can_be_had_back(sync, source, node):
    for text in "w" * 1000, POINTER:
        write(source, {"w.pt": text})
        sync()
    assert (read(node)["w.pt"], in_trash(node)) == (POINTER, {"w.pt": "w" * 1000})


def test_a_large_file_is_replaced_by_its_next_version_but_not_by_anothers(
    sync, source, node, tmp_path
):
    for letter in "ab":
        write(source, {"w.pt": letter * LARGE})
        sync()
    with pytest.raises(ClusterError, match="Large or ignored"):
        sync(source=write(tmp_path / "other", {"w.pt": "c" * LARGE}))
    assert set(read(node)["w.pt"]) == {"b"}


def test_a_folder_of_data_is_not_replaced_by_a_link(sync, source, node):
    write(source, {".gitignore": "data/\n", **DATA})
    sync(exclude=("!data/",))
    shutil.rmtree(source / "data")
    write(source, {"data": "-> /disk/data", "train.py": "changed"})
    with pytest.raises(ClusterError, match=r"data/a.*--overwrite"):
        sync()
    assert (CODE | DATA).items() <= read(node).items()


def test_only_a_real_removal_disturbs_a_running_job(sync, source, connect):
    write(source, {"w.pt": "w" * LARGE})
    sync()
    (job,) = connect("a")
    job.call(locks.mark, "run-7", job.call(locks.workdir_lock))
    (source / "w.pt").unlink()
    assert sync().nodes[0].kept == {"w.pt": "large"}
    (source / "train.py").unlink()
    with pytest.raises(ClusterError, match="Run run-7"):
        sync()


def test_removals_are_listed_even_if_another_node_fails(sync, source, node, tmp_path):
    sync("a", "b")
    (source / "latest").unlink()
    write(source, {"train.py": "changed"})
    events = []

    def meddle(event):
        events.append(event)
        if isinstance(event, Step) and event.node == "n1" and event.total and not event.done:
            wait_until(lambda: (node / "train.py").read_text() == "changed")
            write(tmp_path / "b", {"train.py": "just now"})

    with pytest.raises(ClusterError, match="n1"):
        sync("a", "b", listener=meddle)
    assert any("n0: removed latest" in e.text for e in events if isinstance(e, Notice))
