"""Serial CPU kernels that pad without an index tensor, writing straight into the output.

Rows and edges are trusted to be in range. The loops run over slices from 0, so that LLVM can drop
the test for negative indices and vectorise them.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .jit import Array, kernel
from .offsets import Counts


@kernel
def copy_rows(
    values: Array, offsets: Counts, rows: Counts, step: int, fill: Any, out: Array
) -> None:
    """Pad or cut `rows` of `values` [lanes, entries * step] to `out` [B, lanes, width * step]."""
    for slot, row in enumerate(rows):
        for lane in range(len(values)):
            source = values[lane, offsets[row] * step : offsets[row + 1] * step]
            real, rest = out[slot, lane, : len(source)], out[slot, lane, len(source) :]
            for cell in range(len(real)):
                real[cell] = source[cell]
            for cell in range(len(rest)):
                rest[cell] = fill


@kernel
def fill_prefixes(offsets: Counts, rows: Counts, out: NDArray[np.bool_]) -> None:
    """Make `out` [B, width] true in as many leading cells as each of `rows` has entries."""
    for slot, row in enumerate(rows):
        length = offsets[row + 1] - offsets[row]
        real, rest = out[slot, :length], out[slot, length:]
        for cell in range(len(real)):
            real[cell] = True
        for cell in range(len(rest)):
            rest[cell] = False


@kernel
def fill_corners(heights: Counts, widths: Counts, rows: Counts, out: NDArray[np.bool_]) -> None:
    """Make `out` [B, height, width] true in a top left corner of each row's height and width."""
    cells = out.reshape(-1)
    for cell in range(len(cells)):
        cells[cell] = False
    for slot, row in enumerate(rows):
        width = widths[row]
        for down in range(heights[row]):
            line = out[slot, down]
            for cell in range(width):
                line[cell] = True


@kernel
def spread_rows(
    pairs: NDArray[np.int32],
    offsets: Counts,
    values: NDArray[np.float32],
    rows: Counts,
    out: NDArray[np.float32],
) -> None:
    """Write each row's `values`, or 1 if there are none, at its ids in `out` [B, num_ids]."""
    for slot, row in enumerate(rows):
        cells = out[slot]
        for cell in range(len(cells)):
            cells[cell] = 0
        for entry in range(np.uint64(offsets[row]), np.uint64(offsets[row + 1])):
            cells[np.uint64(pairs[entry, 1])] = values[entry] if len(values) else 1


@kernel
def mark_edges(
    edges: Counts, offsets: Counts, rows: Counts, width: int, out: NDArray[np.float32]
) -> None:
    """Write 1 at each row's `edges` [2, n] in `out` [B, height * width], and 0 elsewhere."""
    for slot, row in enumerate(rows):
        cells = out[slot]  # One graph is cleared at a time, so that the marks hit the cache.
        for cell in range(len(cells)):
            cells[cell] = 0
        sources = edges[0, offsets[row] : offsets[row + 1]]
        targets = edges[1, offsets[row] : offsets[row + 1]]
        for edge in range(len(sources)):
            cells[np.uint64(sources[edge] * width + targets[edge])] = 1


@kernel
def copy_windows(
    values: Array, stops: Counts, lengths: Counts, shift: int, own: Array, later: Array, mask: Array
) -> None:
    """Fill the ends of the rows of `own`, `later` and `mask` [B, width], which hold zeros."""
    for row in range(len(stops)):
        first, start = own.shape[1] - lengths[row], stops[row] - lengths[row]
        for place in range(lengths[row]):
            own[row, first + place] = values[start + place]
            later[row, first + place] = values[start + place + shift]
            mask[row, first + place] = True
