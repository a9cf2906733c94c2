"""Embedding lookups and their dot products, with cheaper gradients on the CPU."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from freshbatch.errors import DataError
from freshbatch.ops import host

from . import cpu_kernels

# If a table has at most this many rows for each row that a query wants, multiplying by the whole
# table is faster than gathering those rows.
_DENSE_RATIO = 64
# The kernel gathers faster than torch, but on one thread, so its ratio grows with the threads.
_DENSE_RATIO_PER_THREAD = 8


class Embedding(nn.Embedding):
    """An `nn.Embedding` that calls `lookup`, whose gradient is faster on the CPU."""

    def __init__(self, rows: int, width: int, sparse: bool = False) -> None:
        super().__init__(rows, width, sparse=sparse)

    def forward(self, index: Tensor) -> Tensor:
        return lookup(self.weight, index, self.sparse)


def lookup(table: Tensor, index: Tensor, sparse: bool = False) -> Tensor:
    """Gather the rows of `table` at `index` [...], as [..., width]."""
    if not sparse and torch.is_grad_enabled() and table.requires_grad and host.suits_kernels(table):
        return _lookup(table, index)
    return functional.embedding(index, table, sparse=sparse)


def row_dots(queries: Tensor, table: Tensor, index: Tensor, sparse: bool = False) -> Tensor:
    """Multiply each of `queries` [B, width] with its rows `index` [B, M] of `table`, as [B, M]."""
    if queries.shape != (len(index), table.shape[1]) or index.ndim != 2:
        raise DataError(f"{len(queries)} queries need indices [B, M], not {list(index.shape)}.")
    has_kernel = host.suits_kernels(queries, table) and not (sparse and torch.is_grad_enabled())
    ratio = _DENSE_RATIO
    if has_kernel:
        ratio = min(ratio, _DENSE_RATIO_PER_THREAD * torch.get_num_threads())
    if len(table) <= ratio * index.shape[1] and not sparse:
        return (queries @ table.T).gather(1, index)
    if has_kernel:
        return _row_dots(queries, table, index)
    return (lookup(table, index, sparse) @ queries[:, :, None]).squeeze(-1)


def sum_by_row(rows: Tensor, index: Tensor, count: int) -> Tensor:
    """Sum `rows` [n, width] by `index` [n] into [count, width], with the same bits in every run."""
    if torch.is_grad_enabled() or not host.suits_kernels(rows):
        # Unlike index_add, this adds in a fixed order on CUDA too.
        sums: Tensor = torch.ops.aten.embedding_dense_backward(rows, index, count, -1, False)
        return sums
    sums = cpu_kernels.zeros(count, rows.shape[1])
    cpu_kernels.compiled().add_rows(*host.arrays(sums, index, rows))
    return sums


class _Lookup(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, table: Tensor, index: Tensor) -> Tensor:
        context.save_for_backward(index)
        context.shape = table.shape
        return functional.embedding(index, table)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        (index,), (count, width) = context.saved_tensors, context.shape
        return sum_by_row(gradients[0].reshape(-1, width), index.reshape(-1), count), None


class _RowDots(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, queries: Tensor, table: Tensor, index: Tensor) -> Tensor:
        context.save_for_backward(queries, table, index)
        dots = queries.new_empty(index.shape)
        cpu_kernels.compiled().row_dots(*host.arrays(queries, table, index, dots))
        return dots

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, None]:
        queries, table, index = context.saved_tensors
        sums = cpu_kernels.zeros(*queries.shape), cpu_kernels.zeros(*table.shape)
        cpu_kernels.compiled().row_dot_gradients(
            *host.arrays(queries, table, index, *gradients, *sums)
        )
        return *sums, None


_lookup: Callable[[Tensor, Tensor], Tensor] = _Lookup.apply
_row_dots: Callable[[Tensor, Tensor, Tensor], Tensor] = _RowDots.apply
