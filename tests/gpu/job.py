"""Trains for a few steps. With `hang`, rank 1 then sleeps while rank 0 waits in an all-reduce."""

import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist


def never_joins():
    Path("asleep").touch()
    time.sleep(1000)


def waits_for_the_sum(tensor):
    Path("waiting").touch()
    dist.all_reduce(tensor)
    return tensor.item()


device = sys.argv[1]
dist.init_process_group("nccl" if device == "cuda" else "gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(64, 1).to(device))
for _ in range(3):
    model(torch.rand(8, 64, device=device)).sum().backward()
total = torch.tensor([dist.get_rank() + 1.0], device=device)
dist.all_reduce(total)
print(f"sum {total.item():g} by {dist.get_backend()}")
if "hang" in sys.argv and dist.get_rank():
    never_joins()
elif "hang" in sys.argv:
    waits_for_the_sum(total)
dist.destroy_process_group()
