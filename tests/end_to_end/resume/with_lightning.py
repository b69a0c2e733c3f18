"""Lightning, which finds the last checkpoint by itself."""

import torch  # First, since Lightning sets a variable, which would make the start cold.

# isort: split
import lightning
import witness
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.utils.data import DataLoader, TensorDataset


class Regression(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.line = torch.nn.Linear(8, 1)

    def training_step(self, batch):
        witness.begin_step(self.global_step)
        return torch.nn.functional.mse_loss(self.line(batch[0]), batch[1])

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.01)


lightning.seed_everything(0)
loader = DataLoader(TensorDataset(torch.rand(32, 8), torch.rand(32, 1)), batch_size=4, shuffle=True)
model = Regression()
trainer = lightning.Trainer(
    accelerator="cpu",
    strategy="ddp",
    num_nodes=2,
    max_epochs=8,
    callbacks=[ModelCheckpoint("out", save_last=True)],
    enable_progress_bar=False,
)
trainer.fit(model, loader, ckpt_path="last")

witness.report(model.state_dict())
