"""`pull` never replaces a whole copy with one that is being written."""

import ctypes
import io
import json
import mmap
import os
import pickle
import subprocess
import sys
import threading
import zipfile
from contextlib import contextmanager

import pytest

from ddplaunch.errors import ClusterError, Problem
from ddplaunch.events import ignore
from ddplaunch.workdir.pull import pull
from tests.support.cluster import wait_until
from tests.workdir.trees import read, write

SIZE = 200_000
SAVE = """
import sys, torch

class Pausing:
    def __init__(self, file):
        self.file, self.flush = file, file.flush

    def write(self, data):
        self.file.write(data)
        if len(data) > 100_000:
            self.flush()
            print("paused", flush=True)
            input()

torch.save([torch.rand(50_000)], "last.pt")
print("saved", flush=True)
input()
with open("last.pt", "wb") as file:
    torch.save([torch.rand(100_000)], Pausing(file))
"""


def as_zip(data):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(zipfile.ZipInfo("weights"), data)
    return buffer.getvalue()


def as_safetensors(data):
    header = json.dumps({"__metadata__": {}, "w": {"data_offsets": [0, len(data)]}}).encode()
    return len(header).to_bytes(8, "little") + header + data


FORMATS = {
    "w.pt": as_zip,
    "w.safetensors": as_safetensors,
    "w.pkl": lambda data: pickle.dumps(data.hex()),
    "w.json": lambda data: json.dumps([data.hex()]).encode(),
}


@pytest.fixture
def node(tmp_path):
    (tmp_path / "a").mkdir()
    return tmp_path / "a"


@pytest.fixture
def fetch(connect, node, out):
    agents = connect("a")
    return lambda *patterns, listener=ignore: pull(agents, patterns or ["."], out, listener)


@contextmanager
def mapped(path):
    """Python's own mmap would keep a descriptor open."""
    libc = ctypes.CDLL(None)
    libc.mmap.restype = ctypes.c_void_p
    with path.open("r+b") as file:
        flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_SHARED
        address = libc.mmap(None, ctypes.c_size_t(SIZE), *flags, file.fileno(), ctypes.c_long(0))
    try:
        yield (ctypes.c_char * SIZE).from_address(address)
    finally:
        libc.munmap(ctypes.c_void_p(address), ctypes.c_size_t(SIZE))


needs_proc = pytest.mark.skipif(sys.platform != "linux", reason="nodes are Linux")


@needs_proc
@pytest.mark.parametrize("end", ["finishes", "dies"])
def test_torch_save_pauses_in_mid_write(fetch, node, out, end):
    command = [sys.executable, "-c", SAVE]
    with subprocess.Popen(command, cwd=node, stdin=-1, stdout=-1, bufsize=0) as writer:
        assert writer.stdout.readline() == b"saved\n"
        fetch()
        good = (node / "last.pt").read_bytes()
        writer.stdin.write(b"\n")
        assert writer.stdout.readline() == b"paused\n"
        with pytest.raises(ClusterError, match=r"last\.pt is being written"):
            fetch()
        writer.stdin.write(b"\n") if end == "finishes" else writer.kill()
        writer.wait()
    assert (out / "n0/last.pt").read_bytes() == good
    if end == "finishes":
        fetch()
        good = (node / "last.pt").read_bytes()
    else:
        with pytest.raises(ClusterError, match="incomplete"):
            fetch()
    assert (out / "n0/last.pt").read_bytes() == good


@needs_proc
@pytest.mark.parametrize("mode", ["wb", "r+b"])
def test_a_file_of_no_known_format_is_held_open(fetch, node, out, mode):
    write(node, {"w": "1" * SIZE})
    fetch()
    with (node / "w").open(mode, buffering=0) as file:
        file.write(b"2" * 2 * SIZE)
        with pytest.raises(ClusterError, match="w is being written"):
            fetch()
        assert read(out / "n0") == {"w": "1" * SIZE}
    with (node / "w").open("rb"):
        fetch()
    assert read(out / "n0") == read(node)


