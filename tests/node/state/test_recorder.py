"""What a supervisor keeps on a node's disk."""

import os
import shutil
import threading

import pytest

from ddplaunch.node.core.entries import notice
from ddplaunch.node.rpc.protocol import Decoder, encode
from ddplaunch.node.state import recorder, spool
from ddplaunch.node.state.journal import Journal, read_state
from ddplaunch.node.state.layout import Layout
from tests.support.cluster import wait_until

OUTPUT = {"kind": "source", "source": "0", "stream": "stdout", "attempt": 0}
linux = pytest.mark.skipif(not hasattr(os, "posix_fallocate"), reason="nodes are Linux")


def read_all(folder, offset=0):
    first, bodies = None, []
    while True:
        offset, data = spool.read(folder, offset, size=1000)
        first = offset if first is None else first
        if not data:
            return first, bodies
        bodies += [frame.body for frame in Decoder().feed(data)]
        offset += len(data)


def test_a_spool_is_bounded_and_a_successor_goes_on_after_a_torn_frame(tmp_path):
    writer = spool.Spool(str(tmp_path), limit=1 << 20)
    for n in range(300):
        writer.append(encode({}, b"%9999d\n" % n))
    writer.close()
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) < 1.2 * (1 << 20)
    last = tmp_path / str(spool.segments(str(tmp_path))[-1])
    os.truncate(last, last.stat().st_size - 5)
    successor = spool.Spool(str(tmp_path), limit=1 << 20)
    successor.append(encode({}, b"299\n"))
    successor.close()
    skipped, bodies = read_all(str(tmp_path))
    assert skipped > 0
    assert [int(body) for body in bodies] == list(range(300 - len(bodies), 300))


@linux
def test_a_journal_adds_up_its_updates_across_writers(tmp_path):
    for update in ({"attempt": 0, "failures": ["a"]}, {"attempt": 1, "failures": ["b"]}):
        journal = Journal(str(tmp_path / "journal"))
        journal.write(update)
        journal.close()
    assert read_state(str(tmp_path / "journal")) == {"attempt": 1, "failures": ["a", "b"]}


@pytest.fixture
def layout(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    return Layout("key", "run")


def close(writer):
    writer.close()
    wait_until(lambda: writer.is_closed)


@linux
def test_a_deleted_folder_comes_back_with_the_whole_state(layout, tmp_path):
    writer = recorder.Recorder(layout, "123", {"peers": ["a"]})
    writer.note({"failures": ["first"]})
    writer.log(OUTPUT, b"before\n")
    wait_until(lambda: read_all(layout.spool)[1])
    (tmp_path / ".local").rename(tmp_path / "gone")
    shutil.rmtree(tmp_path / "gone")
    wait_until(lambda: read_state(layout.journal))
    writer.note({"failures": ["second"]})
    writer.log(OUTPUT, b"after\n")
    close(writer)
    state = {"peers": ["a"], "failures": ["first", "second"], "dropped": 0}
    assert read_state(layout.journal) == state
    skipped, bodies = read_all(layout.spool)
    assert (skipped > 0, bodies) == (True, [b"after\n"])
    assert os.stat(layout.token).st_mode & 0o077 == 0


@linux
def test_a_stalled_disk_costs_counted_lines_but_no_other_entry(layout, monkeypatch):
    thawed, append = threading.Event(), spool.Spool.append
    monkeypatch.setattr(spool.Spool, "append", lambda *args: thawed.wait() and append(*args))
    writer = recorder.Recorder(layout, "123", {})
    for _ in range(100):
        writer.log(OUTPUT, (b"x" * 999 + b"\n") * 200)
    writer.log(notice("kept"))
    thawed.set()
    close(writer)
    heads = [frame.head for frame in Decoder().feed(spool.read(layout.spool, 0, 1 << 25)[1])]
    kept = sum(body.count(b"\n") for body in read_all(layout.spool)[1])
    assert 0 < writer.dropped == 20000 - kept == sum(head.get("dropped", 0) for head in heads)
    assert heads[-1]["notice"] == "kept"
