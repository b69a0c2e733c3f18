"""The job that every launcher runs. It writes the times of its milestones into marks/."""

import os
import sys
import time

import torch
import torch.distributed as dist


def mark(name):
    with open(f"marks/{name}", "a") as file:
        print(time.time(), file=file)


def step():
    dist.all_reduce(torch.ones(1))


def idle():
    mark("quiet")
    time.sleep(3600)


def tick():
    """Prints the time for two seconds, then falls quiet."""
    for _ in range(40):
        print("tick", time.time())
        time.sleep(0.05)
    idle()


def raise_while_others(work):
    step()  # Every rank has written its mark.
    if dist.get_rank() == dist.get_world_size() - 1:
        mark("raised")
        raise RuntimeError("The benchmark's own fault.")
    while True:
        work()


def fail():
    raise_while_others(lambda: torch.rand(100, 100).square())


def recover():
    if os.path.exists("marks/raised"):
        mark("recovered")
        idle()
    raise_while_others(step)


def chatter(lines, stay=False):
    rank = dist.get_rank()
    for number in range(int(lines)):
        print(f"rank {rank} step {number} loss 0.123456 lr 0.000300 tokens/s 123456 end")
    if stay:
        idle()


def main(name, *args):
    if not dist.is_initialized():  # torchrunx does it for the job.
        dist.init_process_group("gloo")
    step()
    mark("reduced")
    {work.__name__: work for work in (idle, tick, fail, recover, chatter)}[name](*args)
    dist.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
