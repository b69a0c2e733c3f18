"""Seeded training whose batches come from forked and from spawned workers."""

import random

import numpy
import torch
import torch.distributed as dist


class Noise(torch.utils.data.Dataset):
    """A spawned worker can unpickle this only by importing `__main__` again."""

    def __len__(self):
        return 32

    def __getitem__(self, index):
        return torch.randn(4) + numpy.random.rand() * random.random()


if __name__ == "__main__":
    dist.init_process_group("gloo")
    rank = dist.get_rank()
    torch.manual_seed(rank)
    layers = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Dropout(), torch.nn.Linear(8, 1))
    model = torch.nn.parallel.DistributedDataParallel(layers)
    optimiser = torch.optim.Adam(model.parameters(), lr=0.01)
    loader = torch.utils.data.DataLoader(
        Noise(),
        batch_size=8,
        num_workers=1,
        multiprocessing_context=("fork", "spawn")[rank],
        persistent_workers=True,
    )
    for batch in (*loader, *loader):
        optimiser.zero_grad()
        loss = (model(batch) - batch.sum(1, keepdim=True)).square().mean()
        loss.backward()
        optimiser.step()
        print(loss.item())
    torch.save([parameter.tolist() for parameter in layers.parameters()], f"model{rank}.pt")
    dist.barrier()
    dist.destroy_process_group()
