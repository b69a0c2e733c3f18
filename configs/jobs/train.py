"""A small, real DDP job: a network learns a fixed random function. NCCL on GPUs, else gloo.

With --checkpoint, rank 0 saves to that file as it goes, and every rank resumes from it if it is
there. Nothing in it knows of ddplaunch.
"""

import argparse
import hashlib
import os

import torch
import torch.distributed as dist
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int, default=200)
parser.add_argument("--checkpoint")
args = parser.parse_args()

device = torch.device("cpu")
if torch.cuda.is_available():
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
    torch.cuda.set_device(device)
dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
rank, world_size = dist.get_rank(), dist.get_world_size()

torch.manual_seed(0)
teacher = nn.Sequential(nn.Linear(16, 8), nn.Tanh(), nn.Linear(8, 1, bias=False)).to(device)
model = nn.Sequential(nn.Linear(16, 64), nn.Tanh(), nn.Linear(64, 1)).to(device)
optimiser = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)

first = 0
if args.checkpoint and os.path.exists(args.checkpoint):
    saved = torch.load(args.checkpoint, map_location="cpu")
    first = saved["step"] + 1
    model.load_state_dict(saved["model"])
    optimiser.load_state_dict(saved["optimiser"])
print(f"rank {rank} of {world_size} on {device} starts at step {first}")

parallel = nn.parallel.DistributedDataParallel(model)
for step in range(first, args.steps):
    # The batch depends only on the step and the rank, so a resumed run sees the same data.
    batch = torch.Generator().manual_seed(step * world_size + rank)
    inputs = torch.randn(64, 16, generator=batch).to(device)
    loss = nn.functional.mse_loss(parallel(inputs), teacher(inputs).detach())
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()
    if rank == 0 and (step % 50 == 0 or step == args.steps - 1):
        print(f"step {step:4d}  loss {loss.item():.5f}")
        if args.checkpoint:
            state = {"step": step, "model": model.state_dict(), "optimiser": optimiser.state_dict()}
            torch.save(state, args.checkpoint)

weights = repr([parameter.tolist() for parameter in model.parameters()])
print(f"weights {hashlib.sha256(weights.encode()).hexdigest()[:12]}")
dist.destroy_process_group()
