"""A Lightning run that saves when it is told to stop, and goes on from there when it is run again.

gpulock run --preemptible -- python train.py
"""

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.utils.data import DataLoader, TensorDataset


class Regression(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.network = torch.nn.Sequential(torch.nn.Linear(32, 512), torch.nn.Tanh(), torch.nn.Linear(512, 1))

    def training_step(self, batch, _index):
        inputs, targets = batch
        loss = torch.nn.functional.mse_loss(self.network(inputs), targets)
        self.log("loss", loss, prog_bar=True)
        return loss

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=1e-3)

    def on_train_start(self):
        print(f"training from step {self.global_step}")


if __name__ == "__main__":
    lightning.seed_everything(1)
    inputs = torch.randn(12_800, 32)
    data = DataLoader(
        TensorDataset(inputs, inputs.sin().sum(1, keepdim=True)), batch_size=32, shuffle=True, num_workers=1
    )
    # Lightning turns TERM into an exception at the end of the step.
    saver = ModelCheckpoint("checkpoints", save_last=True, save_on_exception=True)
    trainer = lightning.Trainer(max_epochs=10, callbacks=[saver], logger=False)
    trainer.fit(Regression(), data, ckpt_path="last")
    print(f"finished at step {trainer.global_step}")
