"""What all models share: plain hyperparameters, a lean step and a versioned checkpoint."""

from collections.abc import Mapping
from typing import Any

import torch
from lightning.pytorch import LightningModule
from lightning.pytorch.utilities.types import STEP_OUTPUT, OptimizerLRScheduler
from torch import Tensor
from torch.optim.optimizer import ParamsT
from torchmetrics import Metric

from freshbatch import ops, options
from freshbatch.errors import DataError
from freshbatch.formats import CHECKPOINT_FORMAT, check_format

from . import fast_step
from .epoch_loss import EpochLoss
from .table_adam import TableAdam


class BaseModel(LightningModule):
    """A subclass passes on `locals()`, so that `load_from_checkpoint` can build it again."""

    def __init__(self, constructor_locals: Mapping[str, Any]) -> None:
        super().__init__()
        # A NumPy number or a Hydra list among them would break the default `weights_only` load.
        self.save_hyperparameters(options.storable(options.normalize(constructor_locals)))
        self.sparse = options.flag("sparse", constructor_locals.get("sparse", False))
        self.fast_step = options.flag("fast_step", constructor_locals.get("fast_step", False))
        if self.sparse and self.fast_step:
            raise DataError("A CUDA graph cannot hold sparse gradients. Set sparse or fast_step.")
        self._epoch_loss = EpochLoss()

    def on_train_start(self) -> None:
        self._epoch_loss.move_to(self.device)
        if self.fast_step:
            fast_step.start(self)

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        self._epoch_loss.begin_batch(self.trainer, batch_idx)
        # A checkpoint holds one process's generators. With more, each seeds its dropout anew for
        # each step, which also keeps ranks that were seeded alike from drawing the same noise.
        if self.trainer.world_size > 1:
            seed = getattr(self.trainer.datamodule, "seed", 0)  # type: ignore[attr-defined]
            purpose = f"noise of rank {self.global_rank} in batch {batch_idx}"
            key = ops.derive_key(seed, purpose, self.current_epoch)
            torch.default_generator.manual_seed(key)
            if self.device.type == "cuda":
                torch.cuda.manual_seed(key)

    def on_train_batch_end(self, outputs: STEP_OUTPUT, batch: Any, batch_idx: int) -> None:
        if self.trainer.is_last_batch:  # callbacks see the epoch end before the model does
            self._log_epoch_loss()

    def on_train_epoch_end(self) -> None:
        self._log_epoch_loss()

    def on_train_end(self) -> None:
        fast_step.stop(self.trainer)
        self._epoch_loss.move_to(torch.device("cpu"))

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["freshbatch_format"] = CHECKPOINT_FORMAT
        checkpoint["freshbatch_model"] = type(self).__name__
        if self._trainer is not None:
            checkpoint["freshbatch_epoch_loss"] = self._epoch_loss.sums(self.trainer)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        check_format(checkpoint.get("freshbatch_format", CHECKPOINT_FORMAT))
        sums = checkpoint.get("freshbatch_epoch_loss", ()) if self.global_rank == 0 else ()
        self._epoch_loss = EpochLoss(*sums)

    def _adam(self, parameters: ParamsT, lr: float, lr_decay: float = 1.0) -> OptimizerLRScheduler:
        """AdamW with no weight decay but what a group sets. Each epoch scales lr by `lr_decay`."""
        clips = self._trainer is not None and bool(self.trainer.gradient_clip_val)
        if self.sparse and clips:
            raise DataError("torch cannot clip sparse gradients. Drop gradient_clip_val or sparse.")
        # NCCL cannot sum sparse gradients, and gloo now and then drops its connection when it does.
        if self.sparse and self._trainer is not None and self.trainer.world_size > 1:
            raise DataError("sparse trains on one device only. Set devices=1 or sparse=False.")
        kind = TableAdam if self.sparse or self._has_serial_step() else torch.optim.AdamW
        fused = self.device.type in ("cpu", "cuda")
        optimizer = kind(parameters, lr=lr, weight_decay=0, fused=fused)
        if clips or kind is TableAdam:
            # Leaves unscaling to the scaler: Lightning will not clip if the fused step does it.
            optimizer._step_supports_amp_scaling = False
        return [optimizer], [torch.optim.lr_scheduler.ExponentialLR(optimizer, lr_decay)]

    def _has_serial_step(self) -> bool:
        """Whether forward and backward run on one CPU thread, so that the optimiser should too."""
        return False

    def _log_loss(self, loss: Tensor, batch_size: int) -> None:
        """Count a step's mean loss towards `train/loss`, which is logged per epoch."""
        self._epoch_loss.add(loss, batch_size)

    def _log_epoch_loss(self) -> None:
        total, examples = self._epoch_loss.sums(self.trainer)
        if examples:
            mean = torch.tensor(total / examples, dtype=torch.float32, device=self.device)
            self._log_shared("train/loss", mean)

    def _log_metrics(self, metrics: Metric, shown: str, prefix: str = "") -> None:
        """Log an epoch's figures, with the one named `shown` in the progress bar, and reset."""
        for name, value in metrics.compute().items():
            self._log_shared(prefix + name, value, name == shown)
        metrics.reset()

    def _log_shared(self, name: str, value: Tensor, is_shown: bool = False) -> None:
        # Already the same on all ranks; "max" says so to Lightning without rounding.
        self.log(
            name, value, is_shown, on_step=False, on_epoch=True, reduce_fx="max", sync_dist=True
        )
