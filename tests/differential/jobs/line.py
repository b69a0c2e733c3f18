"""The data that the stock trainers fit: y = 3x + 1."""

import torch
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
inputs = torch.linspace(-1, 1, 64).unsqueeze(1)
loader = DataLoader(TensorDataset(inputs, 3 * inputs + 1), batch_size=8, shuffle=True)


def report(rank, world, steps, line):
    print(rank, world, steps, line.weight.item(), line.bias.item())
    assert abs(line.weight - 3) + abs(line.bias - 1) < 0.1
