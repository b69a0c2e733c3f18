"""Scripts that are written for `accelerate launch` and for Lightning train as they are."""

import json
import re
from importlib.util import find_spec

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400)]

DATA = """
import json
import torch
from torch.utils.data import DataLoader, TensorDataset

inputs = torch.linspace(-1, 1, 64).unsqueeze(1)
loader = DataLoader(TensorDataset(inputs, 3 * inputs + 1), batch_size=8, shuffle=True)

def report(rank, world, line, steps):
    print("RESULT", json.dumps([rank, world, steps, line.weight.item(), line.bias.item()]))
"""
ACCELERATE = """
from accelerate import Accelerator

accelerator = Accelerator(cpu=True)
model = torch.nn.Linear(1, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.3)
model, optimizer, loader = accelerator.prepare(model, optimizer, loader)
for epoch in range(20):
    for x, y in loader:
        optimizer.zero_grad()
        accelerator.backward(torch.nn.functional.mse_loss(model(x), y))
        optimizer.step()
line = accelerator.unwrap_model(model)
report(accelerator.process_index, accelerator.num_processes, line, 20 * len(loader))
accelerator.wait_for_everyone()
accelerator.end_training()
"""
LIGHTNING = """
import lightning

class Line(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.line = torch.nn.Linear(1, 1)

    def training_step(self, batch):
        return torch.nn.functional.mse_loss(self.line(batch[0]), batch[1])

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.3)

model = Line()
trainer = lightning.Trainer(
    accelerator="cpu", strategy="ddp", num_nodes=2, devices=2, max_epochs=20
)
trainer.fit(model, loader)
report(trainer.global_rank, trainer.world_size, model.line, trainer.global_step)
"""


@pytest.mark.parametrize(
    ("package", "script"),
    [("accelerate", ACCELERATE), ("lightning", LIGHTNING)],
    ids=["accelerate", "lightning"],
)
def test_four_ranks_on_two_hosts_fit_one_model(cluster, package, script):
    if not find_spec(package):
        pytest.skip(f"{package} is missing: install the `frameworks` extra")
    cluster.host("a"), cluster.host("b")
    cluster.write("train.py", DATA + script)
    cluster.spec(run="train.py", procs=2)
    done = cluster.ddplaunch("up", timeout=360)
    assert done.returncode == 0, done.stdout + done.stderr
    found = sorted(map(json.loads, re.findall(r"RESULT (.*)", done.stdout)))
    # Each rank had a quarter of the eight batches, and all ended with the very same weights.
    assert [result[:3] for result in found] == [[rank, 4, 40] for rank in range(4)]
    (weights,) = {tuple(result[3:]) for result in found}
    assert weights == pytest.approx((3, 1), abs=0.05)
    for host in cluster.hosts:  # torch's own cache, which an optimizer makes under any launcher.
        host.run("rm -rf /tmp/torchinductor_*")
