"""Writes the file of `predictions=` while the model predicts, so that memory stays flat."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.utilities import move_data_to_device

from ..core.evaluation import TrainerLoader, are_stock

# The ranks meet this often to hand in their results, which evens out their speeds.
_BATCHES_BETWEEN_MEETINGS = 16


class PredictionStreamer(Callback):
    """Hands each batch's result to the DataModule's writer, on the first rank and in order."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._results: list[Any] = []
        self._write: Callable[[Any], None] | None = None
        self._open_file = ExitStack()

    def on_predict_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.is_global_zero:
            datamodule = trainer.datamodule  # type: ignore[attr-defined]
            self._write = self._open_file.enter_context(_writer(datamodule, self._path))

    def on_predict_batch_end(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        outputs: Any,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        self._results.append(move_data_to_device(outputs, torch.device("cpu")))
        loader, done = trainer.predict_dataloaders, batch_idx + 1
        is_due = True
        if isinstance(loader, TrainerLoader) and loader.ranks > 1:
            is_due = done % _BATCHES_BETWEEN_MEETINGS == 0 and done <= loader.own.shortest_share
        if is_due:
            self._hand_in(trainer)

    def on_predict_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._hand_in(trainer)
        self._write = None
        self._open_file.close()

    def on_exception(
        self, trainer: Trainer, pl_module: LightningModule, exception: BaseException
    ) -> None:
        # This removes the unfinished file. A failure to write becomes a DataError on the way.
        self._open_file.__exit__(type(exception), exception, exception.__traceback__)

    def _hand_in(self, trainer: Trainer) -> None:
        results, self._results, loader = self._results, [], trainer.predict_dataloaders
        results = loader.in_order(results) if isinstance(loader, TrainerLoader) else results
        if self._write is not None:
            for result in results:
                self._write(result)


@contextmanager
def _writer(datamodule: Any, path: str) -> Iterator[Callable[[Any], None]]:
    """Write batch by batch if the DataModule can. Otherwise give it the whole list at the end."""
    if hasattr(datamodule, "_prediction_writer") and are_stock(datamodule, ["write_predictions"]):
        with datamodule._prediction_writer(path) as write:
            yield write
        return
    batches: list[Any] = []
    yield batches.append
    datamodule.write_predictions(batches, path)
