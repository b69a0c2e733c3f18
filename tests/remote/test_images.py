"""`image`, with real podman, and with real docker where the machine has its daemon."""

import json
import os
import shutil
import signal
import sys
from pathlib import Path

import pytest

from tests.support import summing_job
from tests.support.cluster import CHECKOUT, registry, wait_until
from tests.support.cluster.containers import LENT, NAME, Docker, Podman
from tests.support.cluster.files import UID
from tests.support.recovery import Training
from tests.support.stage import PATIENCE, Stage, pids, send

IMAGE = {"name": NAME, "options": LENT}
NO_TORCH = {"venv": None}
SECRET = "hf_a-secret-of-the-launcher"
slow = pytest.mark.slow


@pytest.fixture(params=[Podman, pytest.param(Docker, marks=slow)])
def install(request, cluster):
    """Puts the engine on a host. No container may be left."""
    if request.param is Docker and not all(map(shutil.which, Docker.PROGRAMS)):
        pytest.skip("docker's daemon is not installed")
    engines = []

    def install(host, version="1", **keywords):
        engines.append(request.param(host, **keywords))
        if version:
            engines[-1].add_image(version)
        return engines[-1]

    yield install
    for engine in engines:
        if engine.host.namespace.alive:
            await_no_container(engine)
            engine.close()


def await_no_container(engine):
    wait_until(lambda: not engine.containers(), timeout=PATIENCE, interval=0.2)


def staged(cluster, install, hosts=1, *flags, **keys):
    stage = Stage(cluster, hosts, *flags, options=NO_TORCH, **{"image": IMAGE, **keys})
    return stage, [install(host) for host in stage.hosts]


def succeeds(result):
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def refused(result):
    assert result.returncode == 3, result.stdout + result.stderr
    return result.stderr


def test_a_job_runs_in_the_image_and_its_files_and_logs_outlive_it(cluster, install):
    hosts = [cluster.host(name, **NO_TORCH) for name in ("gpu1", "gpu2")]
    engines = [install(host) for host in hosts]
    (cluster.project / "train.py").write_text(
        "import getpass, os, torch, torch.distributed as dist\n"
        "dist.init_process_group('gloo')\n"
        "dist.all_reduce(total := torch.ones(1))\n"
        "getpass.getuser()\n"
        "seen = [open(path).read() for path in ('/etc/image', '/tmp/installed')]\n"
        "print(*seen, os.environ['FROM_IMAGE'], total.item(), file=open('out', 'w'))\n"
        "print('trained')\n"
        "dist.destroy_process_group()\n"
    )
    workdir = "my 'work', $x"
    setup = "printf lib > /tmp/installed"
    cluster.spec(image=IMAGE, run="train.py", sync=".", workdir=f"~/{workdir}", setup=setup)
    succeeds(cluster.ddplaunch("up", "-d"))
    for engine in engines:
        await_no_container(engine)
        out = engine.host.home / workdir / "out"
        assert (out.read_text(), out.stat().st_uid) == ("1 lib yes 2.0\n", UID)
        engine.run(f"rmi {NAME}")  # So that no container can start.
    assert "[gpu2 1] trained" in succeeds(cluster.ddplaunch("logs"))
    assert "succeeded" in succeeds(cluster.ddplaunch("status"))
    for command in (["down"], ["sync"], ["pull", "out"]):
        succeeds(cluster.ddplaunch(*command))
    assert (cluster.project / "pulled/gpu2/out").read_text() == "1 lib yes 2.0\n"


