"""The reference for padding, in plain torch. `PadBackend` describes each function.

A whole run of batches is padded with one gather, so that a batch costs almost no launches.
"""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from .offsets import Counts, starts_of
from .packed_rows import PackedValues, PaddedAxis, Selection
from .packed_text import PackedText, PaddedText
from .pad import Padding, as_bits, flatten_rows
from .row_sets import RowSets
from .runs import INDEX_BYTES, Run, cut, upload


def held_bytes(cell_bytes: int, is_gathered: bool) -> int:
    return cell_bytes + is_gathered * INDEX_BYTES


def pad_ids(ids: Tensor, offsets: Tensor, rows: Tensor, width: int) -> tuple[Tensor, Tensor]:
    padding = Padding.of(offsets, rows, width)
    return padding.gather(ids).long(), padding.mask


def pad_windows(
    values: Tensor, stops: Tensor, lengths: Tensor, width: int, shift: int
) -> tuple[Tensor, Tensor, Tensor]:
    back = torch.arange(width, 0, -1, device=stops.device)
    mask, index = back <= lengths[:, None], stops[:, None] - back
    own, later = (Padding((index + by) * mask, mask).gather(values) for by in (0, shift))
    return own, later, mask


def pad_values(values: PackedValues, axis: PaddedAxis) -> Iterator[Tensor]:
    run, widths, lanes = axis.chosen.run, axis.widths[:, None], values.outer.numel()
    if lanes not in axis.paddings:
        starts, lengths = axis.spans
        axis.paddings[lanes] = _padding(values, run, starts, lengths.unsqueeze(1), widths)
    return _gather(values, run, axis.paddings[lanes], widths)


def pad_blocks(
    values: PackedValues, offsets: Tensor, shapes: Tensor, chosen: Selection, widths: Counts
) -> Iterator[tuple[Tensor, Tensor]]:
    run, rows = chosen.run, chosen.device_rows
    starts = offsets.index_select(0, rows)
    padding = _padding(values, run, starts, shapes.index_select(0, rows), widths)
    masks = run.split(padding.mask, *values.outer, *widths.T)
    return zip(_gather(values, run, padding, widths), masks, strict=True)


def row_masks(axis: PaddedAxis) -> list[Tensor]:
    return axis.masks


def block_masks(first: PaddedAxis, second: PaddedAxis) -> Iterator[Tensor]:
    # This takes one launch per batch. Indices for all of a run's N x N cells would cost more.
    pairs = zip(first.masks, second.masks, strict=True)
    return (down.unsqueeze(2) & across.unsqueeze(1) for down, across in pairs)


def adjacency(
    edge_index: Tensor, edges: PaddedAxis, sources: PaddedAxis, targets: PaddedAxis
) -> Iterator[Tensor]:
    cell, _, size = _edge_cells(edge_index, edges, sources, targets)
    cells = cell.new_zeros(size, dtype=torch.float32).index_fill_(0, cell, 1)
    return edges.chosen.run.split(cells, sources.widths, targets.widths)


def weighted_adjacency(
    edge_index: Tensor, weights: Tensor, edges: PaddedAxis, sources: PaddedAxis, targets: PaddedAxis
) -> Iterator[Tensor]:
    cell, entry, size = _edge_cells(edge_index, edges, sources, targets)
    cells = weights.new_zeros(size, *weights.shape[1:])
    sums, terms = cells, weights
    if not (weights.is_signed() or weights.dtype == torch.bool):  # torch adds few unsigned types
        sums, terms = as_bits(cells), as_bits(weights)
    # Repeated edges must be summed in a fixed order. index_add_ has none on CUDA, and index_put_
    # has none for float32 on several CPU threads.
    if sums.is_cpu and sums.dtype == torch.float32:
        sums.index_add_(0, cell, terms[entry])
    else:
        sums.index_put_((cell,), terms[entry], accumulate=True)
    return edges.chosen.run.split(cells, sources.widths, targets.widths)


