"""Inductor builds a kernel in worker processes of its own, and with the node's compiler."""

import torch

torch.manual_seed(0)
print(torch.compile(lambda x: (x.sin() + 1).relu())(torch.randn(8)).tolist())
