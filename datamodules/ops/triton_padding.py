"""Padding on CUDA: hands tensors to the Triton kernels. `PadBackend` describes each function.

A run of batches takes one launch for each result. The host works out where each batch starts from
its own copy of the lengths, and uploads that small table without waiting for the device.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from . import torch_padding
from . import triton_pad_kernels as kernels
from .offsets import Counts, starts_of
from .packed_rows import PackedValues, PaddedAxis, Selection
from .packed_text import PackedText, PaddedText
from .pad import as_bits, fill_bits
from .row_sets import RowSets
from .runs import Run, upload
from .triton_launch import launch

_LANES_PER_THREAD = 2  # with four, the registers leave room for too few warps
_TEXT_CELL_BYTES = 8 + 1 + 4  # an id, its mask and its weight
# Dense rows are made in runs as large as a chunk of this many triples, which is 64 MB.
_DENSE_CHUNK_SIZE = 1 << 21
# What `sum_edges` cannot add as it is, by the name under which it adds the bits.
_KINDS = {torch.bool: "bool", torch.bfloat16: "bfloat16"}


def held_bytes(cell_bytes: int, is_gathered: bool) -> int:
    return cell_bytes


def pad_ids(ids: Tensor, offsets: Tensor, rows: Tensor, width: int) -> tuple[Tensor, Tensor]:
    padded = rows.new_empty(len(rows), width)
    mask = torch.empty_like(padded, dtype=torch.bool)
    launch(
        kernels.pad_ids,
        padded,
        _LANES_PER_THREAD,
        padded=padded,
        mask=mask,
        ids=ids,
        stride=ids.stride(0),
        offsets=offsets,
        rows=rows.contiguous(),
        width=width,
    )
    return padded, mask


def pad_windows(
    values: Tensor, stops: Tensor, lengths: Tensor, width: int, shift: int
) -> tuple[Tensor, Tensor, Tensor]:
    own, later = (stops.new_empty(len(stops), width) for _ in range(2))
    mask = torch.empty_like(own, dtype=torch.bool)
    launch(
        kernels.pad_windows,
        own,
        _LANES_PER_THREAD,
        own=own,
        later=later,
        mask=mask,
        values=values,
        stops=stops,
        lengths=lengths,
        width=width,
        shift=shift,
    )
    return own, later, mask


def pad_values(values: PackedValues, axis: PaddedAxis) -> Iterator[Tensor]:
    if values.tensor.dtype == torch.complex128:  # no integer type is as wide as that
        return torch_padding.pad_values(values, axis)
    return _pad(values, values.outer, axis.offsets, None, axis.chosen, axis.widths[:, None])


def pad_blocks(
    values: PackedValues, offsets: Tensor, shapes: Tensor, chosen: Selection, widths: Counts
) -> Iterator[tuple[Tensor, Tensor]]:
    if values.tensor.dtype == torch.complex128:
        return torch_padding.pad_blocks(values, offsets, shapes, chosen, widths)
    blocks = values.outer, offsets, shapes.contiguous(), chosen, widths
    return zip(_pad(values, *blocks), _pad(None, *blocks), strict=True)


def row_masks(axis: PaddedAxis) -> list[Tensor]:
    return list(_pad(None, torch.Size(), axis.offsets, None, axis.chosen, axis.widths[:, None]))


def block_masks(first: PaddedAxis, second: PaddedAxis) -> Iterator[Tensor]:
    run, rows, widths = first.chosen.run, first.chosen.device_rows, (first.widths, second.widths)
    cells = run.sizes * first.widths * second.widths
    mask = rows.new_empty(int(cells.sum()), dtype=torch.bool)
    layout = [cells, starts_of(run.sizes), *widths]
    _launch(
        kernels.block_masks, rows, layout, mask=mask, first=first.offsets, second=second.offsets
    )
    return run.split(mask, *widths)


def adjacency(
    edge_index: Tensor, edges: PaddedAxis, sources: PaddedAxis, targets: PaddedAxis
) -> Iterator[Tensor]:
    run = edges.chosen.run
    size = int(run.sizes @ (sources.widths * targets.widths))
    cells = edge_index.new_zeros(size, dtype=torch.float32)
    _place_edges(edge_index, edges, sources, targets, cells, None)
    return run.split(cells, sources.widths, targets.widths)


def weighted_adjacency(
    edge_index: Tensor, weights: Tensor, edges: PaddedAxis, sources: PaddedAxis, targets: PaddedAxis
) -> Iterator[Tensor]:
    if weights.is_floating_point() and weights.itemsize == 1:  # Triton cannot add 8-bit floats
        return torch_padding.weighted_adjacency(edge_index, weights, edges, sources, targets)
    run, total = edges.chosen.run, int(edges.lengths[edges.chosen.rows].sum())
    cells, entries = (edges.offsets.new_empty(total) for _ in range(2))
    _place_edges(edge_index, edges, sources, targets, cells, entries)
    cells, order = cells.sort(stable=True)  # so a cell's edges are added in the order given

    size = int(run.sizes @ (sources.widths * targets.widths))
    sums = weights.new_zeros(size, *weights.shape[1:])
    terms = _as_terms(weights.contiguous())
    inner = terms.shape[1:].numel()
    launch(
        kernels.sum_edges,
        sums,
        _LANES_PER_THREAD,
        count=total * inner,
        sums=_as_terms(sums),
        cells=cells,
        entries=entries.index_select(0, order),
        edges=total,
        weights=terms,
        inner=inner,
        KIND=_KINDS.get(weights.dtype, "plain"),
    )
    return run.split(sums, sources.widths, targets.widths)


def dense_rows(
    table: RowSets, values: Tensor | None, lengths: Counts, chosen: Selection
) -> Iterator[Tensor]:
    costs = chosen.run.sizes * table.num_ids * torch.float32.itemsize
    source = {"pairs": table.pairs, "offsets": table.offsets, "num_ids": table.num_ids}
    for _, part, run in chosen.run.parts(costs, _DENSE_CHUNK_SIZE):
        rows, layout = chosen.device_rows[part], [lengths[chosen.rows[part]]]
        dense = rows.new_zeros(len(rows), table.num_ids, dtype=torch.float32)
        _launch(kernels.spread_rows, rows, layout, dense=dense, values=values, **source)
        yield from run.split(dense)


def pad_texts(texts: PackedText, rows: Tensor, widths: list[int]) -> PaddedText:
    run = Run(np.array([len(rows)]), rows.device)
    return next(_pad_text_run(texts, rows, run, np.array([widths])))


def pad_text_batches(
    texts: PackedText, rows: Tensor, sizes: list[int], chunk_size: int
) -> Iterator[PaddedText]:
    whole, widths = Run(np.array(sizes), rows.device), np.array(texts.widths(rows, sizes))
    costs = whole.sizes * rows.shape[1:].numel() * widths.prod(1) * _TEXT_CELL_BYTES
    for batches, part, run in whole.parts(costs, chunk_size):
        yield from _pad_text_run(texts, rows[part], run, widths[batches])


def _launch(kernel: Any, rows: Tensor, layout: list[Counts], **arguments: Any) -> None:
    """Run a kernel over the selected `rows`. `layout` starts with each part's number of lanes."""
    lanes, *fields = layout
    if count := int(lanes.sum()):
        table = upload(np.array([starts_of(lanes), *fields], np.int64), rows.device)
        arguments |= {"layout": table, "parts": len(lanes), "rows": rows.contiguous()}
        launch(kernel, rows, _LANES_PER_THREAD, count=count, **arguments)


