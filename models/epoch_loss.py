"""The mean training loss of an epoch, at a fraction of what `self.log` costs at each step."""

import torch
from lightning.pytorch import Trainer
from torch import Tensor


class EpochLoss:
    """Sums that stay on the device and change in place, so that a CUDA graph can hold them.

    They are not buffers, which DDP would broadcast and a precision setting would round.
    """

    def __init__(self, total: float = 0.0, examples: float = 0.0) -> None:
        self._total = torch.tensor(total, dtype=torch.float64, device="cpu")
        self._examples = torch.tensor(examples, dtype=torch.float64, device="cpu")

    def add(self, loss: Tensor, examples: int) -> None:
        if loss.device != self._total.device:
            self.move_to(loss.device)
        self._total.add_(loss.detach(), alpha=examples)
        self._examples.add_(examples)

    def clear(self) -> None:
        self._total.zero_()
        self._examples.zero_()

    def move_to(self, device: torch.device) -> None:
        dtype = torch.float32 if device.type == "mps" else torch.float64  # MPS has no float64
        self._total, self._examples = (
            t.to(dtype).to(device) for t in (self._total, self._examples)
        )

    def sums(self, trainer: Trainer) -> list[float]:
        """The summed loss and the examples of all ranks, each of which must call this."""
        sums = torch.stack([self._total, self._examples])
        if trainer.interrupted:  # the other ranks may never answer, so this one stands for all
            sums = sums * trainer.world_size
        elif trainer.world_size > 1:
            sums = trainer.strategy.reduce(sums.to(trainer.strategy.root_device), reduce_op="sum")
        return sums.tolist()
