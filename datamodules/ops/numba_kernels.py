"""Serial CPU kernels. They work stage by stage on small blocks, so that arithmetic vectorises and
the cache misses of neighbouring slots overlap.

Everything is unsigned: Numba makes floats of mixed signs, and tests signed indices for wrapping.
`table` is (pairs, offsets, bitmap, num_ids, bitmap_is_exact, weights). `weights`, `permutation` and
`draws` are the fields of their namesakes; the arrays of `weights` are empty for uniform draws.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba import uint32 as u32
from numba import uint64 as u64
from numba.core import cgutils
from numpy.typing import NDArray

from freshbatch.ops import spec

Array = NDArray[Any]
Weights = tuple[Array, Array, Array, int]
Table = tuple[Array, Array, Array, int, bool, Weights]
Fields = tuple[int, ...]
_Function = TypeVar("_Function", bound=Callable[..., Any])

TRIPLES, GROUPED, LABELLED = range(3)
_BLOCK = 512


def kernel(function: _Function) -> _Function:
    options = {"nogil": True, "error_model": "numpy"}
    try:
        return cast(_Function, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # no writable cache folder, as in a read-only container
        return cast(_Function, numba.njit(**options)(function))


@numba.extending.intrinsic  # type: ignore[untyped-decorator]
def _prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start loading `array.flat[index]`, and go on computing while it arrives."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        flags = [cgutils.int32_t(flag) for flag in (0, 3, 1)]  # read, keep in all caches, data
        kind = ir.FunctionType(ir.VoidType(), [value.type for value in (address, *flags)])
        function = builder.module.declare_intrinsic("llvm.prefetch", [address.type], kind)
        builder.call(function, [address, *flags])

    return numba.void(array, index), emit


@kernel
def _random(key: int, index: int) -> Any:
    bits = u64(index) * u64(spec.GOLDEN) + u64(key)
    bits = (bits ^ (bits >> u64(30))) * u64(spec.MIX_1)
    bits = (bits ^ (bits >> u64(27))) * u64(spec.MIX_2)
    return bits ^ (bits >> u64(31))


@kernel
def _uniform(key: int, counter: int, stream: int, bound: int) -> Any:
    bits = _random(key, u64(counter) * u64(spec.STREAMS) + u64(stream))
    bound = u64(u32(bound))
    return ((bits >> u64(32)) * bound + (u64(u32(bits)) * bound >> u64(32))) >> u64(32)


@kernel
def _stir(digit: int, other: int, key: int, radix: int) -> Any:
    bits = u32(u32(other ^ key) * u32(spec.ROUND_1))
    bits = u32(u32(bits ^ (bits >> u32(15))) * u32(spec.ROUND_2))
    total = u32(digit + u32(u64(bits) * u64(radix) >> u64(32)))
    return min(total, u32(total - radix))  # the difference wraps unless it is the remainder


@kernel
def _feistel(cells: Array, permutation: Fields, high: Array, low: Array) -> None:
    _, key, low_bits, high_radix, rounds = permutation
    low_radix = u32(1 << low_bits)
    for i in range(len(cells)):
        high[i] = cells[i] >> u64(low_bits)
        low[i] = cells[i] & u64(low_radix - 1)
    for turn in range(rounds):
        high_key, low_key = u32(_random(key, 2 * turn)), u32(_random(key, 2 * turn + 1))
        for i in range(len(cells)):
            high[i] = _stir(high[i], low[i], high_key, u32(high_radix))
            low[i] = _stir(low[i], high[i], low_key, low_radix)
    for i in range(len(cells)):
        cells[i] = u64(high[i]) << u64(low_bits) | u64(low[i])


@kernel
def permute(permutation: Fields, first: int, step: int, slots: Array) -> None:
    high, low = np.empty(_BLOCK, np.uint32), np.empty(_BLOCK, np.uint32)
    size = u64(permutation[0])
    for start in range(0, len(slots), _BLOCK):
        block = slots[start : start + _BLOCK]
        for i in range(len(block)):
            block[i] = first + (start + i) * step
        _feistel(block, permutation, high, low)
        for i in range(len(block)):
            while block[i] >= size:
                _feistel(block[i : i + 1], permutation, high, low)


@kernel
def _count_members(pairs: Array, start: int, stop: int, limit: int, less_rank: int) -> Any:
    """How many members have `member - less_rank * its rank <= limit`."""
    count, length = u64(0), u64(stop - start)
    while length:
        half = length >> u64(1)
        rank = count + half
        passed = u64(pairs[u64(start) + rank, 1]) <= u64(limit) + u64(less_rank) * rank
        count += (length - half) * u64(passed)  # branch-free: the outcome is a coin toss
        length = half
    return count


@kernel
def _distinct_rank(num_absent: int, counter: int, key: int, per_pair: int) -> Any:
    k = u64(counter) % u64(per_pair)
    rank = _uniform(key, counter, spec.GUESSES, num_absent - k)
    for back in range(1, np.int64(k) + 1):
        taken = _uniform(key, counter - u64(back), spec.GUESSES, num_absent - k + u64(back))
        rank += u64(rank >= taken)
    return rank


@kernel
def _scale(bits: int, bound: int) -> Any:
    high, low, half = bits >> u64(32), u64(u32(bits)), u64(32)
    first = high * u64(u32(bound)) + (low * u64(u32(bound)) >> half)
    second = low * (bound >> half) + u64(u32(first))
    return high * (bound >> half) + (first >> half) + (second >> half)


@kernel
def _weighted_absent_id(pairs: Array, weights: Weights, start: int, stop: int, bits: int) -> Any:
    _, below, held, _ = weights
    point = _scale(bits, below[-1] - (held[stop] - held[start]))
    entry, length = u64(start), u64(stop - start)
    while length:
        half = length >> u64(1)
        absent_below = below[pairs[entry + half, 1]] - (held[entry + half] - held[start])
        entry += (length - half) * u64(absent_below <= point)
        length = half
    point += held[entry] - held[start]
    # The id lies between the two members around it.
    found = u64(pairs[entry - u64(1), 1]) if entry > start else u64(0)
    length = (u64(pairs[entry, 1]) if entry < stop else u64(len(below) - 1)) - found
    while length:
        half = length >> u64(1)
        found += (length - half) * u64(below[found + half + u64(1)] <= point)
        length = half
    return found


@kernel
def _draw_block(
    table: Table, draws: Fields, rows: Array, counters: Array, drawn: Array, pending: Array
) -> None:
    """Fill `drawn` at the places listed in `pending`, which is used up."""
    pairs, offsets, bitmap, num_ids, bitmap_is_exact, weights = table
    alias, _, _, coin_bits = weights
    key, per_pair, distinct = draws
    last_bit = u64(8 * len(bitmap) - 1)
    for stream in range(0 if distinct else spec.GUESSES):
        for i in pending:
            drawn[i] = _uniform(key, counters[i], stream, num_ids)
            if len(alias):
                bits = _random(key ^ spec.COIN_KEY, counters[i] * u64(spec.STREAMS) + u64(stream))
                moves = u64(bits >> u64(64 - coin_bits) >= alias[drawn[i], 0])
                drawn[i] += moves * (alias[drawn[i], 1] - drawn[i])
            _prefetch(bitmap, ((rows[i] * u64(num_ids) + drawn[i]) & last_bit) >> u64(3))
        kept = u64(0)
        for i in pending:
            bit = (rows[i] * u64(num_ids) + drawn[i]) & last_bit
            pending[kept] = i
            kept += u64(bitmap[bit >> u64(3)]) >> (bit & u64(7)) & u64(1)
        pending = pending[:kept]
        if not bitmap_is_exact:
            kept = u64(0)
            for i in pending:
                start, stop = offsets[rows[i]], offsets[rows[i] + u64(1)]
                up_to = _count_members(pairs, start, stop, drawn[i], 0)
                pending[kept] = i
                kept += u64(up_to > 0 and pairs[start + up_to - u64(1), 1] == drawn[i])
            pending = pending[:kept]
    for i in pending:
        start, stop = offsets[rows[i]], offsets[rows[i] + u64(1)]
        if len(alias):
            bits = _random(key, counters[i] * u64(spec.STREAMS) + u64(spec.GUESSES))
            drawn[i] = _weighted_absent_id(pairs, weights, start, stop, bits)
            continue
        num_absent = u64(num_ids) - (stop - start)
        if distinct:
            rank = _distinct_rank(num_absent, counters[i], key, per_pair)
        else:
            rank = _uniform(key, counters[i], spec.GUESSES, num_absent)
        drawn[i] = rank + _count_members(pairs, start, stop, rank, 1)


@kernel
def draw(table: Table, draws: Fields, rows: Array, counters: Array, drawn: Array) -> None:
    for start in range(0, len(rows), _BLOCK):
        block = slice(start, start + _BLOCK)
        everywhere = np.arange(len(rows[block]), dtype=np.uint32)
        _draw_block(table, draws, rows[block], counters[block], drawn[block], everywhere)


@kernel
def sample(
    table: Table,
    draws: Fields,
    permutation: Fields,
    order: Array,
    values: Array,
    layout: int,
    slots_per_pair: int,
    first: int,
    step: int,
    rows: Array,
    members: Array,
    drawn: Array,
    labels: Array,
) -> None:
    """Permute, gather and draw. Arrays that the recipe does not use are empty."""
    pairs, per_pair = table[0], draws[1]
    slots, pair = np.empty(_BLOCK, np.uint64), np.empty(_BLOCK, np.uint64)
    column, pending = np.empty(_BLOCK, np.uint64), np.empty(_BLOCK, np.uint32)
    for start in range(0, len(rows), _BLOCK):
        block = slice(start, start + _BLOCK)
        row, member = rows[block], members[block]
        count = len(row)
        if len(order):
            for i in range(count):
                slots[i] = order[first + (start + i) * step]
        else:
            permute(permutation, first + start * step, step, slots[:count])
        for i in range(count):
            pair[i] = slots[i] // u64(slots_per_pair)
            _prefetch(pairs, u64(2) * pair[i])
        for i in range(count):
            row[i], member[i] = pairs[pair[i], 0], pairs[pair[i], 1]

        if layout == TRIPLES:
            draw(table, draws, row, slots, drawn[block])
        elif layout == GROUPED:
            for k in range(per_pair):
                for i in range(count):
                    slots[i] = pair[i] * u64(per_pair) + u64(k)
                draw(table, draws, row, slots, column)
                for i in range(count):
                    drawn[u64((start + i) * per_pair + k)] = column[i]
        else:
            label, num_drawn = labels[block], u64(0)
            for i in range(count):
                is_member = slots[i] == pair[i] * u64(slots_per_pair)
                label[i] = is_member
                slots[i] -= pair[i] + u64(1)
                pending[num_drawn] = i
                num_drawn += u64(not is_member)
            if len(values):
                for i in range(count):
                    if label[i]:
                        label[i] = values[pair[i]]
            _draw_block(table, draws, row, slots, member, pending[:num_drawn])
