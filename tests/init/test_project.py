import os
import pty
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from click.testing import CliRunner

from ddplaunch.cli.init import init as command
from ddplaunch.errors import SpecError
from ddplaunch.spec.load import load_spec
from ddplaunch.spec.resolved import Sync


@pytest.mark.parametrize(
    ("host", "volume"),
    [
        ("gpu1", "~"),
        ("ubuntu@203.0.113.7:2222", "~"),
        ("ssh -p 37692 root@203.0.113.7", "/workspace"),
        ("ssh -p 37692 root@ssh4.vast.ai", "/workspace"),
    ],
)
def test_the_project_is_copied_to_the_lasting_volume(init, project, host, volume):
    Path("train.py").touch()
    spec, _ = init(host)
    assert (spec.sync, spec.run) == (Sync(str(project)), ("train.py",))
    assert spec.nodes[0].workdir == f"{volume}/my project"


def test_a_spec_in_a_subfolder_copies_the_project(init, project):
    Path("train.py").touch()
    spec, said = init("a", "local", output="configs/big.yaml")
    assert spec.sync.source == spec.nodes[1].workdir == str(project)
    assert said.endswith("ddplaunch up configs/big.yaml\n")


def test_keys_environments_and_home_folders_are_not_copied(init, project, monkeypatch):
    Path(".venv").mkdir()
    assert init("ssh -i key.pem a")[0].sync.exclude == ("/.venv/", "/key.pem")
    monkeypatch.setenv("HOME", str(project))
    assert init("a")[0].sync is None


@pytest.mark.parametrize(
    ("given", "exclude"),
    [
        ("../mail.txt", ()),
        ("../my project/sub/../mail.txt", ("/mail.txt",)),
        ("../linked/mail.txt", ("/mail.txt",)),
        ("../shortcut", ("/mail.txt",)),
        ("mail [1]*.txt", (r"/mail \[1]\*.txt",)),
    ],
)
def test_a_private_file_is_excluded_however_it_is_named(init, project, given, exclude):
    Path("sub").mkdir()
    Path("../linked").symlink_to(project)
    Path("../shortcut").symlink_to(project / "mail.txt")
    Path(given).write_text("Log in with ssh root@a, and this password:\nhunter2")
    assert init("--from", given)[0].sync.exclude == exclude
    assert init(f"ssh -i '{given}' a")[0].sync.exclude == exclude


def wheel(name):
    with zipfile.ZipFile(f"{name}-1-py3-none-any.whl", "w") as archive:
        info = f"{name}-1.dist-info"
        archive.writestr(f"{name}.py", "")
        archive.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n")
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        archive.writestr(f"{info}/RECORD", "")


@pytest.mark.parametrize("tool", [pytest.param("pip", marks=pytest.mark.slow), "uv"])
def test_the_proposed_setup_and_activate_work(init, project, tool):
    tools = Path(sys.executable).parent
    env = {
        "PATH": f"{tools}:{os.defpath}",
        "HOME": str(project.parent),
        "PIP_NO_INDEX": "1",
        "PIP_FIND_LINKS": ".",
        "UV_OFFLINE": "1",
    }
    wheel("needed")
    if tool == "pip":
        Path("requirements.txt").write_text("needed\n")
    elif not (tools / "uv").exists():
        pytest.skip("uv is not installed")
    else:
        wheel("torch")  # pip must find this environment's own.
        Path("pyproject.toml").write_text(
            '[project]\nname = "p"\nversion = "1"\ndependencies = ["needed", "torch"]\n'
        )
        subprocess.run(["uv", "lock", "-q", "--no-index", "-f", "."], env=env, check=True)
    node = init("a")[0].nodes[0]
    for _ in range(2):
        subprocess.run(["sh", "-c", node.setup], env=env, check=True, capture_output=True)
    code = f"{node.activate} && python -c 'import needed, torch; print(needed.__file__)'"
    found = subprocess.check_output(["sh", "-c", code], env=env, text=True)
    assert found.startswith(f"{project}/.venv/")


def test_a_file_is_never_overwritten_unasked(project):
    Path("cluster.yaml").write_text("mine")
    with pytest.raises(SpecError, match="--force"):
        CliRunner().invoke(command, ["a"], input="y\n", catch_exceptions=False)
    assert Path("cluster.yaml").read_text() == "mine"


def test_on_a_terminal_it_asks_for_what_is_missing(project):
    Path("cluster.yaml").write_text("mine")
    keyboard, terminal = pty.openpty()
    try:
        os.write(keyboard, b"y\nssh -p 2201 root@a\nnot a host\nb\n\nt.py --n 1\n")
        code = "from ddplaunch.cli.init import init; init()"
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
        subprocess.run([sys.executable, "-c", code], **streams, check=True, timeout=60)
    finally:
        os.close(keyboard)
        os.close(terminal)
    spec = load_spec("cluster.yaml")
    assert ([node.name for node in spec.nodes], spec.run) == (["a", "b"], ("t.py", "--n", "1"))


def test_an_ignored_data_folder_is_proposed(init):
    for name in ("data", "datasets"):
        Path(name).mkdir()
        Path(name, "tokens.npy").write_text("1")
    Path(".gitignore").write_text("data/\n")
    assert init("gpu1", "--command", "train.py")[0].data == ("data/",)
