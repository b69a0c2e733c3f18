"""Keeps all-reducing through a disturbance, then trains on and saves."""

import subprocess
import sys
import time

import torch
import torch.distributed as dist
from cues import disturbed


def train(steps):
    for step in steps:
        gradient = torch.randn(1000)
        dist.all_reduce(gradient)
        weights.sub_(gradient)
        # In one write, since output is lost in whole writes.
        sys.stdout.write(f"{step} {weights.sum().item()}\n")


dist.init_process_group("gloo")
torch.manual_seed(dist.get_rank())
weights = torch.zeros(1000)
train(range(10))
waiting = torch.ones(1)
while waiting:
    waiting.fill_(disturbed())
    dist.all_reduce(waiting)
    time.sleep(0.1)
train(range(10, 1000))
subprocess.run([sys.executable, "-c", "print('a new Python starts')"], check=True)
torch.save(weights, "model.pt")
dist.destroy_process_group()
