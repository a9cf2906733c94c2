"""Rows of a dense table."""

import torch
from torch import Tensor

from freshbatch.ops.pad import as_bits
from freshbatch.ops.threads import run_in_parts


def take_rows(values: Tensor, rows: Tensor) -> Tensor:
    """`values[rows]`, for `rows` that are trusted to be in range.

    On a CPU, NumPy copies short rows several times as fast as torch does.
    """
    is_plain = values.is_cpu and values.layout == torch.strided and values.is_contiguous()
    is_lazy = values.requires_grad or values.is_conj() or values.is_neg()
    if not is_plain or is_lazy or values.element_size() > 8 or rows.ndim != 1:
        return values[rows]
    taken = values.new_empty(len(rows), *values.shape[1:])
    source, index, out = as_bits(values).numpy(), rows.numpy(), as_bits(taken).numpy()

    def task(part: slice) -> None:
        source.take(index[part], 0, out[part], "wrap")  # the default mode would buffer `out`

    run_in_parts(task, len(rows))
    return taken
