"""DDP steps of about 50 ms, most of it asleep. The file `trial` has a seed, and a rank that is
a fifth slower.
"""

import itertools
import random
import time
from pathlib import Path

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
trial, slow, chance = None, None, random.Random()
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(64, 64))


def load_batch():
    time.sleep(0.02 * chance.uniform(0.8, 1.2) + 0.01 * (dist.get_rank() == slow))
    return torch.ones(64)


def compute(batch):
    time.sleep(0.03 * chance.uniform(0.9, 1.1))
    return batch


for step in itertools.count():
    if step % 10 == 0 and (seed := Path("trial").read_text().split()) != trial:
        trial, slow = seed, int(seed[1])
        chance.seed(f"{seed} {dist.get_rank()}")
        print("trial", *trial)
    model(compute(load_batch())).sum().backward()
