"""The spool and the journal on a node, and the saved logs and records on the launcher."""

import os
import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import ddplaunch
from ddplaunch.node.rpc.protocol import Frame
from ddplaunch.run.record.folder import Record, new_run_id
from ddplaunch.run.record.logs import SavedLogs
from tests.support.properties import SEEDED


def new_record(folder):
    spec = ddplaunch.build_spec(folder, nodes=["a"], run="train.py")
    return Record.create(spec, new_run_id(), {"a": "key"})


def frame(text, at=0, source="0"):
    return Frame({"source": source, "stream": "stdout", "attempt": 0, "at": at}, text)


def replayed(saved, tail=None):
    return b"".join(frame.body for _, frame in saved.replay(lambda *_: True, tail))


def test_a_batch_that_a_crash_cut_short_is_fetched_again_and_not_doubled(tmp_path):
    record = new_record(tmp_path)
    with SavedLogs(record) as saved:
        saved.save("a", [frame(b"one\n")], 10, 0)
        saved.save("a", [frame(b"two\n"), frame(b"other\n", source="1")], 20, 0)
        with SavedLogs(record) as reader:
            assert (reader.saving, replayed(reader)) == (False, b"one\ntwo\nother\n")
    os.truncate(record.log("a", 0, "1", "stdout"), 2)
    with SavedLogs(record) as saved:
        assert saved.offsets == {"a": 10}
        saved.save("a", [frame(b"two\n"), frame(b"other\n", source="1")], 20, 0)
        assert replayed(saved) == b"one\ntwo\nother\n"
    assert record.log("a", 0, "0", "stdout").read_bytes() == b"one\ntwo\n"


@SEEDED
@given(st.lists(st.text("x\n", min_size=1, max_size=6), max_size=6), st.integers(0, 5))
def test_tail_gives_the_last_lines_however_they_were_cut(tmp_path_factory, chunks, count):
    with SavedLogs(new_record(tmp_path_factory.mktemp("tail"))) as saved:
        for n, chunk in enumerate(chunks):
            saved.save("a", [frame(chunk.encode())], n, 0)
        lines = "".join(chunks).splitlines(keepends=True)
        assert replayed(saved, count).decode() == "".join(lines[max(len(lines) - count, 0) :])


def test_a_node_cannot_name_a_file_outside_the_record(tmp_path):
    record = new_record(tmp_path)
    assert record.log("a", 0, "../../x", "../y").parent == record.logs / "attempt0"


def test_a_record_of_format_1_opens_whole(tmp_path):
    shutil.copytree(Path(__file__).with_name("format1"), tmp_path / ".ddplaunch")
    spec = ddplaunch.build_spec(tmp_path, name="demo", nodes=["local"])
    (record,) = ddplaunch.list_runs(spec)
    assert [(node.name, node.workdir) for node in record.spec.nodes] == [
        ("local-0", str(tmp_path)),
        ("local-1", str(tmp_path)),
    ]
    with ddplaunch.attach(spec, record.id) as run:
        output = [event for event in run.events() if isinstance(event, ddplaunch.Output)]
        assert run.verdict.failure.summary == "rank 1 on local-1 raised ValueError: no good"
    assert b"hello from 0\n" in b"".join(e.data for e in output if e.source == "0")


def test_a_record_from_a_later_release_is_refused_with_the_fix(tmp_path):
    record = new_record(tmp_path)
    (record.path / "run.json").write_text('{"format": 2}')
    with pytest.raises(ddplaunch.SpecError, match=r"format 2.*Upgrade"):
        ddplaunch.list_runs(ddplaunch.build_spec(tmp_path, nodes=["a"]))


def test_only_a_launch_leaves_its_details_in_a_record(tmp_path):
    assert Record(new_record(tmp_path).path).launch is None
    (released,) = Path(__file__).with_name("format1").iterdir()
    launch = Record(released).launch
    assert launch.facts.keys() == Record(released).keys.keys()
    assert launch.commands and launch.code["files"] and not launch.concealed


def test_logs_whose_folder_is_unusable_count_as_not_saved(tmp_path):
    record = new_record(tmp_path)
    record.logs.touch()
    with SavedLogs(record) as saved:
        assert (saved.saving, saved.offsets, replayed(saved)) == (False, {"a": 0}, b"")