def test_a_detached_run_is_watched_excludes_others_and_keeps_its_secret(cluster, install):
    stage, (engine,) = staged(cluster, install, pass_env=["TOKEN", "https_proxy"])
    (host,), env = stage.hosts, {"TOKEN": SECRET, "https_proxy": f"http://{SECRET}@127.0.0.1"}
    host.write(".bashrc", "export CUDA_VISIBLE_DEVICES=3 ONLY_OUTSIDE=1\n")
    succeeds(cluster.ddplaunch("up", "-d", env=env))
    host.restart_sshd()
    stage.tell(0, "import json; open('seen', 'w').write(json.dumps(dict(os.environ)))")
    wait_until(lambda: host.path("seen").exists() and host.path("seen").read_text(), PATIENCE)
    seen = json.loads(host.path("seen").read_text())
    assert list(map(seen.get, ("TOKEN", "CUDA_VISIBLE_DEVICES", "ONLY_OUTSIDE"))) == [
        SECRET,
        "3",
        None,
    ]
    (container,) = engine.containers()
    assert SECRET not in engine.run(f"inspect {container}") + str(host.processes())
    assert "puppet.py" in succeeds(cluster.ddplaunch("stacks"))
    assert stage.json("top")["state"] == "running"
    for where in ([], ["--set", "image="]):
        assert "already running" in refused(cluster.ddplaunch("up", *where, env=env))
    wait_until(lambda: engine.containers() == [container], PATIENCE)
    succeeds(cluster.ddplaunch("down"))
    assert not pids(host, "worker")


def test_all_nodes_pull_at_once_with_progress_and_only_once(cluster, install):
    hosts = [cluster.host(name, **NO_TORCH) for name in ("gpu1", "gpu2")]
    hub = f"{cluster.launcher.address}:{registry.PORT}"
    engines = [install(host, version=None, hub=hub) for host in hosts]
    server = cluster.launcher.start([sys.executable, "-m", registry.__name__, "2"])
    assert server.stdout.readline() == "listening\n"
    prefix = f"{hub}/" * isinstance(engines[0], Docker)
    cluster.spec(image=f"{prefix}my/typo:1")
    assert "cannot pull" in refused(cluster.ddplaunch("exec", "--", "true"))
    cluster.spec(image={"name": f"{prefix}my/trainer:1", "options": LENT})
    code = """
        import json, ddplaunch
        steps = []
        results = ddplaunch.run_command(ddplaunch.load_spec(), ["true"], listener=steps.append)
        assert [result.exit_code for result in results] == [0, 0]
        print(json.dumps([vars(step) for step in steps if "pulling" in step.step]))
    """
    steps = json.loads(succeeds(cluster.python(code)))
    moving = [step for step in steps if 0 < step["done"] < step["total"]]
    assert {step["node"] for step in moving} == {"gpu1", "gpu2"}
    assert [step["total"] for step in moving] == pytest.approx([registry.SIZE] * len(moving), 0.05)
    assert json.loads(succeeds(cluster.python(code))) == []


def test_what_cannot_start_is_refused_with_the_fix(cluster, install):
    _, (engine,) = staged(cluster, install, pass_env="TOKEN")

    def refusal(*options):
        override = f"image.options={json.dumps(options)}"
        return refused(cluster.ddplaunch("up", "--set", override, env={"TOKEN": SECRET}))

    assert "an image that has `sh`" in refusal()
    assert "unknown flag: --typo" in refusal("--typo")
    gpus = "--gpus=all" if isinstance(engine, Docker) else "--device=nvidia.com/gpu=all"
    assert "NVIDIA Container Toolkit" in refusal(*LENT, gpus)
    said = refusal("-e", f"HF_TOKEN={SECRET}")
    assert "a value of `pass_env`" in said and SECRET not in said
    pythons = {Path(sys.executable).resolve(), Path("/usr/bin/python3").resolve()}
    hidden = [f"--volume=/dev/null:{path}" for path in pythons if path.exists()]
    assert "The image has no Python" in refusal(*LENT, *hidden)


def test_a_missing_engine_is_refused_and_a_broken_one_hides_no_other(cluster):
    host = cluster.host("gpu1", **NO_TORCH)
    podman = Podman(host)
    podman.add_image()
    cluster.spec(image=IMAGE)
    command = ("exec", "--", "cat", "/etc/image")
    if docker := shutil.which("docker"):
        shutil.copy(docker, host.path("/usr/local/bin/docker"))
        assert succeeds(cluster.ddplaunch(*command)) == "gpu1: 1\n"
    await_no_container(podman)
    podman.close()
    host.run(f"mount --bind /dev/null {shutil.which('podman')}", root=True)
    if docker:
        assert "systemctl start docker" in refused(cluster.ddplaunch(*command))
        bind = "import socket; socket.socket(socket.AF_UNIX).bind('/run/docker.sock')"
        host.run(f'{sys.executable} -c "{bind}" && chmod 660 /run/docker.sock', root=True)
        assert "usermod -aG docker" in refused(cluster.ddplaunch(*command))
        host.run("for d in $(type -pa docker); do mount --bind /dev/null $d; done", root=True)
    assert "needs docker or podman" in refused(cluster.ddplaunch(*command))


