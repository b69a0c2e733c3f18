"""A command acts on the run that the user meant, and on no other."""

import json
import os
import re
import shutil
import socket
import sys

import pytest

from ddplaunch.node.state import sockets
from tests.support.cluster import wait_until
from tests.support.stage import PUPPET, Stage, pids

OTHER_UID = 61001
HOLD = """
import socket, sys
held = [socket.socket(socket.AF_UNIX) for name in sys.argv[1:]]
for holder, name in zip(held, sys.argv[1:]):
    holder.bind("\\0" + name)
print(flush=True)
input()
"""


def add_user(host, name):
    with host.path("/etc/passwd").open("a") as users:
        print(f"{name}:*:{OTHER_UID}:{OTHER_UID}::/home/{name}:/bin/bash", file=users)
    host.run(f"cp -a ~ /home/{name} && chown -R {OTHER_UID} /home/{name}", root=True)


def hint(text, command):
    return re.search(rf"`(ddplaunch {command}\b[^`]*)`", text)[1]


def typed(cluster, line, **keywords):
    shell = f'ddplaunch() {{ {sys.executable} -m ddplaunch "$@"; }}; {line}'
    return cluster.launcher.run(["bash", "-c", shell], **keywords)


def test_another_project_with_the_same_spec_stops_nothing_unless_it_names_the_run(cluster):
    stage = Stage(cluster, 1)
    run = stage.detach()
    with_code, copied, other_args = (cluster.home / name for name in "abc")
    shutil.copytree(cluster.project, copied)
    for folder in (with_code, other_args):
        folder.mkdir()
        shutil.copy(cluster.project / "cluster.yaml", folder)
    (with_code / "puppet.py").touch()
    (copied / "puppet.py").touch()
    for folder, words in (
        (with_code, []),
        (copied, []),
        (other_args, ["--set", "run=puppet.py --model=b"]),
    ):
        down = cluster.ddplaunch("down", *words, cwd=folder)
        assert (down.returncode, f"add `--run {run}`" in down.stderr) == (2, True), down.stderr
    assert "has no run 1999" in cluster.ddplaunch("down", "--run", "1999").stderr
    seen = cluster.ddplaunch("status", cwd=with_code)
    assert f"was launched from laptop:{cluster.project}" in seen.stderr
    for folder in (copied, with_code):
        refused = cluster.ddplaunch("up", "--replace", cwd=folder)
        assert refused.returncode == 3
    assert stage.is_working(0)
    assert "was stopped" in typed(cluster, hint(refused.stderr, "down"), cwd=with_code).stderr


def test_two_users_of_one_machine_run_the_same_spec_side_by_side(cluster):
    stage = Stage(cluster, 1)
    (host,) = stage.hosts
    host.write("puppet.py", PUPPET.replace("/var/tmp/said", "said"))
    add_user(host, "ada")
    hers = ("--set", "nodes=[ada@gpu1]")
    mine, theirs = stage.detach(), stage.detach(*hers)
    assert stage.json("down")["id"] == mine
    assert stage.json("status", *hers)["state"] == "running"
    assert stage.json("down", *hers)["id"] == theirs


def test_a_sync_leaves_the_workdir_of_another_users_run_alone(cluster):
    stage = Stage(cluster, 1)
    (host,) = stage.hosts
    add_user(host, "ada")
    host.run("mkdir -m 777 /var/tmp/ours && cp puppet.py /var/tmp/ours")
    shared = ("--set", "workdir=/var/tmp/ours")
    hers = (*shared, "--set", "nodes=[ada@gpu1]")
    run = stage.detach(*hers)
    refused = cluster.ddplaunch("sync", *shared, "--set", "sync=.")
    assert (refused.returncode, f"Run {run} of user ada" in refused.stderr) == (3, True)
    assert stage.json("down", *hers)["id"] == run
    assert cluster.ddplaunch("sync", *shared, "--set", "sync=.").returncode == 0
    host.run("rm -r /var/tmp/ours")


