"""One node's files: logs, links, damaged copies, and what survives a loss of power."""

import os
import sys
import time

import pytest

from ddplaunch.node.checkpoints import scan
from ddplaunch.node.checkpoints.folder import Folder
from ddplaunch.node.checkpoints.store import Store
from tests.support.cluster import wait_until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="nodes are Linux")
UNCHANGED = {"written": {}, "deleted": []}
SNAPSHOTS = [{"id": "a", "sequence": 1}]


@pytest.fixture
def store(tmp_path):
    (tmp_path / "out").mkdir()
    store = Store(str(tmp_path), "job")
    yield store
    store.close()


def running(tmp_path, store, *patterns):
    folder = Folder(str(tmp_path), list(patterns or ["out"]), store)
    folder.ranks_starting()
    return folder


def capture(folder, jobs=True):
    return folder.capture(None, jobs, check=lambda: None)


def captured(folder):
    return capture(folder)[0]["written"]


def snapshot(folder):
    changes = capture(folder)[0]
    folder.adopt(SNAPSHOTS, includes_capture=True)
    return changes


def look(folder):
    return folder.look(folder.compare())


def restore(folder, files):
    return folder.restore(files, SNAPSHOTS, 0, "attempt", check=lambda: None)


def test_logs_hold_no_snapshot_up_and_are_left_alone(tmp_path, store):
    folder = running(tmp_path, store)
    names = ("events.out.tfevents.1", "metrics.csv", "held.txt")
    with (tmp_path / "out/held.txt").open("w") as held:
        for step in range(3):
            print(step, file=held, flush=True)
            for name in names[:2]:
                with (tmp_path / "out" / name).open("a") as log:
                    print(step, file=log)
            folder.compare()
        (tmp_path / "out/latest.txt").write_text("20\n")
        files = captured(folder)
    assert sorted(files) == ["out", "out/latest.txt"]
    assert restore(folder, files) == []
    assert [(tmp_path / "out" / name).read_text() for name in names] == ["0\n1\n2\n"] * 3


def test_a_checkpoint_that_is_open_holds_it_up_however_long(tmp_path, store, monkeypatch):
    monkeypatch.setattr(scan, "OPEN_TEXT_IS_LOG", -1)
    (tmp_path / "out/state.json").write_text("{}\n")
    folder = running(tmp_path, store)
    restore(folder, captured(folder))
    folder.ranks_starting()
    with (tmp_path / "out/state.json").open("w") as file:
        print("{", file=file, flush=True)
        assert look(folder)["still_for"] == 0
        assert capture(folder) is None


def test_globs_links_modes_and_odd_names_come_back(tmp_path, store):
    odd = os.fsdecode(b"step-1/it's \xff*")
    (tmp_path / "step-1").mkdir()
    (tmp_path / odd).write_text("weights")
    (tmp_path / odd).chmod(0o640)
    (tmp_path / "step-last").symlink_to("step-1")
    (tmp_path / "train.py").touch()
    os.utime(tmp_path / "step-1", (1, 1))
    folder = running(tmp_path, store, "step-*")
    files, modified = captured(folder), (tmp_path / odd).stat().st_mtime_ns
    assert sorted(files) == ["step-1", odd, "step-last"]
    (tmp_path / "step-1").rename(tmp_path / "step-2")
    (tmp_path / "step-last").unlink()
    [aside] = restore(folder, files)
    status = (tmp_path / odd).stat()
    assert (status.st_mode & 0o777, status.st_mtime_ns) == (0o640, modified)
    assert ((tmp_path / "step-1").stat().st_mtime, look(folder)["changes"]) == (1, 0)
    assert os.readlink(tmp_path / "step-last") == "step-1"
    assert (tmp_path / aside / odd.replace("-1", "-2")).read_text() == "weights"
    assert not (tmp_path / "step-2").exists()


def test_a_damaged_copy_is_never_put_in_place(tmp_path, store):
    (tmp_path / "out/model").write_text("weights")
    folder = running(tmp_path, store)
    files = captured(folder)
    (tmp_path / "out/model").unlink()
    with open(f"{store.folder}/contents/{files['out/model']['content']}", "w") as copy:
        copy.write("\0" * 7)
    with pytest.raises(OSError, match="damaged"):
        restore(folder, files)
    assert (os.listdir(tmp_path / "out"), store.copies()) == ([], set())


