import ctypes
import os
import shutil

import pytest

import ddplaunch
from ddplaunch import ClusterError, Notice, Problem, SpecError, Step
from ddplaunch.node.state import locks
from ddplaunch.workdir.sync.data import likely_data
from tests.workdir.trees import CODE, read, write

DATA = {"data/a": "first", "data/deep/b.tmp": "second", "data/empty": "", "data/to-a": "-> a"}
MB = 1 << 20
IN_OPEN = 0x20


@pytest.fixture
def source(source):
    return write(source, DATA)


@pytest.fixture
def send(source, tmp_path, connect):
    def run(*workdirs, listener=lambda _: None, overwrite=False, folder=source, **keys):
        nodes = [{"host": "local", "workdir": str(tmp_path / name)} for name in workdirs or "a"]
        spec = ddplaunch.build_spec(folder, nodes=nodes, **{"data": ["data/"], **keys})
        return ddplaunch.sync_code(spec, listener=listener, overwrite=overwrite)

    return run


def interrupt_after(amount):
    def listener(event):
        if isinstance(event, Step) and event.step == "sending data" and event.done > amount:
            raise ClusterError(Problem("", "Interrupted."))

    return listener


@pytest.fixture
def interrupted(send, source):
    """An upload of 30 MiB that has stopped after 10 MiB or more, inside its last file."""
    (source / "data/read-only").write_text("x" * MB)
    (source / "data/read-only").chmod(0o444)
    (source / "data/z").write_bytes(os.urandom(30 * MB))
    with pytest.raises(ClusterError, match="Interrupted"):
        send(listener=interrupt_after(4 * MB))


def same(one, other):
    return one.read_bytes() == other.read_bytes()


@pytest.mark.parametrize("ignored", ["", "data/\n*.tmp\n"])
@pytest.mark.parametrize("keys", [{}, {"sync": "."}])
def test_data_arrives_once_whatever_git_ignores(send, source, node, keys, ignored):
    write(source, {".gitignore": ignored})
    report = send(**keys)
    assert read(node) == (read(source) if keys else DATA)
    assert [one.files for one in report.data] == [len(DATA)]
    assert [one.files for one in report.nodes] == [len(CODE) + 1] * len(keys)
    assert send(**keys).uploaded == 0


def test_nodes_that_share_a_workdir_get_one_copy(send):
    assert sorted(one.files for one in send("a", "a", "b").data) == [0, 4, 4]


def test_a_path_keeps_its_place_in_the_project_or_else_its_name(send, source, node, tmp_path):
    write(tmp_path, {"disk/set/x": "1", "disk/w [1].pt": "2", "source/pkg/w [2].pt": "3"})
    paths = [str(tmp_path / "disk/set"), "../disk/w [1].pt", "data/deep", "pkg/w [2].pt"]
    report = send(data=[*paths, "data/deep/b.tmp"], sync="pkg")
    assert read(node) == {
        "set/x": "1",
        "w [1].pt": "2",
        "w [2].pt": "3",
        "data/deep/b.tmp": "second",
        "model.py": "two",
        "deep/empty": "",
    }
    assert (report.nodes[0].files, report.data[0].files) == (2, 4)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"data": ["dta"]}, "dta, which is no file or folder"),
        ({"data": ["."]}, "holds the project"),
        ({"data": [".git"]}, "never sent"),
        ({"data": ["data", "../disk/data"]}, "would put both"),
        ({"data": ["../disk/data"], "sync": "."}, "would both be data"),
    ],
)
def test_a_bad_path_is_refused_before_any_node_changes(send, node, tmp_path, keys, words):
    write(tmp_path, {"disk/data/x": "", "source/.git/x": ""})
    with pytest.raises(SpecError, match=words):
        send(**keys)
    assert not node.exists()


def test_links_that_would_break_on_a_node_are_followed(send, source, node, tmp_path):
    links = {"disk/set/model": "-> ../blobs/1", "disk/set/all": f"-> {tmp_path}/disk/blobs"}
    write(tmp_path, {"disk/blobs/1": "weights", "disk/set/there": "-> /no/such", **links})
    write(source, {"big": "-> ../disk"})
    send(data=["big/set"], sync=".")
    assert read(node / "big/set") == {
        "model": "weights",
        "all/1": "weights",
        "there": "-> /no/such",
    }
    assert not (node / "big").is_symlink()
    write(tmp_path, {"disk/blobs/circle": "-> ../set"})
    with pytest.raises(SpecError, match="leads back"):
        send(data=["big/set"])


