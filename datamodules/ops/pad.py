"""Ragged rows as a dense tensor and a mask. Masks come from lengths, never from pad values."""

from typing import NamedTuple, Self

import torch
from torch import Tensor


class Padding(NamedTuple):
    """Where each cell of a padded [*rows, width] block comes from. One serves many attributes.

    Attributes:
        index: int64, into the flat values; 0 in padding.
        mask: bool, true at real entries.
    """

    index: Tensor  # type: ignore[assignment]
    mask: Tensor

    @classmethod
    def of(cls, offsets: Tensor, rows: Tensor, width: int) -> Self:
        """For `rows` of any shape. Longer rows are cut; a width from the host spares a wait."""
        columns = torch.arange(width, device=rows.device)
        index = offsets[rows].unsqueeze(-1) + columns
        mask = index < offsets[rows + 1].unsqueeze(-1)
        return cls(index.mul_(mask), mask)

    def gather(self, values: Tensor, fill: float = 0) -> Tensor:
        """`values` [n, ...] as [*rows, width, ...], in their own dtype."""
        shape = (*self.mask.shape, *values.shape[1:])
        if len(values) == 0:
            return values.new_full(shape, fill)
        is_padding = ~self.mask.view(*self.mask.shape, *[1] * (values.ndim - 1))
        return (
            values.index_select(0, self.index.view(-1)).view(shape).masked_fill_(is_padding, fill)
        )


def flatten_rows(offsets: Tensor, rows: Tensor, total: int) -> tuple[Tensor, Tensor]:
    """For each entry of `rows` [B] in turn: its place in `rows`, and in the flat values.

    `total` is the rows' summed length. Told in advance, it spares a wait for the device.
    """
    starts = offsets[rows]
    lengths = offsets[rows + 1] - starts
    owner = torch.repeat_interleave(lengths, output_size=total)
    shift = starts - (lengths.cumsum(0) - lengths)
    return owner, torch.arange(total, device=rows.device) + shift[owner]
