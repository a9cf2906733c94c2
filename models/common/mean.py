"""A mean that is the same however the batches are divided among ranks."""

import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat


class Mean(Metric):
    """A mean over the counted values. It counts them on the device, so the host never waits."""

    full_state_update = False
    # A running total would round differently for each order of the batches.
    batch_sums: list[Tensor]
    count: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.add_state("batch_sums", [], dist_reduce_fx="cat")
        self.add_state("count", torch.zeros((), dtype=torch.int64), dist_reduce_fx="sum")

    def update(self, values: Tensor, is_counted: Tensor) -> None:
        self.batch_sums.append((values.detach().float() * is_counted).sum().view(1))
        # `Trainer.validate` leaves inference tensors as states, which cannot be changed in place.
        self.count = self.count + is_counted.sum()

    def compute(self) -> Tensor:
        total = dim_zero_cat(self.batch_sums).cpu().double().sort().values.sum()
        return (total / self.count.cpu()).float().to(self.device)


def weighted_mean(losses: Tensor, weight: Tensor | None) -> Tensor:
    """The mean of `losses` [B, ...], in which row b counts `weight[b]` times.

    Only the ratios of the weights matter, so they leave the strength of a regulariser as it is.
    """
    if weight is None:
        return losses.mean()
    weight = weight.float()
    total = weight.sum().clamp(min=torch.finfo(weight.dtype).tiny)
    return (losses.reshape(len(weight), -1).mean(1) * (weight / total)).sum()