@pytest.mark.parametrize("first", [{}, {"data": []}])
@pytest.mark.parametrize("then", [{}, {"data": []}])
def test_data_is_never_removed(send, source, node, first, then):
    send(sync=".", **first)
    send(sync=".")
    send(sync=".", **then)
    shutil.rmtree(source / "data/deep")
    kept = send(sync=".", **then)
    assert list((kept.data or kept.nodes)[0].kept) == ["data/deep/b.tmp"]
    shutil.rmtree(source / "data")
    send(sync=".", data=[])
    assert read(node) == CODE | DATA


def test_a_new_version_replaces_the_old_and_what_a_node_lost_comes_again(send, source, node):
    send()
    write(source, {"data/a": "later"})
    (node / "data/deep/b.tmp").unlink()
    assert send().data[0].files == 2
    assert read(node) == DATA | {"data/a": "later"}


@pytest.mark.parametrize("sent_before", [False, True])
def test_what_was_changed_on_a_node_is_not_overwritten(send, node, tmp_path, sent_before):
    if sent_before:
        send()
    write(node, {"data/a": "cleaned"})
    with pytest.raises(ClusterError, match=r"Edited on the node.*data/a.*--overwrite"):
        send("a", "b")
    assert (read(node)["data/a"], read(tmp_path / "b")) == ("cleaned", {})
    send(overwrite=True)
    (saved,) = node.glob(".ddplaunch/data/overwritten/*/data/a")
    assert (read(node), saved.read_text()) == (DATA, "cleaned")


def test_a_copy_that_is_there_already_is_left_as_it_is(send, node):
    write(node, DATA)
    (node / "data/a").chmod(0o400)
    assert send().data[0].files == 0
    assert (node / "data/a").stat().st_mode & 0o777 == 0o400


def test_a_running_jobs_data_is_not_changed(send, source, connect):
    send()
    (job,) = connect("a")
    job.call(locks.mark, "run-7", job.call(locks.workdir_lock))
    send()
    write(source, {"data/new": ""})
    with pytest.raises(ClusterError, match=r"Run run-7.*its data"):
        send()


def test_a_workdir_that_is_the_project_needs_nothing(send, source):
    write(source, {"data/out": "-> ../train.py"})
    before = read(source)
    assert (send("source").uploaded, read(source)) == (0, before)


def test_unchanged_data_is_not_read_again_even_by_two_specs_in_turn(
    send, source, node, monkeypatch
):
    monkeypatch.setattr("ddplaunch.workdir.sync.scan._SETTLING_NS", 0)
    write(source, {"other/c": "third"})
    send(), send(data=["other"])
    write(source, {"data/new": "x"})
    files = [root / name for root in (source, node) for name in ("data/a", "other/c")]
    libc = ctypes.CDLL(None)
    with open(libc.inotify_init1(os.O_NONBLOCK), "rb", buffering=0) as opened:
        for file in files:
            libc.inotify_add_watch(opened.fileno(), bytes(file), IN_OPEN)
        assert (send().data[0].files, send(data=["other"]).data[0].files) == (1, 0)
        assert not opened.read(4096)
        files[-1].read_text()
        assert opened.read(4096)


@pytest.mark.usefixtures("interrupted")
def test_an_upload_resumes_inside_a_file_and_shows_nothing_until_it_ends(send, source, node):
    assert read(node) == {}
    events = []
    assert send(listener=events.append).uploaded < 22 * MB
    assert any("before an interruption" in e.text for e in events if isinstance(e, Notice))
    assert all(same(source / name, node / name) for name in (*DATA, "data/z", "data/read-only"))
    assert not (node / ".ddplaunch/data/incoming").exists()


@pytest.mark.usefixtures("interrupted")
def test_the_beginning_of_another_version_is_not_resumed(send, source, node):
    (source / "data/z").write_bytes(os.urandom(30 * MB))
    send()
    assert same(source / "data/z", node / "data/z")
    assert not (node / ".ddplaunch/data/incoming").exists()


@pytest.mark.usefixtures("interrupted")
def test_a_damaged_beginning_is_noticed(send, source, node):
    with pytest.raises(ClusterError, match="Interrupted"):  # Waits for the first one's lock.
        send(listener=interrupt_after(-1))
    staged = max(node.glob(".ddplaunch/data/incoming/*"), key=lambda path: path.lstat().st_size)
    with staged.open("r+b") as file:
        file.write(bytes(100))
    with pytest.raises(ClusterError, match="data/z was damaged"):
        send()
    assert read(node) == {}
    send()
    assert same(source / "data/z", node / "data/z")


@pytest.mark.parametrize(
    ("ignored", "likely"),
    [("data/", ["data/"]), ("/data/*", ["data/"]), ("__pycache__\ndatasets/\npkg/", [])],
)
def test_an_ignored_data_folder_is_proposed(source, ignored, likely):
    write(source, {".gitignore": ignored, "data/__pycache__/a.pyc": "", "datasets/.gitkeep": ""})
    assert likely_data(source) == likely
