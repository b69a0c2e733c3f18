"""`setup` and `exec`."""

import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from ddplaunch.errors import ClusterError, Problem
from ddplaunch.events import Output, ignore
from ddplaunch.node.system import processes
from ddplaunch.workdir.execute import Result, execute
from ddplaunch.workdir.setup import run_setup
from tests.support.cluster import wait_until
from tests.workdir.trees import read, write


def streamed(events, node="n0"):
    pieces = [event.data for event in events if isinstance(event, Output) and event.node == node]
    assert pieces.index(b"") == len(pieces) - 1
    return b"".join(pieces)


@pytest.mark.parametrize(
    ("command", "exit_code", "output"),
    [
        (["echo", "$A", "a  b", "|", "*"], 0, b"$A a  b | *\n"),
        (["echo $A $TOKEN $B | tr a-z A-Z"], 0, b"ENV SECRET ACTIVE\n"),
        (["ls"], 0, b"file\n"),
        (["echo no >&2; exit 7"], 7, b"no\n"),
        (["kill -9 $$"], 137, b""),
        (["cat"], 0, b""),
        (["nonesuch"], 127, b"nonesuch: No such file or directory\n"),
    ],
)
def test_exec(connect, tmp_path, command, exit_code, output):
    write(tmp_path, {"a/file": ""})
    agents = connect("a", env={"A": "env"}, secrets={"TOKEN": "secret"}, activate="export B=active")
    assert execute(agents, command, ignore) == (Result("n0", exit_code, output),)


def test_exec_works_before_sync_and_setup(connect, tmp_path):
    events = []
    write(tmp_path, {"home/data": "the only copy"})
    agents = connect("a", activate=". unmade/bin/activate")
    (result,) = execute(agents, ["rm -f data; ls -A; pwd"], events.append)
    (folder,) = result.output.decode().splitlines()
    assert (tmp_path / "home/data").exists() and not Path(folder).exists()
    assert [event.warning for event in events] == [True, True]
    assert not (tmp_path / "a").exists()


def test_exec_keeps_what_it_writes_while_the_workdir_is_missing(connect):
    events = []
    (result,) = execute(connect("a"), ["touch made; pwd"], events.append)
    folder = Path(result.output.decode().strip())
    assert str(folder) in events[-1].what
    (folder / "made").unlink()
    folder.rmdir()


def test_exec_streams_long_output(connect):
    events = []
    (result,) = execute(connect("home"), ["head", "-c", "300000", "/dev/zero"], events.append)
    assert (result.output, streamed(events)) == (b"", bytes(300000))


def test_exec_streams_a_slow_command_while_it_runs(connect, tmp_path):
    command = ["echo early; until [ -e seen ]; do sleep 0.05; done; echo late"]
    events = []

    def listener(event):
        events.append(event)
        (tmp_path / "home/seen").touch()

    (result,) = execute(connect("home"), command, listener)
    assert (result.output, streamed(events)) == (b"", b"early\nlate\n")


def test_exec_keeps_the_other_results_when_a_node_is_lost(connect):
    agents, events = connect("home", "home"), []
    agents[0].close()
    results = execute(agents, ["echo", "hi"], events.append)
    assert results == (Result("n0", 255, b""), Result("n1", 0, b"hi\n"))
    assert [event.where for event in events if isinstance(event, Problem)] == ["n0"]


@pytest.mark.parametrize("kind", ["setup", "exec"])
def test_leaving_ends_the_command_and_its_daemons(connect, tmp_path, kind):
    code = "(setsid sleep 60 & echo $! >> pids); sleep 60 & echo $! >> pids; wait"
    agents, pids = connect("home", setup=code), tmp_path / "home/pids"
    with ThreadPoolExecutor() as pool:
        if kind == "setup":
            pool.submit(run_setup, agents, ignore)
        else:
            pool.submit(execute, agents, [code], ignore)
        wait_until(lambda: pids.exists() and len(pids.read_text().split()) == 2)
        agents[0].close()
    wait_until(lambda: not any(processes.look_up(int(pid)) for pid in pids.read_text().split()))


def test_setup_has_the_specs_variables_whatever_the_login_sets(connect, tmp_path):
    write(tmp_path, {"home/.bashrc": "export A=login B=login"})
    events = []
    code = 'ls -A; echo "$A $B $TOKEN $PWD"'
    agents = connect("new/a", setup=code, env={"A": "it's `env`"}, secrets={"TOKEN": "secret"})
    run_setup(agents, events.append)
    assert streamed(events).decode() == f"it's `env` login secret {tmp_path}/new/a\n"


def test_setup_takes_turns_only_in_a_shared_workdir(connect, tmp_path):
    meet = "touch ../in-$(basename $PWD); until [ -e ../in-a -a -e ../in-b ]; do sleep 0.02; done"
    code = f"echo -n '(' >> log\n{meet}\nsleep 0.1; echo -n ')' >> log"
    run_setup(connect("a", "a", "b", setup=code), ignore)
    assert (read(tmp_path / "a"), read(tmp_path / "b")) == ({"log": "()()"}, {"log": "()"})


def test_setup_names_every_node_where_it_failed(connect, tmp_path):
    write(tmp_path, {"b/ready": ""})
    with pytest.raises(ClusterError) as failure:
        run_setup(connect("a", "b", "c", setup="test -e ready\ntouch done"), ignore)
    assert [problem.where for problem in failure.value.problems] == ["n0", "n2"]
    assert [path.parent.name for path in tmp_path.glob("*/done")] == ["b"]


def test_setup_installs_a_local_wheel_for_the_job(connect, tmp_path):
    (tmp_path / "a").mkdir()
    with zipfile.ZipFile(tmp_path / "a/tiny-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tiny.py", "print('installed')")
        wheel.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1")
        wheel.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        wheel.writestr("tiny-1.dist-info/RECORD", "")
    code = f"{sys.executable} -m venv env\nenv/bin/pip install --no-index --find-links . tiny"
    agents = connect("a", setup=code, activate=". env/bin/activate")
    run_setup(agents, ignore)
    assert execute(agents, ["python", "-m", "tiny"], ignore)[0].output == b"installed\n"


@pytest.mark.parametrize("command", ["tensorboard", "tensorboard | cat"])
def test_exec_finds_the_programs_of_the_venv_that_python_names(connect, tmp_path, command):
    files = {"python": f"-> {sys.executable}", "tensorboard": "#!/bin/sh\necho serving"}
    (write(tmp_path / "a/env/bin", files) / "tensorboard").chmod(0o755)
    (result,) = execute(connect("a", python="env/bin/python"), [command], ignore)
    assert (result.exit_code, result.output) == (0, b"serving\n")
