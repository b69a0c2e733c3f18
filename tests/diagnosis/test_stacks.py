import signal
import subprocess
import sys

import pytest

from ddplaunch.diagnosis.stacks import RankStack, fold_stacks
from ddplaunch.node.core.places import main_thread
from tests.support.cluster import CHECKOUT

PYTHONS = [sys.executable, *map(str, CHECKOUT.glob(".venv-torch-*/bin/python"))]
SCRIPT = """\
import faulthandler, signal, sys, threading, time
def __getitem__():
    threading.Thread(target=ask, daemon=True).start(); time.sleep(60)
def ask():
    faulthandler.register(signal.SIGUSR2, sys.stdout, chain=True)
    print(flush=True); time.sleep(60)
__getitem__()
"""


def dump(*frames):
    lines = [f'  File "{file}", line {line} in {function}' for file, line, function in frames]
    return "\n".join(["Current thread 0x00007f01 (most recent call first):", *lines, ""])


def waiting(home):
    torch = f"{home}/env/lib/python3.11/site-packages/torch/distributed"
    return dump(
        (f"{torch}/distributed_c10d.py", 2806, "all_reduce"),
        (f"{torch}/c10d_logger.py", 81, "wrapper"),
        (f"{home}/job/train.py", 88, "step"),
    )


def summaries(*stacks):
    return [group.summary for group in fold_stacks([RankStack(*stack) for stack in stacks])]


@pytest.mark.parametrize("python", PYTHONS)
def test_a_real_dump_gives_the_main_threads_place(python, tmp_path):
    script = tmp_path / 'dätä "1".py'
    script.write_text(SCRIPT)
    with subprocess.Popen([python, script], stdout=subprocess.PIPE, text=True) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGUSR2)
        text = process.stdout.read()
    assert text.count("most recent call first") == 2
    assert summaries((3, "gpu2", "running", text))[0].startswith(
        'rank 3 on gpu2 is in __getitem__ at dätä "1".py:3'
    )


@pytest.mark.parametrize(
    ("threads", "place"), [(99, "is in <module> at <string>:4"), (100, "has over 100 threads")]
)
def test_another_thread_is_never_taken_for_the_main_one(threads, place):
    script = f"""import faulthandler, threading
for _ in range({threads}):
    threading.Thread(target=threading.Event().wait, daemon=True).start()
faulthandler.dump_traceback()"""
    text = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    (group,) = fold_stacks([RankStack(0, "a", "running", text)])
    assert group.summary.startswith(f"rank 0 on a {place}")
    assert len(group.frames) == (threads < 100)


def test_the_odd_one_out_comes_first_and_homes_are_folded():
    homes = ["/home/ann", "/root", "/mnt/nfs/home/bo"]
    ranks = [
        (rank, f"gpu{rank // 8 + 1}", "running", waiting(homes[rank % 3])) for rank in range(15)
    ]
    assert summaries(*ranks, (15, "gpu2", "running", dump(("data.py", 31, "__getitem__")))) == [
        "rank 15 on gpu2 is in __getitem__ at data.py:31",
        "ranks 0-14 wait in all_reduce at train.py:88",
    ]


def test_a_rank_that_waits_comes_after_one_that_does_not():
    assert summaries(
        (0, "a", "running", waiting("/root")),
        (1, "a", "stopped", ""),
        (2, "a", "exited", ""),
        (4, "b", "exited", ""),
        (3, "b", "silent", ""),
        (5, "b", "starting", ""),
    ) == [
        "rank 1 on a is stopped by SIGSTOP",
        "rank 3 on b does not answer",
        "rank 5 on b is still starting",
        "rank 0 waits in all_reduce at train.py:88",
        "ranks 2,4 on a and b have exited",
    ]


def test_a_library_call_is_named_after_the_scripts_own_frame():
    text = dump(
        ("/usr/lib/python3.8/threading.py", 306, "wait"),
        ("/usr/lib/python3.8/queue.py", 179, "get"),
        ("train.py", 12, "main"),
    )
    assert summaries((0, "a", "running", text)) == [
        "rank 0 on a is in main at train.py:12, inside get (queue.py)"
    ]


def test_a_thread_name_and_a_c_stack_do_not_hide_the_main_thread():
    text = (
        "Thread 0x00007f02 [pt_autograd_0] (most recent call first):\n  <no Python frame>\n\n"
        "Current thread 0x00007f01 [python] (most recent call first):\n  Garbage-collecting\n"
        '  File "train.py", line ??? in main\n  ...\n\n'
        "Current thread's C stack trace (most recent call first):\n"
        '  Binary file "python", at _Py_DumpStack+0x42 [0x5b]\n'
    )
    assert [str(frame) for frame in main_thread(text)] == ["main at train.py:0"]
