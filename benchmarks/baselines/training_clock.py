"""A callback that notes when each trial's training starts and ends."""

import time
from pathlib import Path

from lightning.pytorch import Callback, LightningModule, Trainer


class TrainingClock(Callback):
    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        with Path("clock.txt").open("a") as file:
            print(time.perf_counter(), file=file)

    on_train_end = on_train_start
