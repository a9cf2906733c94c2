"""The callbacks that record a run's learning curves and apply its config after resuming."""

import math
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import EarlyStopping

from ..compat.progress import batches_begun
from ..errors import DataError
from .isolation import quieten_lightning
from .saved_config import RUN_KEY, SavedConfig

TRAIN_LOSS = "train/loss"

# This maps each metric to its [epochs done, value] pairs.
History = dict[str, list[list[float]]]


class HistoryRecorder(Callback):
    """Puts the config and the learning curves into every checkpoint."""

    def __init__(self, config: SavedConfig, monitor: str) -> None:
        self.history: History = {}
        self._config, self._monitor = config, monitor

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        quieten_lightning()  # a spawned rank inherits no filters, and unpickles its Trainer first

    @property
    def state_key(self) -> str:
        return "Recorder"  # checkpoints store the curves under this name, so it must not change

    def state_dict(self) -> dict[str, Any]:
        return {"history": self.history}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.history = state_dict["history"]

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        checkpoint[RUN_KEY] = self._config.stored()

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        logged = [name for name in trainer.callback_metrics if name.startswith("val")]
        # The training loss is logged after the first validation.
        if self._monitor != TRAIN_LOSS and self._monitor not in trainer.callback_metrics:
            raise DataError(
                f"The model does not log monitor={self._monitor}. Set monitor= to one of: "
                f"{', '.join(logged)}."
            )
        if trainer.state.fn == "fit" and not trainer.sanity_checking:
            self._record(trainer, logged)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._record(trainer, [n for n in trainer.callback_metrics if n.startswith("train")])

    def _record(self, trainer: Trainer, names: list[str]) -> None:
        share = batches_done(trainer) / max(trainer.num_training_batches, 1)
        epochs = float(trainer.current_epoch + (1 if trainer.is_last_batch else share))
        metrics = trainer.callback_metrics
        for name in names:
            self.history.setdefault(name, []).append([epochs, float(metrics[name])])


class ResumableEarlyStopping(EarlyStopping):
    """Resumes with the config's patience, and stays stopped if that had already run out."""

    @property
    def state_key(self) -> str:
        # With Lightning's own key, this also resumes from the checkpoints of a plain Trainer.
        return super().state_key.replace(type(self).__qualname__, EarlyStopping.__qualname__, 1)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict | {"patience": self.patience})

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        trainer.should_stop |= self.wait_count >= max(self.patience, 1)


class OptimizerOverrides(Callback):
    """Makes the config's learning rate, decay and weight decay win over the checkpoint's."""

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # The model has just made its optimisers. Lightning loads the saved ones after this hook.
        self._groups = [dict(group) for group in _groups(trainer)]
        self._decays = [getattr(c.scheduler, "gamma", None) for c in trainer.lr_scheduler_configs]

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        for group, new in zip(_groups(trainer), self._groups, strict=True):
            rate = "initial_lr" if "initial_lr" in group and "initial_lr" in new else "lr"
            is_scheduled = rate == "lr" and trainer.lr_scheduler_configs
            if not is_scheduled and rate in new and group[rate] != new[rate]:
                decayed = float(group["lr"] / group[rate]) if group[rate] else 1.0
                group |= {rate: new[rate], "lr": new[rate] * decayed}
            if "weight_decay" in new:
                group["weight_decay"] = new["weight_decay"]
        for schedule, decay in zip(trainer.lr_scheduler_configs, self._decays, strict=True):
            if decay is not None:
                vars(schedule.scheduler)["gamma"] = decay


def batches_done(trainer: Trainer) -> int:
    """How far the epoch has come, for display. Without Lightning's count, this is an estimate."""
    if (begun := batches_begun(trainer)) is not None:
        return begun
    per_step, batches = trainer.accumulate_grad_batches, trainer.num_training_batches
    if math.isinf(batches):
        return trainer.global_step * per_step
    steps = (trainer.global_step - 1) % math.ceil(batches / per_step) + 1
    return min(steps * per_step, int(batches))


def _groups(trainer: Trainer) -> list[dict[str, Any]]:
    return [group for optimizer in trainer.optimizers for group in optimizer.param_groups]
