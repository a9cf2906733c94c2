"""Gathers, scatters and joins the rows of dense tensors, through NumPy where that is faster."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .pad import WIDE_UNSIGNED, as_bits
from .threads import run_in_parts


def take_rows(values: Tensor, rows: Tensor) -> Tensor:
    """Return `values[rows]`. The caller must make sure that `rows` are in range.

    On a CPU, NumPy copies short rows several times as fast as torch does.
    """
    is_plain = values.is_cpu and values.layout == torch.strided and values.is_contiguous()
    is_lazy = values.requires_grad or values.is_conj() or values.is_neg()
    if not is_plain or is_lazy or values.element_size() > 8 or rows.ndim != 1:
        if values.dtype in WIDE_UNSIGNED:
            return as_bits(values)[rows].view(values.dtype)
        return values[rows]
    taken = values.new_empty(len(rows), *values.shape[1:])
    source, index, out = as_bits(values).numpy(), rows.numpy(), as_bits(taken).numpy()

    def task(part: slice) -> None:
        source.take(index[part], 0, out[part], "wrap")  # the default mode would buffer `out`

    run_in_parts(task, len(rows))
    return taken


def take_columns(pairs: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
    """Return the two columns of `pairs[rows]`, each as a contiguous int64 [n]."""
    taken, first, second = take_rows(pairs, rows), torch.empty_like(rows), torch.empty_like(rows)
    serial(first)[...], serial(second)[...] = serial(taken)[:, 0], serial(taken)[:, 1]
    return first, second


def serial(values: Tensor) -> Any:
    """Return a NumPy view of a CPU tensor, for work between kernels. Return other tensors as is.

    NumPy stays on one thread. After a torch operation, torch's threads would busy-wait on the
    cores that the kernels need.
    """
    return values.numpy() if values.is_cpu else values


def where_equal(values: Tensor, wanted: int) -> Tensor:
    """Return the int64 indices at which `values` [n] is `wanted`. This waits for the device."""
    if values.is_cpu:
        return torch.from_numpy(np.flatnonzero(values.numpy() == wanted))
    return (values == wanted).nonzero().view(-1)


def put_rows(out: Tensor, rows: Tensor, values: Tensor) -> None:
    """Do `out[rows] = values`, for contiguous tables [n, k]."""
    _whole_rows(out)[serial(rows)] = _whole_rows(values)


def join_columns(tables: Sequence[Tensor]) -> Tensor:
    """Concatenate contiguous tables [n, k] along their columns. A single table is not copied."""
    if len(tables) == 1:
        return tables[0]
    joined = tables[0].new_empty(len(tables[0]), sum(table.shape[1] for table in tables))
    for part, table in zip(joined.split([t.shape[1] for t in tables], 1), tables, strict=True):
        _whole_rows(part)[...] = _whole_rows(table)
    return joined


def _whole_rows(table: Tensor) -> Any:
    """View a CPU table as a NumPy array with one item per row. Return other tables as they are.

    NumPy copies a short row much faster as one item than cell by cell.
    """
    if not table.is_cpu:
        return table
    return table.numpy().view(f"V{table.shape[1] * table.element_size()}")[:, 0]
