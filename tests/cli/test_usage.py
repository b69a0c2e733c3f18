"""The command line as a newcomer types it."""

import json
import os
import subprocess
import sys

import pytest


@pytest.fixture
def ddplaunch(tmp_path):
    (tmp_path / "cluster.yaml").write_text("nodes: gpu[1-3]\nrun: train.py\n")
    (tmp_path / "other.yaml").write_text("nodes: big\n")

    def run(line, **env):
        shell = ["sh", "-c", f'"$0" -m ddplaunch {line}', sys.executable]
        env = {**os.environ, **env}
        return subprocess.run(shell, cwd=tmp_path, env=env, capture_output=True, text=True)

    return run


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("exec ls", "the command after `--`"),
        ("exec nvidia-smi -L", "the command after `--`"),
        ("plan --epochs 3", "arguments after `--`"),
        ("pull", "Name a file"),
        ("init ssh -p 2222 root@a", "in quotes"),
        ("init <&-", "No host was given"),
        ("sync <&-", "no `sync`"),
    ],
)
def test_a_slip_is_answered_with_what_to_type(ddplaunch, line, advice):
    done = ddplaunch(line)
    assert (done.returncode, advice in done.stderr) == (2, True), done.stderr


@pytest.mark.parametrize(
    ("options", "left"),
    [("--nodes gpu1 --nodes gpu3", ["gpu1", "gpu3"]), ("--exclude gpu1 --exclude gpu3", ["gpu2"])],
)
def test_repeated_selections_add_up(ddplaunch, options, left):
    nodes = json.loads(ddplaunch(f"plan --json {options}").stdout)["nodes"]
    assert [node["name"] for node in nodes] == left


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("up --nodes gpu1,gpu2", "plain,gpu1,gpu2"),
        ("up other.yaml --exclude b", "plain,big"),
        ("check --skip-check sh", "plain,shm plain,shared-workdir"),
        ("init --from host", "file,host"),
    ],
)
def test_completion(ddplaunch, typed, offered):
    place = {"COMP_WORDS": f"ddplaunch {typed}", "COMP_CWORD": str(len(typed.split()))}
    done = ddplaunch("", _DDPLAUNCH_COMPLETE="bash_complete", **place)
    assert done.stdout.split() == offered.split()
