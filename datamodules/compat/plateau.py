"""Makes `ReduceLROnPlateau` step exactly as often in a resumed run as in an unbroken one.

Lightning steps such a scheduler after the hooks that save checkpoints. On resuming, it forgets the
metrics, drops the step that was due and the one that ends the resumed epoch, and can repeat the
step that follows a batch.
"""

from collections.abc import Mapping
from typing import Any

from lightning.pytorch import Trainer
from torch import Tensor

from .feature import Feature
from .progress import TrainingProgress, total_batches_begun

PLATEAU_STEPS = Feature(
    "After resuming, ReduceLROnPlateau may miss or repeat a step, and trainer.callback_metrics "
    "starts empty.",
    (
        "_logger_connector._callback_metrics",
        "fit_loop._data_fetcher",
        "fit_loop._restarting",
        "fit_loop.epoch_progress.current.completed",
        "fit_loop.epoch_loop.restarting",
        "fit_loop.epoch_loop._should_check_val_fx(data_fetcher)",
        "fit_loop.epoch_loop.update_lr_schedulers(interval, update_plateau_schedulers)",
    ),
)


class PlateauSteps:
    """Tracks which steps of the plateau schedulers are still due in a fit.

    Attributes:
        due_after: The total number of batches, from the end of a batch until the schedulers have
            had their chance to step on it. It is None at other times.
    """

    def __init__(self) -> None:
        self.due_after: int | None = None
        self._paused: list[Any] = []
        self._is_available = False

    def start(self, trainer: Trainer) -> None:
        """Call this when a Trainer that `has_counters` starts to train."""
        self._is_available = PLATEAU_STEPS.is_available(trainer)
        self.finish_batch()

    def save(self, trainer: Trainer, progress: TrainingProgress) -> dict[str, Any] | None:
        """The latest metrics and the steps that are due, or None if we cannot read them."""
        if not self._is_available:
            return None
        epochs: Any = trainer.fit_loop.epoch_progress.current
        is_epoch_due = progress.batches == 0 and epochs.completed < epochs.processed
        # The public property computes the epoch's means, for which it may need the other ranks.
        metrics = trainer._logger_connector._callback_metrics
        if is_epoch_due and not trainer.interrupted:
            metrics = trainer.callback_metrics
        return {
            "metrics": {k: v.detach().cpu() for k, v in metrics.items() if isinstance(v, Tensor)},
            "is_epoch_due": is_epoch_due,
            "is_batch_due": self.due_after == progress.total_batches,
        }

    def restore(self, trainer: Trainer, saved: Mapping[str, Any] | None) -> None:
        """Put the metrics back, take the steps that were due, and prevent a repeated one."""
        if saved is None or not self._is_available:
            return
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
            self.due_after = total_batches_begun(trainer)
        elif saved["is_batch_due"]:
            loop.update_lr_schedulers("step", update_plateau_schedulers=True)
        elif is_revisited:
            configs = trainer.lr_scheduler_configs
            self._paused = [c for c in configs if c.reduce_on_plateau and c.interval == "step"]
            for config in self._paused:
                config.interval = "paused"

    def finish_batch(self) -> None:
        """Note that the schedulers have had their chance to step on the latest batch."""
        self.due_after = None
        while self._paused:
            self._paused.pop().interval = "step"

    def allow_epoch_step(self, trainer: Trainer) -> None:
        """Let the schedulers step at this epoch's end, which Lightning skips in a resumed epoch."""
        if self._is_available:
            trainer.fit_loop._restarting = False
