"""Serial CPU kernels for ranking. The best entries so far are a heap, with the worst one first."""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import uint64 as u64
from numba.cpython.unsafe.numbers import trailing_zeros

from .jit import Array, inlined, kernel, step

# Nearly all scores lose to the worst of the list. Vector instructions rule out this many at once.
_STRETCH = 64


@inlined
def is_worse(score: float, id_: int, other_score: float, other_id: int) -> bool:
    """The lower id wins a tie."""
    return (score < other_score) | ((score == other_score) & (id_ > other_id))


@step
def replace_worst(scores: Array, ids: Array, size: int, score: float, id_: int) -> None:
    """Put an entry in place of the first one of the heap `scores[:size]`, `ids[:size]`."""
    place, child = u64(0), u64(1)
    while child < u64(size):
        other = min(child + u64(1), u64(size - 1))
        child += u64(is_worse(scores[other], ids[other], scores[child], ids[child]))
        if not is_worse(scores[child], ids[child], score, id_):
            break
        scores[place], ids[place] = scores[child], ids[child]
        place, child = child, child + child + u64(1)
    scores[place], ids[place] = score, id_


@step
def sort_heap(scores: Array, ids: Array) -> None:
    """Turn the heap into a list with the best entry first."""
    for size in range(len(scores) - 1, 0, -1):
        worst = scores[0], ids[0]
        replace_worst(scores, ids, size, scores[size], ids[size])
        scores[size], ids[size] = worst


@kernel
def sort_heaps(scores: Array, ids: Array) -> None:
    for row in range(len(scores)):
        sort_heap(scores[row], ids[row])


@kernel
def select_masked(
    wanted: bool,
    nan: Any,
    scores: Array,
    seen: Array,
    mask: Array,
    best: Array,
    columns: Array,
) -> None:
    """Fill `best` and `columns` for `top_k.top_scores`. They must start as -inf and -1."""
    for row in range(len(scores)):
        row_best, row_columns = best[row], columns[row]
        worst = row_best[0]
        for column in range(scores.shape[1]):
            score = scores[row, column]
            if score <= worst or mask[row, column] != wanted or seen[row, column]:
                continue
            score = nan if score != score else score
            if score > worst:
                replace_worst(row_best, row_columns, len(row_best), score, column)
                worst = row_best[0]
        sort_heap(row_best, row_columns)


@numba.extending.intrinsic  # type: ignore[untyped-decorator]
def _contenders(_: Any, scores: Any, start: Any, worst: Any) -> Any:
    """A bit for each score of the stretch from `start` that is above `worst`, or is NaN."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        vector = ir.VectorType(arguments[2].type, _STRETCH)
        address = builder.bitcast(builder.gep(data, [arguments[1]]), vector.as_pointer())
        one = builder.insert_element(vector(None), arguments[2], ir.IntType(32)(0))
        bound = builder.shuffle_vector(one, one, ir.VectorType(ir.IntType(32), _STRETCH)(None))
        is_above = builder.fcmp_unordered(">", builder.load(address, align=1), bound)
        return builder.bitcast(is_above, ir.IntType(_STRETCH))

    return numba.uint64(scores, numba.int64, scores.dtype), emit


@inlined
def _offer(score: float, id_: int, nan: float, best: Array, ids: Array) -> bool:
    """Put a score into the heap if it belongs there, and return whether it is NaN."""
    is_nan = score != score
    if (nan if is_nan else score) > best[0]:
        replace_worst(best, ids, len(best), nan if is_nan else score, id_)
    return is_nan


@inlined
def _select_in_row(
    scores: Array, first: int, start: int, stop: int, nan: float, best: Array, ids: Array
) -> int:
    """Offer `scores[start:stop]` to the heap, and return how many of them are NaN."""
    nans = 0
    while start + _STRETCH <= stop:
        bits = _contenders(scores, start, best[0])
        while bits:
            column = start + numba.int64(trailing_zeros(bits))
            nans += _offer(scores[u64(column)], first + column, nan, best, ids)
            bits &= bits - u64(1)
        start += _STRETCH
    for column in range(start, stop):
        nans += _offer(scores[u64(column)], first + column, nan, best, ids)
    return nans


@kernel
def select_in_tile(
    tile: Array,
    first_row: int,
    first: int,
    nan: float,
    id_range: Array,
    best: Array,
    ids: Array,
    nans: Array,
) -> None:
    """Offer a tile's scores to the heaps of its rows, and count its NaNs, which score `nan`."""
    for place in range(len(tile)):
        row = first_row + place
        start, stop = max(0, id_range[row, 0] - first), min(tile.shape[1], id_range[row, 1] - first)
        nans[row] += _select_in_row(tile[place], first, start, stop, nan, best[row], ids[row])


@kernel
def count_in_tile(
    tile: Array, first_row: int, first: int, id_range: Array, own: Array, halves: Array
) -> None:
    """Add to `halves` 2 for each score above its row's `own` or NaN, and 1 for an equal one."""
    for place in range(len(tile)):
        row = first_row + place
        start, stop = max(0, id_range[row, 0] - first), min(tile.shape[1], id_range[row, 1] - first)
        scores, target, count = tile[place], own[row], np.int32(0)
        for column in range(u64(start), u64(max(start, stop))):
            score = scores[column]
            count = np.int32(count + np.int32(not score <= target) + np.int32(not score < target))
        halves[row] += count


@kernel
def read_cells(
    tile: Array,
    first_row: int,
    first: int,
    erase: bool,
    cursors: Array,
    ends: Array,
    pairs: Array,
    scores: Array,
) -> None:
    """Do `tiles.Cells.read`. Each row's cursor is at its first pair that no earlier tile had."""
    for place in range(len(tile)):
        row = first_row + place
        at = cursors[row]
        while at < ends[row] and pairs[at, 1] < first + tile.shape[1]:
            column = pairs[at, 1] - first
            scores[at] = tile[place, column]
            if erase:
                tile[place, column] = -np.inf
            at += 1
        cursors[row] = at
