"""What counts as a rank's failure or success, and what happens to the processes that it leaves."""

import os

import pytest

from tests.support.cluster import wait_until
from tests.support.stage import PATIENCE, Stage

CHAIN = (
    "usual = sys.excepthook\ndef hook(*args):\n    usual(*args)\n    {}\nsys.excepthook = hook\n"
)
SLOW_EXIT = "import atexit; atexit.register(time.sleep, 2)\n"
HEALTHY = [
    "import code; code.InteractiveInterpreter().runsource('1 / 0'); time.sleep(2)",
    "import ctypes; ctypes.pythonapi.PyRun_SimpleString(b'1 / 0'); time.sleep(2)",
    CHAIN.format("time.sleep(2); sys.exit(0)") + SLOW_EXIT + "1 / 0",
    CHAIN.format("os._exit(0)") + "1 / 0",
    "import atexit; atexit.register(os._exit, 0); 1 / 0",
    "if os.fork() == 0: 1 / 0",
]
STUCK = "import threading; threading.Thread(target=time.sleep, args=[999]).start()\n"
UPLOAD = "import subprocess; subprocess.Popen(['sh', '-c', '{}'], start_new_session=True)"


def test_a_printed_exception_is_not_an_exit(cluster):
    stage = Stage(cluster, 1, procs=len(HEALTHY))
    for rank, order in enumerate(HEALTHY):
        stage.tell(rank, order)
    stage.finish()
    result = cluster.ddplaunch("up")
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("ZeroDivisionError") == len(HEALTHY)


@pytest.mark.parametrize("hook", ["sys.exit(4)", "pass"])
def test_an_exception_that_passes_through_another_hook_is_still_named(cluster, hook):
    stage = Stage(cluster, 1, stop_grace="1s")
    stage.tell(0, CHAIN.format(hook) + STUCK * (hook == "pass") + "1 / 0")
    assert "raised ZeroDivisionError" in stage.json("up")["failure"]["summary"]


def test_record_reports_the_exception_of_the_script(cluster):
    stage = Stage(cluster, 1)
    decorator = "from torch.distributed.elastic.multiprocessing.errors import record"
    stage.tell(0, f"{decorator}; record(lambda: 1 / 0)()")
    assert "raised ZeroDivisionError" in stage.json("up")["failure"]["summary"]


def test_stacks_touch_neither_the_files_nor_the_signals_nor_the_sleep_of_a_rank(cluster):
    stage = Stage(cluster, 1, run="job.py")
    (host,) = stage.hosts
    host.write(
        "job.py",
        "import ctypes, os, signal\n"
        "assert sorted(os.listdir('/proc/self/fd')) == list('0123')\n"
        "signal.signal(signal.SIGURG, lambda *_: os._exit(9))\n"
        "os.closerange(3, 9999); files = [open(f'checkpoint{n}', 'w') for n in range(9)]\n"
        "ctypes.CDLL(None).pause(); os._exit(8)\n",
    )
    stage.detach()
    expected = ["rank 0 on gpu1 is in <module> at job.py:5"]
    wait_until(lambda: [g["summary"] for g in stage.json("stacks")] == expected, timeout=PATIENCE)
    assert stage.json("down")["state"] == "stopped"
    assert [os.path.getsize(path) for path in host.home.glob("checkpoint*")] == [0] * 9


def test_what_a_success_leaves_running_is_named_and_gets_its_grace(cluster):
    stage = Stage(cluster, stop_grace="5s", on_exit="test -e uploaded && echo after the upload")
    head, other = stage.hosts
    stage.tell(0, UPLOAD.format("until [ -e go ]; do sleep 0.1; done; touch uploaded"))
    stage.tell(1, UPLOAD.format("exec sleep 777"))
    up = stage.up()
    stage.finish(other)
    wait_until(lambda: not any(" puppet.py" in p.command for p in other.processes()))
    assert stage.is_working(0)
    assert "sleep 777" in [process.command for process in other.processes()]
    stage.finish()
    up.shows("left running on gpu1: `sh -c until")
    head.write("go", "")
    assert up.wait() == 0
    assert "[gpu1 on_exit] after the upload" in up.out
    assert "gpu2: Ending `sleep 777`, which had not finished" in up.err


TRAIN = """
import os, time, torch.distributed as dist
dist.init_process_group("gloo")
print("world", dist.get_world_size())
time.sleep(float(os.environ.get("TRAIN_FOR", 0)))
dist.destroy_process_group()
"""
ALONE = "torchrun --standalone --log_dir logs train.py"


def wrapped(cluster, script):
    stage = Stage(cluster, run="./train.sh", restarts=1)
    cluster.write("train.py", TRAIN)
    cluster.write("train.sh", f"#!/bin/sh\nexport PYTHONPATH=.\n{script}\n", 0o755)
    return stage, cluster.ddplaunch("up")


def test_a_script_that_trains_alone_on_each_node_is_no_success(cluster):
    _, result = wrapped(cluster, f'python -c pass; launch="{ALONE}"; $launch')
    assert result.stdout.count("world 1") == 2
    assert result.returncode == 1
    assert "failed after" in result.stderr and "starts torchrun itself" in result.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    "script",
    [
        f"{ALONE} && TRAIN_FOR=1 python train.py",
        "torchrun --log_dir logs --nnodes $WORLD_SIZE --node_rank $RANK"
        " --master_addr $MASTER_ADDR --master_port 29511 train.py",
    ],
)
def test_a_script_that_also_trains_across_the_nodes_succeeds(cluster, script):
    _, result = wrapped(cluster, script)
    assert (result.returncode, result.stdout.count("world 2")) == (0, 2), result.stderr