def test_two_live_runs_are_both_listed_even_if_one_node_is_slow_or_dead(cluster):
    stage = Stage(cluster, 3)
    first, second = stage.detach("--nodes", "gpu1"), stage.detach("--nodes", "gpu2")
    slow, dead = stage.hosts[0], stage.hosts[2]
    bashrc = (slow.home / ".bashrc").read_text()
    dead.cut()
    listed = cluster.ddplaunch("status", "--json").stdout.splitlines()
    assert [json.loads(line)["id"] for line in listed] == [first, second]
    slow.write(".bashrc", f"sleep 3\n{bashrc}")
    asked = cluster.ddplaunch("down")
    assert (asked.returncode, re.findall(r"--run (\S+)`", asked.stderr)) == (2, [first, second])
    slow.write(".bashrc", bashrc)
    assert stage.json("down", "--run", second)["state"] == "stopped"
    assert stage.json("down")["id"] == first


def test_every_hint_works_as_printed(cluster):
    stage = Stage(cluster, 2, pass_env=["TOKEN"])
    env = {"TOKEN": "s3cret"}
    shutil.copy(cluster.project / "cluster.yaml", cluster.project / "it's b.yaml")
    assert cluster.ddplaunch("up", "-d", "--nodes", "gpu1", env=env).returncode == 0
    words = ["it's b.yaml", "--set", "name=x", "--set", "env.A=s3cret", "--nodes", "gpu2"]
    checked = cluster.ddplaunch("check", *words, "--", "--lr", "a b", env=env)
    assert "s3cret" not in checked.stderr
    line = hint(checked.stderr, "up").replace(" -- ", " -d -- ")
    started = typed(cluster, line, env=env)
    assert pids(stage.hosts[1], "worker"), started.stderr
    refused = typed(cluster, line.replace(" -d ", " --json "), env=env)
    (problem,) = json.loads(refused.stdout)["problems"]
    assert hint(problem["fix"], "down") == hint(started.stderr, "down")
    assert "was stopped" in typed(cluster, hint(started.stderr, "down"), env=env).stderr
    logs = typed(cluster, hint(started.stderr, "logs"), env=env)
    assert "[gpu2 0] ready: attempt 0 of a world of 1 --lr a b" in logs.stdout
    assert [len(pids(host, "worker")) for host in stage.hosts] == [1, 0]
    echoed = cluster.ddplaunch("exec", *words, "--", "echo", "`ddplaunch down`", env=env)
    assert echoed.stdout == "gpu2: `ddplaunch down`\n"
    assert cluster.ddplaunch("down").returncode == 0


def test_another_users_socket_on_our_names_is_named_and_blocks_only_up(cluster):
    stage = Stage(cluster, 1, sync=".", workdir="~/work")
    (host,) = stage.hosts
    (cluster.project / "puppet.py").write_text(PUPPET)
    add_user(host, "ada")
    run = stage.detach()
    names = set(re.findall(r"@(ddplaunch/\S+)", host.run("cat /proc/net/unix").stdout))
    assert stage.json("down")["state"] == "stopped"
    names |= {f"{name}/odd mark" for name in names}
    argv = [f"--setuid={OTHER_UID}", f"--setgid={OTHER_UID}", sys.executable, "-c", HOLD, *names]
    holder = cluster.launcher.start(host.namespace.enter(*argv), stdin=-1)
    assert holder.stdout.readline() == "\n"
    (cluster.project / "new.py").touch()
    for command in ("logs", "status", "down", "sync"):
        result = cluster.ddplaunch(command)
        assert result.returncode == 0, result.stderr
    for command in ("up", "check"):
        refused = cluster.ddplaunch(command)
        assert (refused.returncode, f"run {run} of user ada" in refused.stderr) == (3, True)
    holder.communicate("\n")


def test_a_run_whose_state_folder_was_deleted_is_still_running(cluster):
    stage = Stage(cluster, 1)
    run = stage.detach()
    shutil.rmtree(stage.hosts[0].home / ".local")
    shutil.rmtree(cluster.project / ".ddplaunch")
    status = stage.json("status")
    assert (status["id"], status["state"]) == (run, "running")
    assert f"Stopping run {run}" in cluster.ddplaunch("down").stderr
    assert wait_until(lambda: not cluster.processes())


@pytest.mark.skipif(sys.platform != "linux", reason="nodes are Linux")
def test_a_socket_has_the_same_owner_with_and_without_sock_diag():
    name = f"ddplaunch-test/{os.getpid()}/"
    with socket.socket(socket.AF_UNIX) as holder:
        holder.bind(f"\0{name}")
        assert sockets.owners(name) == dict(sockets._from_proc(name)) == {name: os.getuid()}
