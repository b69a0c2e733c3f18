import sys

import pytest

import ddplaunch


@pytest.mark.parametrize(
    ("run", "reason"),
    [
        ("./train.sh", "`run` names an executable, not a Python script"),
        ("-I train.py", "python's -I keeps ddplaunch's start-up hook from running"),
        ("broken.py", "broken.py is not Python source that can be read"),
    ],
)
def test_check_says_why_the_start_would_be_cold(tmp_path, monkeypatch, run, reason):
    monkeypatch.setenv("HOME", str(tmp_path))
    for name, text in {
        "train.sh": "#!/bin/sh",
        "train.py": "import torch",
        "broken.py": "def",
    }.items():
        (tmp_path / name).write_text(text)
    (tmp_path / "train.sh").chmod(0o755)
    spec = ddplaunch.build_spec(
        tmp_path, nodes="local", run=run, python=sys.executable, start="warm"
    )
    events = []
    checked = ddplaunch.check(spec, listener=events.append)
    assert ddplaunch.Notice(f"Starting cold: {reason}.") in events
    assert checked.plan.nodes[0]["warm"] is None
