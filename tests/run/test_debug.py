"""A rank at a breakpoint waits, and gets the keyboard."""

import contextlib
import signal

import pytest

from tests.support.stage import PATIENCE, Command
from tests.support.window import Window

JOB = """\
import os, pdb, sys
def work(answer):
    breakpoint()
    answer += 1
    return answer
if os.environ["RANK"] == "1":
    print("answer", work(41))
    print("stdin", repr(sys.stdin.read()))
    try:
        1 / 0
    except ZeroDivisionError:
        pdb.post_mortem()
"""


def prepare(cluster, code=JOB, hosts=1, **keys):
    for number in range(hosts):
        cluster.host(f"gpu{number + 1}").write("job.py", code)
    cluster.spec(run="job.py", procs=2 // hosts, **keys)


def test_debug_takes_the_keyboard_and_the_wait_is_no_hang(cluster):
    prepare(cluster, hosts=2, hang_timeout="1s")
    up = Command(cluster, "up")
    up.shows("Rank 1 on gpu2 waits at a breakpoint, at job.py:")
    up.shows("ddplaunch debug --rank 1")
    assert "rank 1 waits at a breakpoint, at job.py:" in cluster.ddplaunch("status").stdout
    other = cluster.ddplaunch("debug", "--rank", "0")
    assert other.returncode == 3 and "but rank 1 is" in other.stderr

    left = cluster.ddplaunch("debug", input="p answer * 2\n!answer = 99\nn\n")
    assert "(Pdb) 82\n" in left.stdout and "The rank still waits" in left.stderr
    back = cluster.ddplaunch("debug", input="c\n")
    assert back.returncode == 0 and "work()" in back.stdout
    assert up.wait() == 0, up.err
    assert "answer 100" in up.out and "stdin ''" in up.out
    assert up.err.count("waits at a breakpoint") == 1


def test_up_on_a_terminal_hands_over_the_keyboard(cluster):
    prepare(cluster, "for step in range(2):\n    __import__('pdb').set_trace()\nprint('end')")
    with contextlib.closing(Window(cluster, "up", "--set", "procs=1")) as window:
        window.shows("(Pdb)")
        window.type("p 'step', step + 7\nc\n")
        window.shows("('step', 7)")
        window.shows("Debugging rank 0", 2)
        window.process.send_signal(signal.SIGINT)
        window.shows("The rank still waits")
        assert cluster.ddplaunch("debug", input="c\n").returncode == 0
        window.shows("succeeded")
        assert window.process.wait(PATIENCE) == 0


@pytest.mark.parametrize("start", ["cold", pytest.param("warm", marks=pytest.mark.slow)])
def test_torchs_breakpoint_and_one_in_a_data_loader(cluster, start):
    code = """\
import torch, torch.distributed as dist
dist.init_process_group("gloo")
dist.breakpoint(rank=1)
def collate(batch):
    breakpoint()
    return batch
if dist.get_rank() == 0:
    print(list(torch.utils.data.DataLoader([5], num_workers=1, collate_fn=collate)))
"""
    prepare(cluster, code, start=start)
    up = Command(cluster, "up")
    up.shows("Rank 1 on gpu1 waits at a breakpoint, at job.py:3.")
    assert cluster.ddplaunch("debug", "--rank", "1", input="c\n").returncode == 0
    up.shows("Rank 0 on gpu1 waits")
    assert "(Pdb) [5]" in cluster.ddplaunch("debug", input="p batch\nc\n").stdout
    assert up.wait() == 0, up.err
