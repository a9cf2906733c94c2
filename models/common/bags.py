"""Sums ragged bags of embeddings, such as a user's items or an item's words."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from freshbatch import ops
from freshbatch.ops import host
from freshbatch.ops.threads import run_in_parts

from . import cpu_kernels

_LINE = 16  # the float32 in a cache line


class Bags(NamedTuple):
    """Bag r has the int32 `ids[offsets[r]:offsets[r + 1]]`, with their float32 `weights`.

    Attributes:
        width: The size of the largest bag. An accelerator pads to it, so that it need not wait.
    """

    ids: Tensor
    weights: Tensor
    offsets: Tensor
    width: int


def sum_bags(table: Tensor, bags: Bags, rows: Tensor) -> Tensor:
    """[n, dim]: the weighted sum of the rows of `table` in each of the bags `rows` [n]."""
    if host.suits_kernels(table):
        return _sums(table, bags, rows)
    cells = ops.Padding.of(bags.offsets, rows, max(1, bags.width))
    ids, weights = cells.gather(bags.ids).long(), cells.gather(bags.weights).to(table.dtype)
    return functional.embedding_bag(ids, table, mode="sum", per_sample_weights=weights)


class _Sums(torch.autograd.Function):
    """Torch would list every entry of every bag, and sort that list for the gradient."""

    @staticmethod
    def forward(context: Any, table: Tensor, bags: Bags, rows: Tensor) -> Tensor:
        context.bags, context.shape = host.arrays(*bags[:3]), table.shape
        context.save_for_backward(rows)
        sums = table.new_empty(len(rows), table.shape[1])
        values, chosen, out = host.arrays(table, rows, sums)
        if len(chosen) and chosen.view(np.uint64).max() >= len(bags.offsets) - 1:
            raise IndexError("an index is outside the model's embeddings")
        kernel = cpu_kernels.compiled().bag_sums
        run_in_parts(
            lambda part: kernel(*context.bags, chosen[part], values, out[part]),
            len(rows),
            table.shape[1],
        )
        return sums

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        to_table, width = cpu_kernels.zeros(*context.shape), context.shape[1]
        rows, *arrays = host.arrays(*context.saved_tensors, gradients[0], to_table)

        def task(lines: slice) -> None:  # threads take columns, so each sum has one order
            columns = lines.start * _LINE, min(lines.stop * _LINE, width)
            cpu_kernels.compiled().bag_gradients(*context.bags, rows, *arrays, *columns)

        run_in_parts(task, -(-width // _LINE), _LINE * len(rows))
        return to_table, None, None


_sums: Callable[[Tensor, Bags, Tensor], Tensor] = _Sums.apply
