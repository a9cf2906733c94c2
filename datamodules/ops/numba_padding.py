"""Padding on the CPU: hands arrays to the Numba kernels. `PadBackend` describes each function.

NumPy allocates the outputs, because its calls cost a fraction of torch's.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from torch import Tensor

from . import pad_kernels as kernels
from . import text_kernels, torch_padding
from .offsets import Counts
from .packed_rows import PackedValues, PaddedAxis, Selection
from .packed_text import PackedText, PaddedText
from .row_sets import RowSets
from .runs import Run
from .threads import run_in_parts

# Threads measure their work in draws, and clearing this many cells takes as long as one draw.
_CELLS_PER_DRAW = 64

# These two have no kernels.
pad_blocks = torch_padding.pad_blocks
weighted_adjacency = torch_padding.weighted_adjacency


def held_bytes(cell_bytes: int, is_gathered: bool) -> int:
    return 0


def pad_ids(ids: Tensor, offsets: Tensor, rows: Tensor, width: int) -> tuple[Tensor, Tensor]:
    bounds, chosen = offsets.numpy(), rows.numpy()
    padded = np.empty((len(chosen), width), np.int64)
    kernels.copy_rows(ids.numpy()[None], bounds, chosen, 1, 0, padded[:, None])
    return torch.from_numpy(padded), _row_mask(bounds, chosen, width)


def pad_windows(
    values: Tensor, stops: Tensor, lengths: Tensor, width: int, shift: int
) -> tuple[Tensor, Tensor, Tensor]:
    shape = len(stops), width
    own, later, mask = (np.zeros(shape, kind) for kind in (np.int64, np.int64, np.bool_))
    kernels.copy_windows(values.numpy(), stops.numpy(), lengths.numpy(), shift, own, later, mask)
    return torch.from_numpy(own), torch.from_numpy(later), torch.from_numpy(mask)


def pad_values(values: PackedValues, axis: PaddedAxis) -> Iterator[Tensor]:
    (lanes, fill), offsets = values.for_kernels, axis.offsets.numpy()
    outer, inner = values.outer, values.inner
    step, dtype = inner.numel(), values.tensor.dtype

    def pad(rows: Counts, width: int) -> Tensor:
        cells = np.empty((len(rows), len(lanes), width * step), lanes.dtype)
        kernels.copy_rows(lanes, offsets, rows, step, fill, cells)
        padded = torch.from_numpy(cells.reshape(len(rows), *outer, width, *inner))
        return padded if padded.dtype == dtype else padded.view(dtype)

    return map(pad, axis.chosen.batches, axis.widths.tolist())


def row_masks(axis: PaddedAxis) -> list[Tensor]:
    offsets, batches = axis.offsets.numpy(), axis.chosen.batches
    pairs = zip(batches, axis.widths.tolist(), strict=True)
    return [_row_mask(offsets, rows, width) for rows, width in pairs]


def block_masks(first: PaddedAxis, second: PaddedAxis) -> Iterator[Tensor]:
    def mask(rows: Counts, height: int, width: int) -> Tensor:
        cells = np.empty((len(rows), height, width), np.bool_)
        kernels.fill_corners(first.lengths, second.lengths, rows, cells)
        return torch.from_numpy(cells)

    return map(mask, first.chosen.batches, first.widths.tolist(), second.widths.tolist())


def adjacency(
    edge_index: Tensor, edges: PaddedAxis, sources: PaddedAxis, targets: PaddedAxis
) -> Iterator[Tensor]:
    pairs, offsets = edge_index.numpy(), edges.offsets.numpy()

    def mark(rows: Counts, height: int, width: int) -> Tensor:
        cells = np.empty((len(rows), height * width), np.float32)
        kernels.mark_edges(pairs, offsets, rows, width, cells)
        return torch.from_numpy(cells.reshape(len(rows), height, width))

    return map(mark, edges.chosen.batches, sources.widths.tolist(), targets.widths.tolist())


def dense_rows(
    table: RowSets, values: Tensor | None, lengths: Counts, chosen: Selection
) -> Iterator[Tensor]:
    given = np.empty(0, np.float32) if values is None else values.numpy()
    arrays = table.pairs.numpy(), table.offsets.numpy(), given

    def spread(rows: Counts) -> Tensor:
        # NumPy asks for huge pages, without which a wide batch spends its time in page faults.
        cells = np.empty((len(rows), table.num_ids), np.float32)

        def task(part: slice) -> None:
            kernels.spread_rows(*arrays, rows[part], cells[part])

        run_in_parts(task, len(rows), max(1, table.num_ids // _CELLS_PER_DRAW))
        return torch.from_numpy(cells)

    return map(spread, chosen.batches)


def pad_texts(texts: PackedText, rows: Tensor, widths: list[int]) -> PaddedText:
    return _pad_text_batch(texts, rows.numpy(), widths)


def pad_text_batches(
    texts: PackedText, rows: Tensor, sizes: list[int], chunk_size: int
) -> Iterator[PaddedText]:
    batches = Run(np.array(sizes), rows.device).per_batch(rows.numpy())
    return map(partial(_pad_text_batch, texts), batches, texts.widths(rows, sizes))


def _pad_text_batch(texts: PackedText, rows: Counts, widths: list[int]) -> PaddedText:
    shape, flat = (*rows.shape, *widths[: texts.padded_axes]), rows.ravel()
    ids, mask = np.empty(shape, np.int64), np.empty(shape, np.bool_)
    (words, per_word), fill = widths, texts.pad_token or 0
    text_kernels.pad_texts(texts.arrays, flat, words, per_word, fill, ids.ravel(), mask.ravel())
    if texts.weights is None:
        return PaddedText(torch.from_numpy(ids), torch.from_numpy(mask))
    # The weights are laid out as the ids are, so the same kernel can copy their bits.
    arrays = (*texts.arrays[:-1], texts.weights.numpy().view(np.int32))
    bits = np.empty(shape, np.int32)
    text_kernels.pad_texts(arrays, flat, words, per_word, 0, bits.ravel(), mask.ravel())
    return PaddedText(*map(torch.from_numpy, (ids, mask, bits.view(np.float32))))


def _row_mask(offsets: Counts, rows: Counts, width: int) -> Tensor:
    mask = np.empty((len(rows), width), np.bool_)
    kernels.fill_prefixes(offsets, rows, mask)
    return torch.from_numpy(mask)
