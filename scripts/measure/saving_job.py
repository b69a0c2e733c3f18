"""A job that saves to out/ and resumes from it. Like job.py, it writes its milestones to marks/."""

import os
import signal
import socket
import sys
import time


def mark(name):
    with open(f"marks/{name}", "a") as file:
        print(time.time(), file=file)


def join():
    mark("started")  # Before torch is imported.
    import torch
    import torch.distributed as dist

    dist.init_process_group("gloo")
    dist.all_reduce(torch.ones(1))
    mark("reduced")
    return torch, dist


def save(torch, state):
    os.makedirs("out", exist_ok=True)
    torch.save(state, "out/last.tmp")  # Without this care, a shared disk could hold half a file.
    os.replace("out/last.tmp", "out/last.pt")


def idle():
    mark("started")
    time.sleep(3600)


def train(steps, step_seconds, save_every, *faults):
    """A fault is `STEP:RANK`, which kills that rank once, or `STEP:node`, which asks for one."""
    torch, dist = join()
    rank = dist.get_rank()
    first = torch.load("out/last.pt") if os.path.exists("out/last.pt") else 0
    if first:
        mark("resumed")
    for step in range(first, int(steps)):
        if f"{step}:{rank}" in faults and not os.path.exists(f"marks/killed-{step}"):
            mark(f"killed-{step}")
            os.kill(os.getpid(), signal.SIGKILL)
        if f"{step}:node" in faults:
            mark(f"due-{socket.gethostname()}")
            mark("due")
        time.sleep(float(step_seconds))  # As if it waited for its GPU.
        dist.all_reduce(torch.ones(1))
        if rank == 0:
            mark("step")
            if (step + 1) % int(save_every) == 0:
                save(torch, step + 1)
    mark("done")
    time.sleep(3600)


def compute(seconds, save_seconds, megabytes):
    """Keeps a core busy in each rank. Rank 0 saves, and tells the others when to stop."""
    torch, dist = join()
    matrix, weights = torch.rand(400, 400), torch.rand(int(megabytes) * 250_000)
    began, saves, over = time.monotonic(), 0, torch.zeros(1)
    while not over.item():
        for _ in range(10):
            matrix @ matrix
        if dist.get_rank() == 0:
            mark("step")
            elapsed = time.monotonic() - began
            over += elapsed > float(seconds)
            if elapsed > saves * float(save_seconds) and not over.item():
                saves += 1
                save(torch, weights.add_(1))
        dist.all_reduce(over)
    mark("done")
    time.sleep(3600)


if __name__ == "__main__":
    {work.__name__: work for work in (idle, train, compute)}[sys.argv[1]](*sys.argv[2:])