def _pad(
    values: PackedValues | None,
    outer: torch.Size,
    offsets: Tensor,
    shapes: Tensor | None,
    chosen: Selection,
    widths: Counts,
) -> Iterator[Tensor]:
    """Pad `values` to `widths` [batches, k]. With no values, make their masks."""
    run, rows = chosen.run, chosen.device_rows
    entries = run.sizes * outer.numel() * widths.prod(1)
    inner = torch.Size() if values is None else values.inner
    dtype = torch.bool if values is None else values.tensor.dtype
    padded = rows.new_empty(int(entries.sum()), *inner, dtype=dtype)
    _launch(
        kernels.pad,
        rows,
        [entries * inner.numel(), starts_of(run.sizes), *widths.T],
        padded=as_bits(padded),
        values=values and as_bits(values.tensor),
        outer=outer.numel(),
        outer_stride=values.tensor.shape[values.axis :].numel() if values else 0,
        inner=inner.numel(),
        fill=fill_bits(values.fill, dtype) if values else 0,
        offsets=offsets,
        shapes=shapes,
        AXES=widths.shape[1],
    )
    return run.split(padded, *outer, *widths.T)


def _place_edges(
    edge_index: Tensor,
    edges: PaddedAxis,
    sources: PaddedAxis,
    targets: PaddedAxis,
    out: Tensor,
    entries: Tensor | None,
) -> None:
    chosen, ends = edges.chosen, edge_index.contiguous()
    areas = (sources.widths * targets.widths).repeat(chosen.run.sizes)
    _launch(
        kernels.place_edges,
        chosen.device_rows,
        [edges.lengths[chosen.rows], starts_of(areas), targets.widths.repeat(chosen.run.sizes)],
        out=out,
        entries=entries,
        sources=ends[0],
        targets=ends[1],
        offsets=edges.offsets,
    )


def _as_terms(numbers: Tensor) -> Tensor:
    """View `numbers` in a type that `sum_edges` adds. Unsigned integers add as signed ones do."""
    if numbers.is_complex():
        return torch.view_as_real(numbers)
    is_native = numbers.is_floating_point() and numbers.dtype not in _KINDS
    return numbers if is_native else as_bits(numbers)


def _pad_text_run(
    texts: PackedText, rows: Tensor, run: Run, widths: Counts
) -> Iterator[PaddedText]:
    num_texts = run.sizes * rows.shape[1:].numel()
    cells = num_texts * widths.prod(1)
    ids = rows.new_empty(int(cells.sum()), dtype=torch.int64)
    mask = torch.empty_like(ids, dtype=torch.bool)
    weights = None if texts.weights is None else texts.weights.new_empty(len(ids))
    _launch(
        kernels.pad_texts,
        rows,
        [cells, starts_of(num_texts), *widths.T],
        padded=ids,
        mask=mask,
        padded_weights=weights,
        offsets=texts.offsets,
        words=texts.words,
        word_offsets=texts.word_offsets,
        ids=texts.ids,
        weights=texts.weights,
        fill=texts.pad_token or 0,
    )
    shape = (*rows.shape[1:], *widths.T[: texts.padded_axes])
    fields = (field for field in (ids, mask, weights) if field is not None)
    return map(PaddedText, *(run.split(field, *shape) for field in fields))
