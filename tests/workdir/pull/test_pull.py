import os

import pytest

from ddplaunch.errors import ClusterError, Problem
from ddplaunch.events import Step, ignore
from ddplaunch.workdir.pull import Pulled, pull
from ddplaunch.workdir.pull.destination import Destination, NotPulled
from tests.workdir.trees import read, write

BIG = "0123456789" * 300_000
IGNORED = {".gitignore": "*\n"}


def test_files_folders_globs_and_absolute_paths(connect, tmp_path, out):
    wanted = {"ckpt/1/w": "w", "ckpt/last": "-> 1", "x/y/a.log": "log", "r[1].txt": ""}
    write(tmp_path / "a [1]", {**wanted, "other": "no"})
    write(tmp_path, {"b/ckpt/v": "v", "far": "far"})
    (tmp_path / "b/ckpt/v").chmod(0o4755)
    patterns = ["ckpt/", "**/*.log", "r[1].txt", "../far", f"{tmp_path}/fa?"]
    pull(connect("a [1]", "b"), patterns, out, ignore)
    far = {f"{tmp_path}/far"[1:]: "far"}
    assert (read(out / "n0"), read(out / "n1")) == (wanted | far, {"ckpt/v": "v"} | far)
    assert (out / "n1/ckpt/v").stat().st_mode & 0o7777 == 0o755


def test_no_match_is_an_error(connect, out):
    with pytest.raises(ClusterError, match=r"Nothing matches `\*\.pt`"):
        pull(connect("a"), ["*.pt"], out, ignore)
    assert not out.exists()


def test_skips_what_is_there_and_replaces_only_its_own(connect, tmp_path, out):
    write(tmp_path / "a", dict.fromkeys(["same", "newer", "edited"], "1"))
    agents = connect("a")
    pull(agents, ["."], out, ignore)
    assert pull(agents, ["."], out, ignore).nodes == (Pulled("n0", 0, 0, skipped=3),)
    write(tmp_path / "a", dict.fromkeys(["newer", "edited", "mine", "equal"], "22"))
    write(out / "n0", {"edited": "me", "mine": "me", "equal": "22"})
    with pytest.raises(ClusterError) as failure:
        pull(agents, ["."], out, ignore)
    assert len(failure.value.problems) == 2
    expected = {"same": "1", "newer": "22", "edited": "me", "mine": "me", "equal": "22"}
    assert read(out / "n0") == expected


@pytest.mark.parametrize("changed", [False, True])
def test_resumes_only_an_unchanged_file(connect, tmp_path, out, changed):
    write(tmp_path, {"a/big": BIG})
    (agent,) = connect("a")

    def interrupt(event):
        if isinstance(event, Step) and event.done > 10**6:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        pull([agent], ["big"], out, interrupt)
    assert read(out) == IGNORED
    if changed:
        write(tmp_path, {"a/big": BIG[::-1]})
    (pulled,) = pull(connect("a"), ["big"], out, ignore).nodes
    assert pulled.bytes == len(BIG) - (0 if changed else 1 << 20)
    assert read(out / "n0") == read(tmp_path / "a")
    assert [path.name for path in (out / ".ddplaunch/pull").iterdir()] == ["ledger"]


@pytest.mark.parametrize("mode", ["a", "r+"])
def test_a_file_may_grow_on_the_way_but_not_be_rewritten(connect, tmp_path, out, mode):
    write(tmp_path, {"a/big": BIG})

    def meddle(_):
        with open(tmp_path / "a/big", mode) as file:
            file.write("x")

    if mode == "a":
        pull(connect("a"), ["big"], out, meddle)
    else:
        with pytest.raises(ClusterError, match="changed while"):
            pull(connect("a"), ["big"], out, meddle)
    assert read(out) == IGNORED | ({"n0/big": BIG} if mode == "a" else {})


def test_merge_joins_shards(connect, tmp_path, out):
    write(tmp_path, {"a/c/0": "0", "a/c/meta": "m", "b/c/1": "1", "b/c/meta": "m"})
    report = pull(connect("a", "b"), ["c"], out, ignore, merge=True)
    assert read(out) == {"c/0": "0", "c/1": "1", "c/meta": "m"}
    assert [node.files for node in report.nodes] == [2, 1]


@pytest.mark.parametrize("other", [{"c": "2"}, {"c": "22"}, {"c/x": "1"}, {"c": "-> d"}])
def test_merge_refuses_a_clash_before_it_writes(connect, tmp_path, out, other):
    write(tmp_path / "a", {"c": "1", "d": "1"})
    write(tmp_path / "b", other)
    with pytest.raises(ClusterError, match="n1: c differs from the one on n0"):
        pull(connect("a", "b"), ["."], out, ignore, merge=True)
    assert not out.exists()


def test_no_link_leads_out(connect, tmp_path, out):
    links = {"abs": "-> /etc", "up": "-> ..", "d/top": "-> ..", "d/trick": "-> top/.."}
    write(tmp_path / "a", links)
    os.mkfifo(tmp_path / "a/pipe")
    events = []
    pull(connect("a"), ["."], out, events.append)
    assert read(out) == {**IGNORED, "n0/d/top": "-> .."}
    assert sum(isinstance(event, Problem) for event in events) == 3


def test_a_link_that_is_named_is_followed(connect, tmp_path, out):
    write(tmp_path, {"disk/w": "w", "a/ckpt": f"-> {tmp_path}/disk"})
    pull(connect("a"), ["ckpt"], out, ignore)
    assert read(out) == {**IGNORED, "n0/ckpt/w": "w"}


@pytest.mark.parametrize("name", ["../x", "/x", "a/../../x", "link/x", ".ddplaunch/pull/ledger"])
def test_the_destination_refuses(out, name):
    destination = Destination(write(out, {"link": "-> .."}))
    with pytest.raises(NotPulled):
        destination.look(name)
    destination.close()