@needs_proc
def test_a_file_is_written_through_memory(fetch, node, out):
    write(node, {"w": "1" * SIZE})
    with mapped(node / "w") as memory:
        memory[0] = b"2"
        assert fetch().nodes[0].unfinished == ("w",)
        memory[1] = b"2"  # On a page that is dirty already, which leaves the file's times alone.
        with pytest.raises(ClusterError, match="w is being written"):
            fetch()
        assert read(out / "n0")["w"][:2] == "21"
    fetch()
    assert read(out / "n0") == read(node)


def test_a_file_is_reopened_for_each_piece(fetch, node, out, monkeypatch):
    write(node, {"w": "1", "other": "1"})
    fetch()
    monkeypatch.setattr("ddplaunch.workdir.pull.QUIET", 1)
    write(node, {"w": "22", "other": "22"})
    done = threading.Event()

    def append():
        while not done.wait(0.05):
            with (node / "w").open("a") as file:
                file.write("2")

    threading.Thread(target=append).start()
    try:
        with pytest.raises(ClusterError, match="w is being written"):
            fetch()
    finally:
        done.set()
    assert read(out / "n0") == {"w": "1", "other": "22"}


@pytest.mark.parametrize("name", FORMATS)
def test_a_known_format_shows_whether_it_is_whole(fetch, node, out, name):
    good, smaller, larger = (FORMATS[name](os.urandom(n * SIZE)) for n in (2, 1, 4))
    (node / name).write_bytes(good)
    fetch()
    for torn in b"", larger[:3], larger[:SIZE], larger[:-9]:
        (node / name).write_bytes(torn)
        with pytest.raises(ClusterError, match="incomplete or damaged"):
            fetch()
        assert (out / "n0" / name).read_bytes() == good
    (node / name).write_bytes(smaller)
    fetch()
    assert (out / "n0" / name).read_bytes() == smaller


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b"1" * SIZE, b"2" * (SIZE - 1)),
        (b"log\nlog\n", b"log\n"),
        (b"1", b""),
        (as_zip(b"1" * SIZE), as_zip(b"1" * SIZE).replace(b"1" * 99, b"2" * 99, 1)),
        (as_zip(b"1" * SIZE) * 3, as_zip(b"2" * SIZE) * 2),
        (as_zip(b"1" * SIZE), as_zip(b"1" * SIZE) + as_zip(b"2" * SIZE)[:-99]),
    ],
    ids=["shrunk", "truncated", "emptied", "half rewritten", "archives missing", "torn addition"],
)
def test_what_a_dead_writer_left_replaces_nothing(fetch, node, out, old, new):
    (node / "w").write_bytes(old)
    fetch()
    (node / "w").write_bytes(new)
    with pytest.raises(ClusterError, match="earlier copy was kept"):
        fetch()
    assert (out / "n0/w").read_bytes() == old


def test_a_small_file_may_shrink(fetch, node, out):
    for text in "loss 10.25", "loss 0.5":
        write(node, {"result": text})
        fetch()
        assert read(out / "n0") == {"result": text}


def test_a_link_does_not_replace_a_checkpoint(fetch, node, out):
    write(node, {"last": "1" * SIZE})
    fetch()
    (node / "last").unlink()
    write(node, {"last": "-> gone"})
    with pytest.raises(ClusterError, match="has become a link"):
        fetch()
    assert read(out / "n0") == {"last": "1" * SIZE}


@needs_proc
def test_an_open_log_comes_again_and_again_and_holds_nothing_back(fetch, node, out):
    with (node / "log").open("w", buffering=1) as log:
        for step, line in enumerate(["", "one\n", "two\n", ""]):
            log.write(line)
            write(node, {"step": str(step)})
            events = []
            assert fetch(listener=events.append).nodes[0].unfinished == ("log",)
            assert any("incomplete: log" in e.what for e in events if isinstance(e, Problem))
            assert read(out / "n0") == read(node)
    assert fetch().nodes[0].unfinished == ()