def test_after_a_loss_of_power_nothing_that_the_job_wrote_last_is_trusted(tmp_path, store):
    folder = running(tmp_path, store)
    folder.save()
    (tmp_path / "out/model").write_text("perhaps torn")
    rebooted = Folder(str(tmp_path), ["out"], store)
    seen = look(rebooted)
    assert (seen["written"], seen["whole"], seen["orderly"]) == (1, False, False)
    assert capture(rebooted, jobs=False) == (UNCHANGED, False)


@pytest.mark.parametrize(
    ("written", "seconds"), [(b"", 59), (b"\0" * 10**7, 61)], ids=["empty", "long"]
)
def test_a_slow_save_is_no_log(tmp_path, store, monkeypatch, written, seconds):
    folder = running(tmp_path, store)
    with (tmp_path / "out/optimizer.pt").open("wb", buffering=0) as file:
        file.write(written)
        folder.compare()
        later = time.monotonic() + seconds
        monkeypatch.setattr(time, "monotonic", lambda: later)
        assert (look(folder)["busiest"], capture(folder)) == ("out/optimizer.pt", None)


def test_a_log_is_recognised_though_snapshots_come_between_its_lines(tmp_path, store):
    folder = running(tmp_path, store)
    for _ in range(4):
        with (tmp_path / "out/metrics.csv").open("a") as log:
            log.write("1,2\n")
        changes = snapshot(folder)
        folder.compare()
    assert changes == UNCHANGED


def test_an_open_log_that_a_restart_has_closed_holds_no_later_snapshot_up(
    tmp_path, store, monkeypatch
):
    monkeypatch.setattr(scan, "OPEN_TEXT_IS_LOG", -1)
    folder = running(tmp_path, store)
    with (tmp_path / "out/stderr.txt").open("w"):
        folder.compare()
    folder.ranks_ended(time.monotonic(), orderly=True, finished=False)
    restore(folder, captured(folder))
    folder = running(tmp_path, store)
    with (tmp_path / "out/stderr.txt").open("w") as log:
        print("again", file=log, flush=True)
        (tmp_path / "out/model").write_text("weights")
        assert "out/model" in captured(folder)


def test_what_the_job_deleted_is_not_the_users_doing_when_the_folder_changes_again(tmp_path, store):
    folder = running(tmp_path, store, "*.pt")
    (tmp_path / "1.pt").write_text("good")
    snapshot(folder)
    (tmp_path / "1.pt").unlink()
    folder.ranks_ended(time.monotonic(), orderly=False, finished=False)
    folder.compare()
    wait_until(lambda: folder.now() > folder.state["ending"]["at"])
    (tmp_path / "train.py").touch()
    assert capture(Folder(str(tmp_path), ["*.pt"], store), jobs=False) == (UNCHANGED, False)


def test_a_restore_that_is_killed_leaves_no_change_of_the_users(tmp_path, store):
    (tmp_path / "out/model").write_text("weights")
    folder = running(tmp_path, store)
    restore(folder, captured(folder))
    found = []

    def as_the_next_run_would_find_it():
        folder.now()
        found.append(capture(Folder(str(tmp_path), ["out"], store), jobs=False))

    folder.state["ending"]["at"] = 0
    folder.save()
    folder.restore({}, SNAPSHOTS, 0, "attempt", check=as_the_next_run_would_find_it)
    assert found == [(UNCHANGED, False)] * 2


def test_a_file_outside_narrower_patterns_is_not_overwritten(tmp_path, store):
    (tmp_path / "best.pt").write_text("old")
    files = captured(running(tmp_path, store, "out", "best.pt"))
    (tmp_path / "best.pt").write_text("newer")
    [aside] = restore(running(tmp_path, store, "out"), files)
    assert (tmp_path / aside / "best.pt").read_text() == "newer"


@pytest.mark.parametrize("pattern", ["out", "out/*", "**/a.pt", "o?t/1", "*.pt", "x[1]", "ou"])
def test_a_pattern_covers_what_it_lists_and_no_other_folder(tmp_path, pattern):
    for path in ("out/1/a.pt", "a.pt", "x[1]/b", "outer/b"):
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).touch()
    assert all(scan.may_cover(pattern, path) for path in scan.walk(str(tmp_path), [pattern]))
    assert not scan.may_cover(pattern, "outer/b")
