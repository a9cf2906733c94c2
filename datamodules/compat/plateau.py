"""Has `ReduceLROnPlateau` step once at each of its turns, across a resume too.

Its turns come after the hooks that save checkpoints. On resuming, Lightning forgets the metrics,
drops the turn that was due and the one that ends the resumed epoch, and can repeat a batch's.
"""

from collections.abc import Mapping
from typing import Any

from lightning.pytorch import Trainer
from lightning.pytorch.utilities.types import LRSchedulerConfig
from torch import Tensor

from .progress import Place


class Plateaus:
    """The turns of one fit.

    Attributes:
        due_after: The total number of batches, from a batch's end until its turn has come.
    """

    def __init__(self) -> None:
        self.due_after: int | None = None
        self._paused: list[LRSchedulerConfig] = []

    def save(self, trainer: Trainer, place: Place) -> dict[str, Any]:
        epochs = trainer.fit_loop.epoch_progress.state_dict()["current"]
        is_epoch_due = place.batches == 0 and epochs["completed"] < epochs["processed"]
        # The property works out the epoch's means, for which it may need the other ranks.
        metrics = trainer._logger_connector._callback_metrics
        if is_epoch_due and not trainer.interrupted:
            metrics = trainer.callback_metrics
        return {
            "metrics": {k: v.detach().cpu() for k, v in metrics.items() if isinstance(v, Tensor)},
            "is_epoch_due": is_epoch_due,
            "is_batch_due": self.due_after == place.total_batches,
        }

    def restore(self, trainer: Trainer, saved: Mapping[str, Any]) -> None:
        loop, epochs = trainer.fit_loop.epoch_loop, trainer.fit_loop.epoch_progress.current
        device = trainer.strategy.root_device
        trainer.callback_metrics.update({k: v.to(device) for k, v in saved["metrics"].items()})
        if saved["is_epoch_due"]:
            epochs.completed -= 1  # a scheduler's `frequency` goes by the epoch that was ending
            loop.update_lr_schedulers("epoch", update_plateau_schedulers=True)
            epochs.completed += 1

        # Where a validation is due, Lightning goes through the end of the last batch again.
        assert trainer.fit_loop._data_fetcher is not None
        is_revisited = loop.restarting and loop._should_check_val_fx(trainer.fit_loop._data_fetcher)
        if saved["is_batch_due"] and is_revisited:
            self.due_after = loop.total_batch_idx + 1
        elif saved["is_batch_due"]:
            loop.update_lr_schedulers("step", update_plateau_schedulers=True)
        elif is_revisited:
            configs = trainer.lr_scheduler_configs
            self._paused = [c for c in configs if c.reduce_on_plateau and c.interval == "step"]
            for config in self._paused:
                config.interval = "paused"

    def pass_batch(self) -> None:
        """The last batch's turn is over."""
        self.due_after = None
        while self._paused:
            self._paused.pop().interval = "step"
