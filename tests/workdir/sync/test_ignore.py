"""git itself is the judge of what the patterns mean."""

import os
import random
import subprocess

import pytest

from ddplaunch.node.files.signatures import lineage
from ddplaunch.spec.resolved import Sync
from ddplaunch.workdir.sync.folder import Folder
from tests.workdir.trees import write

NAMES = ["a", "b.py", "ab", "a b", "a ", "#a", "!a", "[a]", "]", "-", "1", "*"]
FILES = [f"{folder}{name}" for folder in ("", "d/", "d/e/", "d/e/d/", "e/") for name in NAMES]
PIECES = [
    *("a", "b", "d", "e", "d", "e", ".py", " ", "*", "*", "?", "\\ ", "\\#", "\\!", "\\*"),
    *("[a-c]", "[!a]", "[^d]", "[]]", "[[:digit:]]", "[a-]", "\\[a\\]", "#", "\\"),
]


def by_git(folder):
    listing = subprocess.run(
        ["git", "-c", "core.excludesFile=", "ls-files", "-zo", "--exclude-standard"],
        cwd=folder,
        capture_output=True,
        check=True,
    )
    return set(os.fsdecode(listing.stdout).split("\0")[:-1])


def by_us(folder, *exclude):
    return {
        path
        for path in Folder(Sync(str(folder), exclude)).walk().statuses
        if (folder / path).is_file()
    }


@pytest.fixture
def repository(tmp_path):
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    return write(tmp_path, dict.fromkeys(FILES, ""))


def test_random_nested_patterns_mean_what_they_mean_to_git(repository):
    dice = random.Random(0)

    def pattern():
        parts = (
            # `**` stands alone: git reads `b**/` otherwise than its manual says.
            "".join(dice.choices(PIECES, k=dice.choice([0, 1, 1, 1, 1, 2, 2]))) or "**"
            for _ in range(dice.choice([1, 1, 2, 3]))
        )
        ending = dice.choice(["", "/", ""] * 5 + ["["])
        return dice.choice(["", "", "!", "/"]) + "/".join(parts) + ending

    for _ in range(int(os.environ.get("ROUNDS", 150))):
        files = {
            name: dice.choice(["\n", "\r\n"]).join(pattern() for _ in range(6))
            for name in (".gitignore", "d/.gitignore", ".git/info/exclude")
        }
        write(repository, files)
        assert by_us(repository) == by_git(repository), files


def test_a_subfolder_inherits_rules_unless_they_ignore_it(repository):
    write(repository, {".gitignore": "*.py\n/d/e/a\n/e\n"})
    assert by_us(repository / "d") == by_git(repository / "d")
    assert "b.py" in by_us(repository / "e")


def test_exclude_has_the_last_word(tmp_path):
    write(tmp_path, {".gitignore": "*.bin\n!big\n", "big": "", "a.bin": "", "b.bin": ""})
    assert by_us(tmp_path, "big", "!a.bin") == {".gitignore", "a.bin"}


def test_bringing_a_folder_back_leaves_what_is_ignored_inside_it(tmp_path):
    write(tmp_path, {".gitignore": "data/\n*.tmp\n", "data/a": "", "data/b.tmp": ""})
    assert by_us(tmp_path, "!data/") == {".gitignore", "data/a"}


def test_a_malformed_pattern_does_not_spoil_the_others(tmp_path):
    write(tmp_path, {".gitignore": "[z-x]\n[\nb\\\na\n", "a": "", "b": ""})
    assert by_us(tmp_path) == {".gitignore", "b"}


@pytest.mark.parametrize(
    ("exclude", "sent"),
    [
        (["!data/tokens.npy"], {"data/tokens.npy"}),
        (["!/data/*.npy"], {"data/tokens.npy"}),
        (["!data/**/*.npy"], {"data/tokens.npy", "data/raw/a.npy"}),
        (["!data/raw/"], {"data/raw/a.npy", "data/raw/b"}),
        (["!data/**", "b"], {"data/tokens.npy", "data/notes", "data/raw/a.npy"}),
        (["data/", "!data/raw/b"], {"data/raw/b"}),
        (["!data/raw/b", "data/"], set()),
        (["!data/raw/none"], set()),
        (["!*.npy", "!**/b"], set()),
    ],
)
def test_a_path_comes_back_from_inside_an_ignored_folder(tmp_path, exclude, sent):
    files = ["data/tokens.npy", "data/notes", "data/raw/a.npy", "data/raw/b"]
    write(tmp_path, {".gitignore": "data/\n.gitignore\n", **dict.fromkeys(files, "")})
    with_folders = {part for path in sent for part in lineage(path)}
    assert set(Folder(Sync(str(tmp_path), tuple(exclude))).walk().statuses) == with_folders
