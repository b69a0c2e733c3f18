"""FSDP2 with torch.distributed.checkpoint: each rank rewrites its shard, and rank 0 the index."""

import os

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
import witness
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard


def training_state(steps):
    weights, moments = get_state_dict(model, optimizer)
    return {"model": weights, "optimizer": moments, "steps": steps}


dist.init_process_group("gloo")
torch.manual_seed(0)
batches = torch.rand(32, dist.get_world_size(), 4, 8)[:, dist.get_rank()]
model = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.Tanh(), torch.nn.Linear(16, 8))
mesh = init_device_mesh("cpu", (dist.get_world_size(),))
for part in (model[0], model[2], model):
    fully_shard(part, mesh=mesh)
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
steps_run = 0
if os.path.exists("out/.metadata"):
    state = training_state(0)
    dcp.load(state, checkpoint_id="out")
    set_state_dict(
        model, optimizer, model_state_dict=state["model"], optim_state_dict=state["optimizer"]
    )
    steps_run = state["steps"]

for step in range(steps_run, len(batches)):
    witness.begin_step(step)
    torch.nn.functional.mse_loss(model(batches[step]), batches[step]).backward()
    optimizer.step()
    optimizer.zero_grad()
    if (step + 1) % 4 == 0:
        dcp.save(training_state(step + 1), checkpoint_id="out")

witness.report({name: shard.full_tensor() for name, shard in model.state_dict().items()})
dist.barrier()
dist.destroy_process_group()
