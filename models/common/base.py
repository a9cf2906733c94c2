"""The base class of all models: the optimiser, the logged loss and the checkpoint's format."""

from typing import Any

import torch
from lightning.pytorch.utilities.types import STEP_OUTPUT, OptimizerLRScheduler
from torch import Tensor
from torch.optim.optimizer import ParamsT
from torchmetrics import Metric

from freshbatch import ops, options
from freshbatch.compat import attached_trainer
from freshbatch.errors import DataError
from freshbatch.formats import CHECKPOINT_FORMAT

from . import fast_step
from .epoch_loss import EpochLoss
from .known_ids import KnowsIds
from .serving import DerivedValues
from .table_adam import TableAdam

TRAIN_LOSS = "train/loss"


class BaseModel(KnowsIds):
    """Trains with Adam at the rate `lr`, which each epoch multiplies by `lr_decay`."""

    lr = 0.01
    lr_decay = 1.0
    sparse = False
    fast_step = False

    def __init__(self) -> None:
        super().__init__()
        self._epoch_loss, self._derived = EpochLoss(), DerivedValues()

    def configure_optimizers(self) -> OptimizerLRScheduler:
        return self._adam(self.parameters())

    def on_train_start(self) -> None:
        self._epoch_loss.move_to(self.device)
        if self.fast_step:
            fast_step.start(self)

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        self._epoch_loss.begin_batch(self.trainer, batch_idx)
        # A checkpoint holds the random generators of one process only. So with several processes,
        # each seeds its dropout for every step. That also gives each rank different noise.
        if self.trainer.world_size > 1:
            seed = getattr(self._trainer_datamodule(), "seed", 0)
            purpose = f"noise of rank {self.global_rank} in batch {batch_idx}"
            key = ops.derive_key(seed, purpose, self.current_epoch)
            torch.default_generator.manual_seed(key)
            if self.device.type == "cuda":
                torch.cuda.manual_seed(key)

    def on_train_batch_end(self, outputs: STEP_OUTPUT, batch: Any, batch_idx: int) -> None:
        # Callbacks read the loss at the epoch's end, and their hook runs before the model's.
        if self.trainer.is_last_batch:
            self._log_epoch_loss()

    def on_train_epoch_end(self) -> None:
        self._log_epoch_loss()

    def on_train_end(self) -> None:
        fast_step.stop(self.trainer)
        self._epoch_loss.move_to(torch.device("cpu"))

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint["freshbatch_format"] = CHECKPOINT_FORMAT
        checkpoint["freshbatch_model"] = type(self).__name__
        if attached_trainer(self) is not None:
            checkpoint["freshbatch_epoch_loss"] = self._epoch_loss.sums(self.trainer)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        sums = checkpoint.get("freshbatch_epoch_loss", ()) if self.global_rank == 0 else ()
        self._epoch_loss = EpochLoss(*sums)

    def _trainer_datamodule(self) -> Any:
        """The Trainer's DataModule, or None if the Trainer was given loaders."""
        return self.trainer.datamodule  # type: ignore[attr-defined]

    def _set_learning_rate(self, lr: float, lr_decay: float = 1.0) -> None:
        self.lr = options.number("lr", lr, 0)
        self.lr_decay = options.number("lr_decay", lr_decay, 0)

    def _set_step_options(self, sparse: bool, fast_step: bool) -> None:
        self.sparse = options.flag("sparse", sparse)
        self.fast_step = options.flag("fast_step", fast_step)
        if self.sparse and self.fast_step:
            raise DataError("A CUDA graph cannot hold sparse gradients. Set sparse or fast_step.")

    def _adam(self, parameters: ParamsT) -> OptimizerLRScheduler:
        """AdamW and its schedule. There is no weight decay unless a parameter group sets one."""
        trainer = attached_trainer(self)
        clips = trainer is not None and bool(trainer.gradient_clip_val)
        if self.sparse and clips:
            raise DataError("torch cannot clip sparse gradients. Drop gradient_clip_val or sparse.")
        # NCCL cannot sum sparse gradients, and gloo now and then drops its connection when it does.
        if self.sparse and trainer is not None and trainer.world_size > 1:
            raise DataError("sparse trains on one device only. Set devices=1 or sparse=False.")
        kind = TableAdam if self.sparse or self._has_serial_step() else torch.optim.AdamW
        fused = self.device.type in ("cpu", "cuda")
        optimizer = kind(parameters, lr=self.lr, weight_decay=0, fused=fused)
        if clips or kind is TableAdam:
            # The scaler must unscale the gradients. If the fused step does, Lightning won't clip.
            optimizer._step_supports_amp_scaling = False
        return [optimizer], [torch.optim.lr_scheduler.ExponentialLR(optimizer, self.lr_decay)]

    def _has_serial_step(self) -> bool:
        """Whether forward and backward run on one CPU thread, so that the optimiser should too."""
        return False

    def _refuse_nan(self, is_nan: Tensor) -> None:
        if is_nan.any():
            raise DataError(f"{type(self).__name__} gives NaN scores. Train it with a lower lr.")

    def _log_loss(self, loss: Tensor, batch_size: int) -> None:
        """Count a step's mean loss towards `train/loss`, which is logged per epoch."""
        self._epoch_loss.add(loss, batch_size)

    def _log_epoch_loss(self) -> None:
        total, examples = self._epoch_loss.sums(self.trainer)
        if examples:
            mean = torch.tensor(total / examples, dtype=torch.float32, device=self.device)
            self._log_reduced(TRAIN_LOSS, mean)

    def _log_metrics(self, metrics: Metric, shown: str, prefix: str = "") -> None:
        """Log an epoch's metrics and reset them. The progress bar shows the one named `shown`."""
        for name, value in metrics.compute().items():
            self._log_reduced(prefix + name, value, name == shown)
        metrics.reset()

    def _log_reduced(self, name: str, value: Tensor, is_shown: bool = False) -> None:
        # All ranks already have the same value. Reducing by "max" leaves it without rounding.
        super().log(
            name, value, is_shown, on_step=False, on_epoch=True, reduce_fx="max", sync_dist=True
        )