def dense_rows(
    table: RowSets, values: Tensor | None, lengths: Counts, chosen: Selection
) -> Iterator[Tensor]:
    run, width = chosen.run, table.num_ids
    totals = run.totals(lengths[chosen.rows])
    owner, ids, value = table.flatten(chosen.device_rows, sum(totals), values)
    cell = ids.add_(run.row_in_batch(owner), alpha=width)
    # The dense rows of a whole run would be too large, so each batch takes two launches.
    for size, (cells, given) in zip(run.sizes.tolist(), cut([cell, value], totals), strict=True):
        yield given.new_zeros(size * width).scatter_(0, cells, given).view(size, width)


def pad_texts(texts: PackedText, rows: Tensor, widths: list[int]) -> PaddedText:
    run = Run(np.array([len(rows)]), rows.device)
    return next(_pad_text_run(texts, rows, run, np.array([widths])))


def pad_text_batches(
    texts: PackedText, rows: Tensor, sizes: list[int], chunk_size: int
) -> Iterator[PaddedText]:
    whole, widths = Run(np.array(sizes), rows.device), np.array(texts.widths(rows, sizes))
    costs = whole.sizes * rows.shape[1:].numel() * widths.prod(1) * INDEX_BYTES
    for batches, part, run in whole.parts(costs, chunk_size):
        yield from _pad_text_run(texts, rows[part], run, widths[batches])


def _padding(
    values: PackedValues, run: Run, starts: Tensor, shapes: Tensor, widths: Counts
) -> Padding:
    """The gather indices for blocks of `shapes` [n, k] at `starts` [n], in each of the lanes."""
    lanes = values.outer.numel()
    if lanes != 1:
        lane = torch.arange(lanes, device=starts.device)
        starts = starts[:, None].add(lane, alpha=values.tensor.shape[values.axis]).view(-1)
        shapes = shapes[:, None].expand(-1, lanes, -1).flatten(0, 1)
    return run.times(lanes).padding(starts, shapes, widths)


def _gather(values: PackedValues, run: Run, padding: Padding, widths: Counts) -> Iterator[Tensor]:
    cells = padding.gather(values.tensor.flatten(0, values.axis), values.fill)
    return run.split(cells, *values.outer, *widths.T)


def _edge_cells(
    edge_index: Tensor, edges: PaddedAxis, sources: PaddedAxis, targets: PaddedAxis
) -> tuple[Tensor, Tensor, int]:
    """Locate the run's edges in its adjacency matrices, which lie end to end in one flat tensor.

    Returns:
        The cell of each edge, its column in `edge_index`, and the number of all cells.
    """
    chosen, run = edges.chosen, edges.chosen.run
    areas = (sources.widths * targets.widths).repeat(run.sizes)
    layout = np.stack([starts_of(areas), targets.widths.repeat(run.sizes)])
    total = int(edges.lengths[chosen.rows].sum())
    owner, entry = flatten_rows(edges.offsets, chosen.device_rows, total)
    start, width = (own.index_select(0, owner) for own in upload(layout, run.device))
    source, target = (end.index_select(0, entry) for end in edge_index)
    return (source * width).add_(target).add_(start), entry, int(areas.sum())


def _pad_text_run(
    texts: PackedText, rows: Tensor, run: Run, widths: Counts
) -> Iterator[PaddedText]:
    """Pad twice: first each text to a row of words, and then each word to a row of ids."""
    by_text, flat = run.times(rows.shape[1:].numel()), rows.reshape(-1)
    words = by_text.padding(*_spans(texts.offsets, flat.clamp(min=0), flat >= 0), widths[:, :1])
    spans = _spans(texts.word_offsets, words.gather(texts.words), words.mask)
    cells = by_text.times(widths[:, 0]).padding(*spans, widths[:, 1:])
    fields = [cells.gather(texts.ids, texts.pad_token or 0).long(), cells.mask]
    if texts.weights is not None:
        fields.append(cells.gather(texts.weights))
    shape = (*rows.shape[1:], *widths.T[: texts.padded_axes])
    return map(PaddedText, *(run.split(field, *shape) for field in fields))


def _spans(offsets: Tensor, rows: Tensor, is_real: Tensor) -> tuple[Tensor, Tensor]:
    """Where `rows` [n] start, and their lengths [n, 1], which are 0 unless `is_real`."""
    starts = offsets.index_select(0, rows)
    stops = offsets.index_select(0, rows + is_real)
    return starts, stops.sub_(starts).unsqueeze(1)
