"""Padding on the CPU with no index tensor: each cell of the output is written once.

The results equal `Padding`'s to the bit. Rows and edges are trusted to be in range. Outputs are
allocated by NumPy, whose calls cost a fraction of torch's.
"""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .jit import kernel
from .pad import as_bits, fill_bits
from .row_sets import RowSets
from .threads import run_in_parts

Indices = NDArray[np.int64]

_CELLS_PER_DRAW = 64  # clearing that many takes as long as a draw, the threads' unit of work


class RowCopier:
    """Pads rows of `values`, a contiguous tensor that is ragged along `axis`."""

    def __init__(self, values: Tensor, axis: int, offsets: Tensor, fill: float) -> None:
        self._outer, self._inner = values.shape[:axis], values.shape[axis + 1 :]
        self._dtype, self._step = values.dtype, self._inner.numel()
        self._bits = as_bits(values).view(self._outer.numel(), values.shape[axis:].numel()).numpy()
        self._offsets = offsets.numpy()
        self._fill = self._bits.dtype.type(fill_bits(fill, values.dtype))

    def __call__(self, rows: Indices, width: int) -> Tensor:
        """[B, *outer, width, *inner]. No row may be longer than `width`."""
        lanes = np.empty((len(rows), len(self._bits), width * self._step), self._bits.dtype)
        _copy_rows(self._bits, self._offsets, rows, self._step, self._fill, lanes)
        out = torch.from_numpy(lanes.reshape(len(rows), *self._outer, width, *self._inner))
        return out if out.dtype == self._dtype else out.view(self._dtype)


def row_mask(lengths: Indices, width: int) -> Tensor:
    """bool [B, width], true in the first `lengths` [B] places of each row."""
    mask = np.empty((len(lengths), width), np.bool_)
    _fill_prefixes(lengths, mask)
    return torch.from_numpy(mask)


def block_mask(heights: Indices, widths: Indices, height: int, width: int) -> Tensor:
    """bool [B, height, width], true in the top left `heights` [B] by `widths` [B] of each."""
    mask = np.empty((len(heights), height, width), np.bool_)
    _fill_corners(heights, widths, mask)
    return torch.from_numpy(mask)


def adjacency(edges: Tensor, offsets: Tensor, rows: Indices, height: int, width: int) -> Tensor:
    """float32 [B, height, width], 1 at each row's `edges` [2, n] and 0 elsewhere."""
    cells = np.empty((len(rows), height * width), np.float32)
    _mark_edges(edges.numpy(), offsets.numpy(), rows, width, cells)
    return torch.from_numpy(cells.reshape(len(rows), height, width))


def dense_rows(table: RowSets, values: Tensor | None, rows: Indices) -> Tensor:
    """float32 [B, num_ids], with each pair's entry of `values`, or 1, and 0 elsewhere."""
    # NumPy asks for huge pages, without which a wide batch spends its time in page faults.
    cells = torch.from_numpy(np.empty((len(rows), table.num_ids), np.float32))
    given = np.empty(0, np.float32) if values is None else values.numpy()
    arrays, out = (table.pairs.numpy(), table.offsets.numpy(), given), cells.numpy()

    def task(part: slice) -> None:
        _spread_rows(*arrays, rows[part], out[part])

    run_in_parts(task, len(rows), max(1, table.num_ids // _CELLS_PER_DRAW))
    return cells


# The loops run over slices from 0, so that LLVM drops the test for negative indices and vectorises.
@kernel
def _copy_rows(
    values: NDArray[Any], offsets: Indices, rows: Indices, step: int, fill: Any, out: NDArray[Any]
) -> None:
    for slot, row in enumerate(rows):
        for lane in range(len(values)):
            source = values[lane, offsets[row] * step : offsets[row + 1] * step]
            real, rest = out[slot, lane, : len(source)], out[slot, lane, len(source) :]
            for cell in range(len(real)):
                real[cell] = source[cell]
            for cell in range(len(rest)):
                rest[cell] = fill


@kernel
def pad_ids(
    ids: NDArray[np.int32], offsets: Indices, rows: Indices, out: Indices, mask: NDArray[np.bool_]
) -> None:
    for slot, row in enumerate(rows):
        source, cells, is_real = ids[offsets[row] : offsets[row + 1]], out[slot], mask[slot]
        for cell in range(len(cells)):
            cells[cell], is_real[cell] = 0, cell < len(source)
        for cell in range(min(len(source), len(cells))):
            cells[cell] = source[cell]


@kernel
def _fill_prefixes(lengths: Indices, out: NDArray[np.bool_]) -> None:
    for slot, length in enumerate(lengths):
        real, rest = out[slot, :length], out[slot, length:]
        for cell in range(len(real)):
            real[cell] = True
        for cell in range(len(rest)):
            rest[cell] = False


@kernel
def _fill_corners(heights: Indices, widths: Indices, out: NDArray[np.bool_]) -> None:
    cells = out.reshape(-1)
    for cell in range(len(cells)):
        cells[cell] = False
    for slot, height in enumerate(heights):
        for row in range(height):
            line = out[slot, row]
            for cell in range(widths[slot]):
                line[cell] = True


@kernel
def _spread_rows(
    pairs: NDArray[np.int32],
    offsets: Indices,
    values: NDArray[np.float32],
    rows: Indices,
    out: NDArray[np.float32],
) -> None:
    for slot, row in enumerate(rows):
        cells = out[slot]
        for cell in range(len(cells)):
            cells[cell] = 0
        for entry in range(np.uint64(offsets[row]), np.uint64(offsets[row + 1])):
            cells[np.uint64(pairs[entry, 1])] = values[entry] if len(values) else 1


@kernel
def _mark_edges(
    edges: Indices, offsets: Indices, rows: Indices, width: int, out: NDArray[np.float32]
) -> None:
    for slot, row in enumerate(rows):
        cells = out[slot]  # cleared a graph at a time, so that the marks hit the cache
        for cell in range(len(cells)):
            cells[cell] = 0
        sources = edges[0, offsets[row] : offsets[row + 1]]
        targets = edges[1, offsets[row] : offsets[row + 1]]
        for edge in range(len(sources)):
            cells[np.uint64(sources[edge] * width + targets[edge])] = 1
