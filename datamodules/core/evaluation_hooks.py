"""The part of a DataModule's callback that accompanies validation, test and prediction."""

import ctypes
import platform
from collections.abc import Callable
from functools import cache
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer

from ..compat.trainer import kept_predictions
from .evaluation import TrainerLoader

_BATCHES_BETWEEN_TRIMS = 4


class EvaluationHooks(Callback):
    """Tells a `TrainerLoader` of its passes, joins the ranks' predictions and keeps memory flat."""

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        _tell(trainer.val_dataloaders, TrainerLoader.begin_pass)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        _tell(trainer.val_dataloaders, TrainerLoader.end_pass)

    def on_test_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        _tell(trainer.test_dataloaders, TrainerLoader.begin_pass)

    def on_predict_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        _tell(trainer.predict_dataloaders, TrainerLoader.begin_pass)

    def on_predict_batch_end(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        outputs: Any,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        # Lightning keeps each batch's small result, which glibc places beside the batch's large
        # tensors. Their gaps are then just too small for the next batch's, so the heap grows.
        if (batch_idx + 1) % _BATCHES_BETWEEN_TRIMS == 0 and (glibc := _glibc()):
            glibc.malloc_trim(0)

    def on_predict_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        loader = trainer.predict_dataloaders
        if isinstance(loader, TrainerLoader) and loader.ranks > 1:
            predictions = kept_predictions(trainer)
            predictions[:] = loader.in_order(predictions)

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        for loader in (trainer.test_dataloaders, trainer.predict_dataloaders):
            _tell(loader, TrainerLoader.end_pass)


def _tell(loader: Any, event: Callable[[TrainerLoader], None]) -> None:
    if isinstance(loader, TrainerLoader):
        event(loader)


@cache
def _glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
