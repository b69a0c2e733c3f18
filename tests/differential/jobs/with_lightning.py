import torch  # First, since Lightning sets a variable, which would make the start cold.

# isort: split
import lightning
from line import loader, report


class Line(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.line = torch.nn.Linear(1, 1)

    def training_step(self, batch):
        loss = torch.nn.functional.mse_loss(self.line(batch[0]), batch[1])
        self.log("loss", loss)
        return loss

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.3)


model = Line()
trainer = lightning.Trainer(accelerator="cpu", strategy="ddp", num_nodes=2, max_epochs=15)
trainer.fit(model, loader)
report(trainer.global_rank, trainer.world_size, trainer.global_step, model.line)
