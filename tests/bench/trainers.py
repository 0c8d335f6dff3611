"""Small real training runs with validation after each epoch, for `ends.py`."""

import argparse
import os
import tempfile
import time

WIDTH, BATCH = 256, 32
STEPS, VALIDATION_STEPS = 100, 25  # in each epoch


def network(step_seconds, real_work):
    """A model whose training step takes about that long, and its validation step a third of it."""
    import torch

    class Network(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = torch.nn.Sequential(torch.nn.Linear(WIDTH, 64), torch.nn.ReLU(), torch.nn.Linear(64, 1))

        def forward(self, inputs):
            seconds = step_seconds if torch.is_grad_enabled() else step_seconds / 3
            if real_work:
                until = time.thread_time() + seconds
                while time.thread_time() < until:
                    torch.ones(WIDTH, WIDTH) @ torch.ones(WIDTH, WIDTH)
            else:
                time.sleep(seconds)
            return self.layers(inputs)

    torch.set_num_threads(1)
    return Network()


def samples(steps):
    import torch

    inputs = torch.randn(steps * BATCH, WIDTH)
    return inputs, inputs[:, :8].sum(1, keepdim=True)


def loader(steps):
    from torch.utils.data import DataLoader, TensorDataset

    return DataLoader(TensorDataset(*samples(steps)), batch_size=BATCH)


def bare(model, epochs):
    import torch

    optimizer = torch.optim.Adam(model.parameters())
    for epoch in range(1, epochs + 1):
        for step, (inputs, targets) in enumerate(loader(STEPS), 1):
            loss = torch.nn.functional.mse_loss(model(inputs), targets)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            if step % 10 == 0:
                print(f"epoch {epoch}/{epochs} step {step}/{STEPS} loss {loss.item():.4f}")
        with torch.no_grad():
            errors = [torch.nn.functional.mse_loss(model(x), y).item() for x, y in loader(VALIDATION_STEPS)]
        print(f"epoch {epoch} val loss {sum(errors) / len(errors):.4f}")


def lightning(model, epochs, bar):
    import lightning
    import torch

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = model

        def logged_loss(self, name, batch):
            loss = torch.nn.functional.mse_loss(self.model(batch[0]), batch[1])
            self.log(name, loss, prog_bar=True)
            return loss

        def training_step(self, batch, _):
            return self.logged_loss("train_loss", batch)

        def validation_step(self, batch, _):
            return self.logged_loss("val_loss", batch)

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters())

    callbacks = [getattr(lightning.pytorch.callbacks, bar)()]
    trainer = lightning.Trainer(max_epochs=epochs, accelerator="cpu", callbacks=callbacks)
    trainer.fit(Module(), loader(STEPS), loader(VALIDATION_STEPS))


def transformers(model, epochs):
    import torch
    from transformers import Trainer, TrainingArguments

    class Module(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = model

        def forward(self, inputs, labels):
            return {"loss": torch.nn.functional.mse_loss(self.model(inputs), labels)}

    def rows(steps):
        return [{"inputs": inputs, "labels": labels} for inputs, labels in zip(*samples(steps), strict=True)]

    arguments = TrainingArguments(
        "out",
        num_train_epochs=epochs,
        per_device_train_batch_size=BATCH,
        per_device_eval_batch_size=BATCH,
        eval_strategy="epoch",
        save_strategy="no",
        logging_steps=20,
        use_cpu=True,
    )
    Trainer(Module(), arguments, train_dataset=rows(STEPS), eval_dataset=rows(VALIDATION_STEPS)).train()


def keras(model, epochs):
    os.environ["KERAS_BACKEND"] = "torch"
    import keras

    class Model(keras.Model):
        def __init__(self):
            super().__init__()
            self.model = keras.layers.TorchModuleWrapper(model)

        def call(self, inputs):
            return self.model(inputs)

    wrapped = Model()
    wrapped.compile("adam", "mse")
    wrapped.fit(*samples(STEPS), batch_size=BATCH, epochs=epochs, validation_data=samples(VALIDATION_STEPS))


TRAINERS = {
    "bare": bare,
    "lightning-tqdm": lambda *arguments: lightning(*arguments, "TQDMProgressBar"),
    "lightning-rich": lambda *arguments: lightning(*arguments, "RichProgressBar"),
    "transformers": transformers,
    "keras": keras,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trainer", choices=TRAINERS)
    parser.add_argument("--epochs", type=int, default=6)
    parser.add_argument("--seconds", type=float, default=36, help="of training and validation, without the start-up")
    parser.add_argument("--waiting", action="store_true")
    args = parser.parse_args()
    step_seconds = args.seconds / args.epochs / (STEPS + VALIDATION_STEPS / 3)
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        TRAINERS[args.trainer](network(step_seconds, not args.waiting), args.epochs)