@pytest.mark.parametrize("how", [pytest.param(signal.SIGINT, marks=slow), signal.SIGKILL])
def test_a_launcher_that_ends_during_setup_leaves_nothing(cluster, install, how):
    stage, (engine,) = staged(cluster, install, setup="setsid sleep 999 & echo begun; sleep 999")
    up = stage.begin("up")
    up.shows("begun")
    assert engine.containers()
    up.process.send_signal(how)


@slow
@pytest.mark.parametrize("moment", ["run --name", "runc", "ddplaunch-init"])
def test_a_launcher_that_dies_while_the_container_starts_leaves_nothing(cluster, install, moment):
    stage, _ = staged(cluster, install)
    (host,), up = stage.hosts, stage.begin("up")

    def has_come():
        assert up.process.poll() is None, up.err
        return not host.run(
            f"ps -eo comm,args | grep -q '[{moment[0]}]{moment[1:]}'", check=False
        ).returncode

    wait_until(has_come, PATIENCE, interval=0)
    up.process.kill()
    wait_until(lambda: not any("ddplaunch" in p.command for p in host.processes()), PATIENCE)


@slow
@pytest.mark.parametrize("node", ["local", "gpu1"])
def test_a_job_outlives_a_launcher_that_dies_with_output_unread(cluster, install, node):
    stage = Stage(
        cluster, 1, options={"binds": {"/opt/src/ddplaunch": CHECKOUT / "ddplaunch"}}, image=IMAGE
    )
    (host,) = stage.hosts
    engine = install(host)
    if node == "local":
        host.write("cluster.yaml", json.dumps({**stage.keys, "nodes": "local"}))
        command = f"PYTHONPATH=/opt/src {sys.executable} -m ddplaunch up"
        host.run(f"{engine.exports}{command} &>/dev/null &")
        (launcher,) = wait_until(
            lambda: [p.pid for p in host.processes() if p.command.endswith(" up")]
        )
    else:
        launcher = stage.up().process.pid
    wait_until(lambda: pids(host, "worker"), PATIENCE)
    os.kill(launcher, signal.SIGSTOP)
    stage.tell(0, "print(('x' * 999 + '\\n') * 9000); time.sleep(2); open('printed', 'w')")
    wait_until(host.path("printed").exists, PATIENCE)
    os.kill(launcher, signal.SIGKILL)
    stage.tell(0, "time.sleep(5); open('alive', 'w')")
    wait_until(host.path("alive").exists, PATIENCE)
    stage.finish()


@slow
def test_down_ends_a_launch_that_hangs(cluster, install):
    stage, _ = staged(cluster, install, setup="echo begun; sleep 999")
    up = stage.begin("up")
    up.shows("begun")
    assert "Ended a launch" in cluster.ddplaunch("down").stderr
    assert up.wait() == 3


@slow
def test_the_container_outlasts_a_killed_guard_but_not_its_supervisor_too(cluster, install):
    stage, (engine,) = staged(cluster, install)
    (host,) = stage.hosts
    stage.detach()
    wait_until(lambda: pids(host, "worker"), PATIENCE)
    send(host, "guard")
    stage.tell(0, "time.sleep(1); open('alive', 'w')")
    wait_until(host.path("alive").exists, PATIENCE)
    send(host, "supervisor")
    await_no_container(engine)
    assert not pids(host, "worker")
    assert "[gpu1 0] line 0" in cluster.ddplaunch("logs").stdout


