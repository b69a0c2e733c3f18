import torch
from accelerate import Accelerator
from line import loader, report

accelerator = Accelerator(cpu=True)
model = torch.nn.Linear(1, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.3)
model, optimizer, loader = accelerator.prepare(model, optimizer, loader)
for _ in range(20):
    for x, y in loader:
        optimizer.zero_grad()
        accelerator.backward(torch.nn.functional.mse_loss(model(x), y))
        optimizer.step()
line = accelerator.unwrap_model(model)
report(accelerator.process_index, accelerator.num_processes, 20 * len(loader), line)
accelerator.wait_for_everyone()
accelerator.end_training()
