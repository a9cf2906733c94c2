"""CUDA kernels that pad a whole run of batches in one launch, with no index tensors.

A kernel's lanes are divided among parts, which are the batches or the rows of the run. `layout` is
an int64 table [fields, parts]. Its first field is the lane at which each part starts, and each
kernel says what the others are. All arithmetic on positions is in int64, so an output may have more
than 2**31 cells. Rows and edges are trusted to be in range.
"""

# mypy: allow-untyped-decorators

import inspect
from collections.abc import Callable
from typing import Any

import triton
import triton.language as tl


def _unspecialised(function: Callable[..., None]) -> Any:
    """A kernel that is compiled once for each dtype, whatever its sizes and their alignment."""
    parameters = inspect.signature(function).parameters.values()
    names = [parameter.name for parameter in parameters if parameter.annotation is not tl.constexpr]
    return triton.jit(function, do_not_specialize=names, do_not_specialize_on_alignment=names)


@triton.jit
def _lanes(count: tl.tensor, BLOCK: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """Lanes past the end repeat the last one, so that only their stores need a mask."""
    lane = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    return tl.minimum(lane, count.to(tl.int64) - 1), lane < count


@triton.jit
def _divmod(number: tl.tensor, divisor: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    quotient = number // divisor
    return quotient, number - quotient * divisor


@triton.jit
def _locate(layout: tl.tensor, parts: tl.tensor, lane: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """Each lane's part and its place in it. The search passes over parts that have no lanes."""
    part = tl.zeros_like(lane)
    left = parts.to(tl.int64)
    while left > 1:
        half = left >> 1
        part += tl.where(tl.load(layout + part + half) <= lane, half, 0)
        left -= half
    return part, lane - tl.load(layout + part)


@triton.jit
def _field(layout: tl.tensor, parts: tl.tensor, part: tl.tensor, FIELD: tl.constexpr) -> tl.tensor:
    return tl.load(layout + parts.to(tl.int64) * FIELD + part)


@triton.jit
def _span(offsets: tl.tensor, row: tl.tensor, is_real: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """Each row's start and length, or 0 for both unless `is_real`."""
    start = tl.load(offsets + row, mask=is_real, other=0)
    return start, tl.load(offsets + row + 1, mask=is_real, other=0) - start


@_unspecialised
def pad_ids(
    padded: tl.tensor, mask: tl.tensor, count: tl.int64, ids: tl.tensor, stride: tl.int64,
    offsets: tl.tensor, rows: tl.tensor, width: tl.int64, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """Fill `padded` and `mask` [rows, width]. It is a single batch, and so needs no layout."""
    cell, live = _lanes(count, BLOCK)
    slot, place = _divmod(cell, width)
    start, length = _span(offsets, tl.load(rows + slot), live)
    is_real = place < length
    found = tl.load(ids + (start + place) * stride, mask=is_real, other=0)
    tl.store(padded + cell, found.to(tl.int64), mask=live)
    tl.store(mask + cell, is_real, mask=live)


@_unspecialised
def pad_windows(
    own: tl.tensor, later: tl.tensor, mask: tl.tensor, count: tl.int64, values: tl.tensor,
    stops: tl.tensor, lengths: tl.tensor, width: tl.int64, shift: tl.int64, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """Fill `own`, `later` and `mask` [rows, width]. It is a single batch, and needs no layout."""
    cell, live = _lanes(count, BLOCK)
    row, place = _divmod(cell, width)
    is_real = width - place <= tl.load(lengths + row)
    entry = values + tl.load(stops + row) - width + place
    tl.store(own + cell, tl.load(entry, mask=is_real, other=0), mask=live)
    tl.store(later + cell, tl.load(entry + shift, mask=is_real, other=0), mask=live)
    tl.store(mask + cell, is_real, mask=live)


@_unspecialised
def pad(
    padded: tl.tensor, count: tl.int64, layout: tl.tensor, parts: tl.int64, values: tl.tensor,
    outer: tl.int64, outer_stride: tl.int64, inner: tl.int64, fill: tl.int64, offsets: tl.tensor,
    shapes: tl.tensor, rows: tl.tensor, AXES: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """Fill batches [B, outer, *widths, inner] from the integers `values` [outer, entries, inner].

    The layout has each batch's first row, and then its widths. Rows are blocks of `shapes`
    [all rows, AXES], or else have one axis. With no `values`, this makes the mask.
    """
    cell, live = _lanes(count, BLOCK)
    batch, place = _locate(layout, parts, cell)
    area = tl.zeros_like(cell) + inner
    for axis in tl.static_range(AXES):
        area *= _field(layout, parts, batch, 2 + axis)
    line, place = _divmod(place, area)
    slot, outer_place = _divmod(line, outer)
    row = tl.load(rows + _field(layout, parts, batch, 1) + slot)
    start, length = _span(offsets, row, live)
    if shapes is None:
        is_real = place < length * inner
    else:
        is_real = live
        rest, place = _divmod(place, inner)
        stride = tl.zeros_like(cell) + inner
        for axis in tl.static_range(AXES - 1, -1, -1):
            rest, along = _divmod(rest, _field(layout, parts, batch, 2 + axis))
            size = tl.load(shapes + row * AXES + axis)
            is_real = is_real & (along < size)
            place += along * stride
            stride *= size
    if values is None:
        tl.store(padded + cell, is_real, mask=live)
    else:
        source = outer_place * outer_stride + start * inner + place
        found = tl.load(values + source, mask=is_real, other=0)
        tl.store(padded + cell, tl.where(is_real, found, fill.to(found.dtype)), mask=live)


@_unspecialised
def block_masks(
    mask: tl.tensor, count: tl.int64, layout: tl.tensor, parts: tl.int64, first: tl.tensor,
    second: tl.tensor, rows: tl.tensor, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """Fill batches [B, height, width], for the axes whose offsets are `first` and `second`.

    The layout has each batch's first row, its height and its width.
    """
    cell, live = _lanes(count, BLOCK)
    batch, place = _locate(layout, parts, cell)
    line, across = _divmod(place, _field(layout, parts, batch, 3))
    slot, down = _divmod(line, _field(layout, parts, batch, 2))
    row = tl.load(rows + _field(layout, parts, batch, 1) + slot)
    _, height = _span(first, row, live)
    _, width = _span(second, row, live)
    tl.store(mask + cell, (down < height) & (across < width), mask=live)


@_unspecialised
def pad_texts(
    padded: tl.tensor, mask: tl.tensor, padded_weights: tl.tensor, count: tl.int64,
    layout: tl.tensor, parts: tl.int64, offsets: tl.tensor, words: tl.tensor,
    word_offsets: tl.tensor, ids: tl.tensor, weights: tl.tensor, fill: tl.int64, rows: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """Fill batches [texts, words, ids per word] from the fields of a PackedText.

    The layout has each batch's first text, its words, and its ids per word.
    """
    cell, live = _lanes(count, BLOCK)
    batch, place = _locate(layout, parts, cell)
    line, in_word = _divmod(place, _field(layout, parts, batch, 3))
    slot, in_text = _divmod(line, _field(layout, parts, batch, 2))
    row = tl.load(rows + _field(layout, parts, batch, 1) + slot)
    first_word, num_words = _span(offsets, row, row >= 0)
    has_word = in_text < num_words
    word = tl.load(words + first_word + in_text, mask=has_word, other=0).to(tl.int64)
    start, length = _span(word_offsets, word, has_word)
    is_real = in_word < length
    found = tl.load(ids + start + in_word, mask=is_real, other=0).to(tl.int64)
    tl.store(padded + cell, tl.where(is_real, found, fill.to(tl.int64)), mask=live)
    tl.store(mask + cell, is_real, mask=live)
    if weights is not None:
        weight = tl.load(weights + start + in_word, mask=is_real, other=0.0)
        tl.store(padded_weights + cell, weight, mask=live)


@_unspecialised
def spread_rows(
    dense: tl.tensor, count: tl.int64, layout: tl.tensor, parts: tl.int64, pairs: tl.tensor,
    offsets: tl.tensor, values: tl.tensor, num_ids: tl.int64, rows: tl.tensor, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """Write `values`, or 1, into the zeros `dense` [rows, num_ids], with a lane for each pair."""
    lane, live = _lanes(count, BLOCK)
    slot, place = _locate(layout, parts, lane)
    entry = tl.load(offsets + tl.load(rows + slot)) + place
    cell = slot * num_ids + tl.load(pairs + 2 * entry + 1).to(tl.int64)
    if values is None:
        tl.store(dense + cell, 1.0, mask=live)
    else:
        tl.store(dense + cell, tl.load(values + entry), mask=live)


@_unspecialised
def place_edges(
    out: tl.tensor, entries: tl.tensor, count: tl.int64, layout: tl.tensor, parts: tl.int64,
    sources: tl.tensor, targets: tl.tensor, offsets: tl.tensor, rows: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """Find each edge's cell. The layout has each graph's first cell, and its matrix's width.

    With no `entries`, this writes 1 to that cell of `out`, and repeated edges all write the same.
    Otherwise it lists the cells in `out`, and the edges' columns of `edge_index` in `entries`.
    """
    lane, live = _lanes(count, BLOCK)
    slot, place = _locate(layout, parts, lane)
    entry = tl.load(offsets + tl.load(rows + slot)) + place
    down = tl.load(sources + entry) * _field(layout, parts, slot, 2)
    cell = _field(layout, parts, slot, 1) + down + tl.load(targets + entry)
    if entries is None:
        tl.store(out + cell, 1.0, mask=live)
    else:
        tl.store(out + lane, cell, mask=live)
        tl.store(entries + lane, entry, mask=live)


@triton.jit
def _add_bfloat16(left: tl.tensor, right: tl.tensor) -> tl.tensor:
    """Add the bits of two numbers. Triton's interpreter would not round to the nearest even one."""
    total = (left.to(tl.int32) << 16).to(tl.float32, bitcast=True)
    total += (right.to(tl.int32) << 16).to(tl.float32, bitcast=True)
    bits = total.to(tl.int32, bitcast=True)
    rounded = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16
    return tl.where(total == total, rounded, 0x7FC0).to(tl.int16)


@_unspecialised
def sum_edges(
    sums: tl.tensor, count: tl.int64, cells: tl.tensor, entries: tl.tensor, edges: tl.int64,
    weights: tl.tensor, inner: tl.int64, KIND: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """Add the rows `entries` of `weights` [n, inner] to the sorted rows `cells` of zeros `sums`.

    The lanes of a cell's first edge add up all its edges, one after the other. Atomic additions
    would come in any order, and so round differently from run to run.
    """
    lane, live = _lanes(count, BLOCK)
    edge, feature = _divmod(lane, inner)
    cell = tl.load(cells + edge)
    is_first = live & (tl.load(cells + edge - 1, mask=edge > 0, other=-1) != cell)
    total = tl.zeros((BLOCK,), weights.dtype.element_ty)
    pending = is_first
    while tl.max(pending.to(tl.int32), axis=0) > 0:
        entry = tl.load(entries + edge, mask=pending, other=0)
        weight = tl.load(weights + entry * inner + feature)
        if KIND == "bool":
            added = total | weight
        elif KIND == "bfloat16":
            added = _add_bfloat16(total, weight)
        else:
            added = total + weight
        total = tl.where(pending, added, total)
        edge += 1
        pending = pending & (edge < edges)
        pending = pending & (tl.load(cells + edge, mask=pending, other=-1) == cell)
    tl.store(sums + cell * inner + feature, total, mask=is_first)
