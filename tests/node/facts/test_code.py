"""What a record keeps of the code."""

import hashlib
import subprocess

import pytest

from ddplaunch.node.facts.code import LARGE, MAX_DIFF, describe
from ddplaunch.run.record.drift import code_drift


@pytest.fixture
def git(tmp_path):
    def git(*words, **options):
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
        subprocess.run(["git", *identity, *words], cwd=tmp_path, check=True, **options)

    (tmp_path / "table.txt").write_text("a" * LARGE)
    (tmp_path / "train.py").write_text("old\n")
    git("init"), git("add", "."), git("commit", "-m", "Begin")
    return git


def test_a_large_file_is_compared_by_content_whether_committed_or_not(git, tmp_path):
    first = describe(str(tmp_path), [])
    (tmp_path / "table.txt").write_text("b" * LARGE)
    edited = describe(str(tmp_path), [])
    assert code_drift(first, edited) == "The code has changed: table.txt."
    git("commit", "-am", "Edit")
    committed = describe(str(tmp_path), [])
    assert code_drift(edited, committed) is None
    assert "table.txt" in code_drift(first, committed)


def test_a_released_record_of_a_large_file_still_matches(git, tmp_path):
    now = describe(str(tmp_path), [])
    by_size = hashlib.sha256(b"%d bytes" % LARGE).hexdigest()[:16]
    assert code_drift({**now, "files": {"table.txt": by_size}}, now) is None


def test_a_diff_names_what_it_leaves_out_and_still_applies(git, tmp_path):
    (tmp_path / "table.txt").write_text("b" * MAX_DIFF)
    (tmp_path / "train.py").write_text("new\n")
    diff = describe(str(tmp_path), [])["diff"]
    assert diff.startswith("# Too large, and left out: diff --git a/table.txt")
    git("checkout", "."), git("apply", input=diff.encode())
    assert (tmp_path / "train.py").read_text() == "new\n"
