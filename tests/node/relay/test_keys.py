"""authorized_keys ends byte for byte as it began."""

import itertools
import os
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from ddplaunch.node.relay import keys
from ddplaunch.node.state.layout import Layout

MINE = b"ssh-ed25519 AAAA me@laptop"
pytestmark = pytest.mark.skipif(not os.path.exists("/proc/self"), reason="nodes run Linux")


def line(node):
    return f'restrict,command="x" ssh-ed25519 AAAA ddplaunch:machine{node}:{node}:run'


def remove(text, node):
    return keys.without(text, lambda machine, where: where.key == node)


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.setattr("pwd.getpwuid", lambda _: SimpleNamespace(pw_dir=str(tmp_path)))
    return tmp_path / ".ssh/authorized_keys"


@pytest.mark.parametrize("before", [b"", b"\n", MINE, MINE + b"\n", b"# \xff\r\n\n" + MINE + b"\r"])
@pytest.mark.parametrize("order", list(itertools.permutations("abc")))
def test_lines_leave_in_any_order(before, order):
    text = before
    for node in "abc":
        text = keys.with_line(text, line(node), None)
    assert text.startswith(before)
    assert text.count(b"\nrestrict,") == 2 + bool(before)
    for node in order:
        assert line(node).encode() in text
        text, _ = remove(text, node)
    assert text == before


def test_a_key_that_the_user_adds_meanwhile_stays_on_a_line_of_its_own():
    text = keys.with_line(MINE, line("a"), None) + b"ssh-rsa BBBB\n"
    assert remove(text, "a") == (MINE + b"\nssh-rsa BBBB\n", None)
    text = keys.with_line(b"", line("a"), keys.NO_FOLDER) + MINE
    assert remove(text, "a") == (MINE, None)


@pytest.mark.parametrize("has_folder", [False, True])
def test_what_was_made_for_the_key_goes_with_it(file, has_folder):
    if has_folder:
        file.parent.mkdir()
    keys.authorize(Layout("a", "run"), "ssh-ed25519 AAAA")
    assert file.stat().st_mode & 0o777 == 0o600
    keys.revoke("a")
    assert not file.exists()
    assert file.parent.exists() == has_folder


def test_a_link_stays_a_link(file, tmp_path):
    target = tmp_path / "keys"
    target.write_bytes(MINE)
    file.parent.mkdir()
    file.symlink_to(target)
    keys.authorize(Layout("a", "run"), "ssh-ed25519 AAAA")
    keys.revoke("a")
    assert file.is_symlink()
    assert target.read_bytes() == MINE


def test_another_machines_line_stays_unless_it_is_this_node_before_a_reboot(file):
    file.parent.mkdir()
    theirs = keys.with_line(MINE, line("b"), None)
    file.write_bytes(keys.with_line(theirs, line("a"), None))
    keys.revoke("a")
    assert file.read_bytes() == theirs


def test_edits_at_the_same_moment_lose_nothing(file):
    file.parent.mkdir()
    file.write_bytes(MINE)
    nodes = [f"node{n}" for n in range(16)]
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(lambda node: keys.authorize(Layout(node, "run"), "ssh-ed25519 A"), nodes))
        assert len(file.read_bytes().splitlines()) == 17
        list(pool.map(keys.revoke, nodes))
    assert file.read_bytes() == MINE
