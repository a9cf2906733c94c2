"""The inputs of padding: ragged values, and the rows that a run of batches takes from them."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .offsets import Counts
from .pad import Padding, as_bits, fill_bits
from .runs import Run


class PackedValues:
    """A contiguous tensor [*outer, entries, *inner] in which all rows are joined along `axis`.

    Each position in `outer` is a lane that holds every row. An `edge_index` has two lanes.

    Attributes:
        fill: The value that padding takes.
    """

    def __init__(self, tensor: Tensor, axis: int, fill: float) -> None:
        self.tensor, self.axis, self.fill = tensor, axis, fill
        self.outer, self.inner = tensor.shape[:axis], tensor.shape[axis + 1 :]

    @cached_property
    def for_kernels(self) -> tuple[NDArray[Any], np.generic]:
        """The values as a NumPy view [lanes, cells], and `fill`, in a dtype that Numba knows."""
        tensor, fill = self.tensor, self.fill
        if tensor.dtype != torch.complex128:  # no integer type is as wide as that
            tensor, fill = as_bits(tensor), fill_bits(fill, tensor.dtype)
        lanes = tensor.view(self.outer.numel(), tensor.shape[self.axis :].numel()).numpy()
        return lanes, lanes.dtype.type(fill)


@dataclass
class Selection:
    """The rows [n] that the batches of a run take, batch after batch.

    The host has its own copy of them, so it can work out every size without waiting for the device.
    """

    run: Run
    rows: Counts
    device_rows: Tensor

    @cached_property
    def batches(self) -> list[Counts]:
        """The rows of each batch, on the host."""
        return self.run.per_batch(self.rows)


@dataclass
class PaddedAxis:
    """A ragged axis in one run, such as the nodes of the selected graphs.

    Several attributes can run along one axis. The torch back end builds its indices and masks once
    and keeps them here, so that those attributes share them.

    Attributes:
        lengths: [all rows], on the host.
        offsets: int64 [all rows + 1], on the device.
        widths: [batches], the length to which each batch is padded. No selected row is longer.
        paddings: The gather indices that have been built so far, by their number of lanes.
    """

    chosen: Selection
    lengths: Counts
    offsets: Tensor
    widths: Counts
    paddings: dict[int, Padding] = field(default_factory=dict)

    @cached_property
    def spans(self) -> tuple[Tensor, Tensor]:
        """Where each selected row starts, and its length: both int64 [n] on the device."""
        starts = self.offsets.index_select(0, self.chosen.device_rows)
        return starts, self.offsets[1:].index_select(0, self.chosen.device_rows).sub_(starts)

    @cached_property
    def masks(self) -> list[Tensor]:
        """The bool mask [B, width] of each batch, made with torch for the whole run at once."""
        run = self.chosen.run
        return list(run.split(run.mask(self.spans[1], self.widths), self.widths))