@slow
@pytest.mark.parametrize("ending", ["failure", "ctrl-c", "supervisor", "engine"])
def test_an_attached_run_ends_with_a_verdict(cluster, install, ending):
    stage, (engine,) = staged(cluster, install)
    up = stage.up()
    end, words = {
        "failure": (lambda: stage.tell(0, "1 / 0"), "ZeroDivisionError"),
        "ctrl-c": (up.interrupt, "stopped"),
        "supervisor": (lambda: send(engine.host, "supervisor"), "SIGKILL"),
        "engine": (lambda: engine.run(f"kill --signal TERM {engine.containers()[0]}"), "shut"),
    }[ending]
    end()
    assert up.wait() != 0
    assert words in up.err


@slow
def test_replace_does_not_miss_what_setup_installs(cluster, install):
    setup = f"printf '#!/bin/sh\\nexec {sys.executable} \"$@\"' > /tmp/py && chmod +x /tmp/py"
    stage, (engine,) = staged(cluster, install, setup=setup, python="/tmp/py")
    succeeds(cluster.ddplaunch("check"))
    first = stage.up()
    second = stage.up("--replace")
    first.wait()
    wait_until(lambda: len(engine.containers()) == 1, PATIENCE)
    stage.finish()
    assert second.wait() == 0


@slow
def test_a_spare_resumes_from_the_checkpoint_of_a_dead_node(cluster, install):
    job = Training(cluster, spares=1)
    for host in job.hosts:
        install(host)
    cluster.write("job.py", Path(summing_job.__file__).read_text())
    job.start(image=IMAGE, run=["job.py", "shards"], checkpoints="out/", restarts=2, start="warm")
    job.reach(0, summing_job.SAVE_EVERY)
    job.await_safe()
    job.power_off(job.hosts[1])
    assert job.first_step(1) > 0
    job.write("finish", "")
    assert job.weights() == str(summing_job.undisturbed(job.steps(1, 0)[-1] + 1))


@slow
def test_a_tag_that_differs_by_node_is_pointed_out(cluster, install):
    for name, version in {"gpu1": "1", "gpu2": "2", "gpu3": "1"}.items():
        install(cluster.host(name), version)
    cluster.spec(image=IMAGE)
    said = cluster.ddplaunch("exec", "--", "true").stderr
    assert f"{NAME} is not the same image on gpu[1,3] as on gpu2." in said


@slow
def test_an_entrypoint_can_be_asked_for_and_the_home_lasts(cluster, install):
    host = cluster.host("gpu1")
    install(host)
    host.write("bin/entry", '#!/bin/sh\necho Welcome; export A=1; exec "$@"\n', 0o755)
    cluster.spec(
        image={"name": NAME, "options": [*LENT, "-v", "~/bin:/b", "--entrypoint=/b/entry"]}
    )
    for expected in ("1", "11"):
        result = cluster.ddplaunch("exec", "--", "printf $A >> ~/note; cat ~/note")
        assert succeeds(result) == f"gpu1: {expected}\n"


@slow
def test_the_engine_loses_no_byte_on_a_slow_link(cluster, install):
    host = cluster.host("gpu1")
    install(host)
    host.run("tc qdisc add dev eth0 root tbf rate 20mbit burst 32k latency 100ms", root=True)
    (cluster.project / "blob").write_bytes(data := os.urandom(20 << 20))
    cluster.spec(image=IMAGE, run="missing.py", sync=".", workdir="~/w")
    assert "missing.py" in refused(cluster.ddplaunch("up"))
    assert host.path("w/blob").read_bytes() == data
    lines = succeeds(cluster.ddplaunch("exec", "--", "seq", "-f", "%0500.0f", "30000")).splitlines()
    assert [int(line.split()[-1]) for line in lines] == list(range(1, 30001))


@slow
def test_a_queued_launch_script_runs_in_the_image(cluster, install):
    stage, _ = staged(cluster, install, 2)
    stage.detach()
    (cluster.project / "train.py").write_text(
        "import os\nprint('world', os.environ['WORLD_SIZE'], open('/etc/image').read())\n"
    )
    launch = "python -m torch.distributed.run --standalone train.py | cat"
    cluster.spec(image=IMAGE, launch=launch, sync=".", workdir="~/queued")
    up = stage.begin("up", "--queue")
    up.shows("recorded in")
    stage.finish()
    assert up.wait() == 0, up.err
    assert "[gpu2 1] world 2 1" in up.out
