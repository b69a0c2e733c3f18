"""A job that prints numbered lines, and runs whatever Python the test leaves in `do-RANK`.

With --gloo the ranks all-reduce at every step. With --linger they trap SIGTERM, and go on until
the file `finish` appears. The last number that a rank has printed is in /var/tmp/said-RANK.
"""

import itertools
import os
import signal
import sys
import time

rank = int(os.environ["RANK"])
attempt = os.environ["TORCHELASTIC_RESTART_COUNT"]
ledger = os.open(f"/var/tmp/said-{rank}", os.O_WRONLY | os.O_CREAT | os.O_TRUNC)


def obey():
    if os.path.exists(f"do-{rank}"):
        with open(f"do-{rank}") as file:
            order = file.read()
        if order.endswith("\n"):
            os.unlink(f"do-{rank}")
            exec(order, globals())


obey()
if "--linger" in sys.argv:
    signal.signal(signal.SIGTERM, lambda *_: os.write(2, b"got SIGTERM\n"))
if "--gloo" in sys.argv:
    import torch
    import torch.distributed as dist

    dist.init_process_group("gloo")
print(f"ready: attempt {attempt} of a world of {os.environ['WORLD_SIZE']}", *sys.argv[1:])
for step in itertools.count():
    os.write(1, b"line %d\n" % step)
    os.pwrite(ledger, b"%d" % step, 0)
    finished = os.path.exists("finish")
    obey()
    if "--gloo" in sys.argv:
        votes = torch.tensor([float(finished)])
        dist.all_reduce(votes)
        finished = votes.item() == dist.get_world_size()
    if finished:
        break
    time.sleep(0.02)
if "--gloo" in sys.argv:
    dist.destroy_process_group()
