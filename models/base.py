"""What all models share: plain hyperparameters and a versioned checkpoint."""

from collections.abc import Mapping
from typing import Any

import torch
from lightning.pytorch import LightningModule
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor
from torch.optim.optimizer import ParamsT
from torchmetrics import Metric

from freshbatch import ops, options
from freshbatch.formats import CHECKPOINT_FORMAT, check_format


class BaseModel(LightningModule):
    """A subclass passes on `locals()`, so that `load_from_checkpoint` can build it again."""

    def __init__(self, constructor_locals: Mapping[str, Any]) -> None:
        super().__init__()
        # A NumPy number or a Hydra list among them would break the default `weights_only` load.
        self.save_hyperparameters(options.storable(options.normalize(constructor_locals)))

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["freshbatch_format"] = CHECKPOINT_FORMAT
        checkpoint["freshbatch_model"] = type(self).__name__

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        check_format(checkpoint.get("freshbatch_format", CHECKPOINT_FORMAT))

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        # A checkpoint holds one process's generators. With more, each seeds its dropout anew for
        # each step, which also keeps ranks that were seeded alike from drawing the same noise.
        if self.trainer.world_size > 1:
            seed = getattr(self.trainer.datamodule, "seed", 0)  # type: ignore[attr-defined]
            purpose = f"noise of rank {self.global_rank} in batch {batch_idx}"
            key = ops.derive_key(seed, purpose, self.current_epoch)
            torch.default_generator.manual_seed(key)
            if self.device.type == "cuda":
                torch.cuda.manual_seed(key)

    def _adam(self, parameters: ParamsT, lr: float, lr_decay: float = 1.0) -> OptimizerLRScheduler:
        """AdamW with no weight decay but what a group sets. Each epoch scales lr by `lr_decay`."""
        # Lightning refuses to clip a fused optimiser's gradients in mixed precision.
        clips = self._trainer is not None and bool(self.trainer.gradient_clip_val)
        fused = self.device.type in ("cpu", "cuda") and not clips
        optimizer = torch.optim.AdamW(parameters, lr=lr, weight_decay=0, fused=fused)
        return [optimizer], [torch.optim.lr_scheduler.ExponentialLR(optimizer, lr_decay)]

    def _log_loss(self, loss: Tensor, batch_size: int) -> None:
        """Per epoch only: showing each step's loss would wait for the device at each step."""
        self.log(
            "train/loss", loss, on_step=False, on_epoch=True, batch_size=batch_size, sync_dist=True
        )

    def _log_metrics(self, metrics: Metric, shown: str, prefix: str = "") -> None:
        """Log an epoch's figures, with the one named `shown` in the progress bar, and reset."""
        for name, value in metrics.compute().items():
            # Already the same on all ranks; "max" says so to Lightning without rounding.
            self.log(prefix + name, value, name == shown, sync_dist=True, reduce_fx="max")
        metrics.reset()
