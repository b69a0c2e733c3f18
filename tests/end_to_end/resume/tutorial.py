"""The pattern of PyTorch's multi-node tutorial: all ranks load one file, which rank 0 rewrites."""

import os

import torch
import torch.distributed as dist
import witness
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

dist.init_process_group("gloo")
torch.manual_seed(0)
data = TensorDataset(torch.rand(32, 8), torch.rand(32, 1))
loader = DataLoader(data, batch_size=4, sampler=DistributedSampler(data))
model = torch.nn.Linear(8, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
epochs_run = 0
if os.path.exists("snapshot.pt"):
    snapshot = torch.load("snapshot.pt")
    model.load_state_dict(snapshot["model"])
    epochs_run = snapshot["epochs_run"]
parallel = DistributedDataParallel(model)

for epoch in range(epochs_run, 8):
    loader.sampler.set_epoch(epoch)
    for step, (inputs, targets) in enumerate(loader, epoch * len(loader)):
        witness.begin_step(step)
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(parallel(inputs), targets).backward()
        optimizer.step()
    if dist.get_rank() == 0:
        torch.save({"model": model.state_dict(), "epochs_run": epoch + 1}, "snapshot.pt")

witness.report(model.state_dict())
dist.barrier()
dist.destroy_process_group()