@needs_proc
def test_a_torn_checkpoint_never_gets_its_name(fetch, node, out):
    torn = as_zip(b"1" * SIZE)[:-99]
    with (node / "w.pt").open("wb", buffering=0) as file:
        file.write(torn)
        with pytest.raises(ClusterError, match="being written"):
            fetch()
    for step in "12":
        write(node, {"step": step})
        with pytest.raises(ClusterError, match=r"w\.pt\.incomplete"):
            fetch()
        assert sorted(os.listdir(out / "n0")) == ["step", "w.pt.incomplete"]
        assert (out / "n0/step").read_text() == step
    assert (out / "n0/w.pt.incomplete").read_bytes() == torn


@needs_proc
@pytest.mark.parametrize("merge", [False, True])
@pytest.mark.parametrize("second", ["being written", "not begun"])
def test_shards_are_replaced_together(connect, tmp_path, out, merge, second):
    shards = ["a/c/model/__0_0.distcp", "b/c/model/__1_0.distcp"]
    write(tmp_path, dict.fromkeys([*shards, "a/c/meta", "a/note"], "old"))
    for shard in shards:
        os.utime(tmp_path / shard, (1000, 1000))
    agents = connect("a", "b")

    def copies():
        return sorted(text for name, text in read(out).items() if name != ".gitignore")

    pull(agents, ["c", "note"], out, ignore, merge=merge)
    write(tmp_path, {shards[0]: "new", "a/c/meta": "new", "a/note": "another pattern"})
    mode = "w" if second == "being written" else "r"
    with (tmp_path / shards[1]).open(mode), pytest.raises(ClusterError, match=r"__1_0\.distcp"):
        pull(agents, ["c", "note"], out, ignore, merge=merge)
    assert copies() == ["another pattern", "old", "old", "old"]
    write(tmp_path, {shards[1]: "new"})
    report = pull(agents, ["c"], out, ignore, merge=merge)
    assert copies() == ["another pattern", "new", "new", "new"]
    assert [node.bytes for node in report.nodes] == [0, 3]


def test_a_shard_that_was_pulled_first_does_not_hold_back_the_rest(fetch, node, out):
    shards = ["rank0.pt", "rank1.pt"]
    write(node, dict.fromkeys(shards, "old"))
    for shard in shards:
        os.utime(node / shard, (1000, 1000))
    fetch()
    write(node, dict.fromkeys(shards, "new"))
    fetch("rank0.pt")
    fetch()
    assert read(out / "n0") == read(node)


def test_a_save_that_ends_while_it_is_watched_is_pulled(fetch, node, out, monkeypatch):
    (node / "w.pt").write_bytes(as_zip(b"1"))
    fetch()
    monkeypatch.setattr("ddplaunch.workdir.pull.QUIET", 2)
    (node / "w.pt").write_bytes(b"")
    saver = threading.Timer(0.3, (node / "w.pt").write_bytes, [as_zip(b"2")])
    saver.start()
    assert fetch().nodes[0].unfinished == ()
    assert (out / "n0/w.pt").read_bytes() == as_zip(b"2")


def test_a_writer_on_another_node_of_a_shared_disk(cluster):
    first, second = (cluster.host(f"gpu{n}", shared_home=True) for n in (1, 2))
    first.write("w", "1")
    cluster.spec()
    assert cluster.ddplaunch("pull", "w", "--merge").returncode == 0
    writer = cluster.start("exec", "--nodes", "gpu2", "--", "exec 3>w; echo 22 >&3; sleep 170")
    wait_until(lambda: (second.home / "w").read_text() == "22\n", 60)
    pulled = cluster.ddplaunch("pull", "w", "--merge")
    writer.kill()
    assert (pulled.returncode, "w is being written" in pulled.stderr) == (3, True)
    assert (cluster.project / "pulled/w").read_text() == "1"
