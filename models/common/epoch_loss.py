"""Averages an epoch's training loss, at a fraction of what `self.log` costs in each step."""

import torch
from lightning.pytorch import Trainer
from torch import Tensor

from freshbatch.ops import to_device


class EpochLoss:
    """Sums the loss and counts the examples of an epoch.

    The sums stay on the device and change in place, so that a CUDA graph can update them. They are
    not buffers, because DDP would broadcast those and a precision setting would round them.
    """

    def __init__(self, total: float = 0.0, examples: float = 0.0) -> None:
        self._sums = torch.tensor([total, examples], dtype=torch.float64, device="cpu")
        self._before_step: tuple[int, Tensor] | None = None

    def begin_batch(self, trainer: Trainer, batch_idx: int) -> None:
        # An epoch's hooks cannot do this: after resuming, Lightning skips some and repeats others.
        if batch_idx == 0:
            self._sums.zero_()
        if batch_idx % trainer.accumulate_grad_batches == 0:
            self._before_step = trainer.global_step, self._sums.clone()

    def add(self, loss: Tensor, examples: int) -> None:
        if loss.device != self._sums.device:
            self.move_to(loss.device)
        self._sums[0].add_(loss.detach(), alpha=examples)
        self._sums[1].add_(examples)

    def move_to(self, device: torch.device) -> None:
        # The sums widen on the host, as they may come from a device that has no float64. They are
        # always copied, because under ddp_spawn all ranks start with one tensor in shared memory.
        self._sums = to_device(self._sums.cpu().double(), device, copy=True)
        self._before_step = None

    def sums(self, trainer: Trainer) -> list[float]:
        """Return the summed loss and the number of examples over all ranks. Each must call this.

        Batches whose optimiser step is still to come are left out, as a resume repeats them.
        """
        sums = self._sums
        if self._before_step is not None and self._before_step[0] == trainer.global_step:
            sums = self._before_step[1]
        if trainer.interrupted:  # the other ranks may never answer, so this one stands for all
            sums = sums * trainer.world_size
        elif trainer.world_size > 1:
            own = to_device(sums, trainer.strategy.root_device, copy=True)
            sums = trainer.strategy.reduce(own, reduce_op="sum")
        return sums.tolist()
