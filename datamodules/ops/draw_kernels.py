"""The steps of a draw on the CPU. numba_kernels.py calls them, and explains their conventions.

spec.py defines the terms. The functions share these arguments:

- `table` is a ragged table as the tuple
  (pairs, offsets, (bitmap, window, id_mask), num_ids, bitmap_is_exact, weights).
- `weights` and `draws` are the fields of a `Weights` and a `Draws`, as tuples. For uniform draws,
  the arrays of `weights` are empty.
- `pending` lists the draws of a block that are not finished yet.
- `scratch` is working memory, uint64 [SCRATCH_ROWS or more, block].

The table's arrays are flat, because a second axis would cost a multiplication for each look-up.
"""

from typing import Any

import numpy as np
from numba import uint64 as u64

from . import spec
from .jit import Array, high_product, inlined, only_if, prefetch, step

Weights = tuple[Array, Array, Array, int]
Table = tuple[Array, Array, tuple[Array, int, int], int, bool, Weights]
Fields = tuple[int, ...]

SCRATCH_ROWS = 5
BITS, _PENDING, _STARTS, _LENGTHS, _COUNTS = range(SCRATCH_ROWS)


@inlined
def random(key: int, index: int) -> Any:
    bits = index * u64(spec.GOLDEN) + key
    bits = (bits ^ (bits >> u64(30))) * u64(spec.MIX_1)
    bits = (bits ^ (bits >> u64(27))) * u64(spec.MIX_2)
    return bits ^ (bits >> u64(31))


@inlined
def _member(pairs: Array, entry: int) -> Any:
    return u64(pairs[u64(2) * entry + u64(1)])


@inlined
def _search_bits(key: int, counter: int) -> Any:
    return random(key, counter * u64(spec.STREAMS) + u64(spec.GUESSES))


@step
def _distinct_rank(num_absent: int, counter: int, key: int, per_pair: int) -> Any:
    k = counter % per_pair
    rank = high_product(_search_bits(key, counter), num_absent - k)
    for back in range(1, np.int64(k) + 1):
        taken = high_product(_search_bits(key, counter - u64(back)), num_absent - k + u64(back))
        rank += u64(rank >= taken)
    return rank


@step
def _weighted_absent_id(pairs: Array, weights: Weights, start: int, stop: int, bits: int) -> Any:
    _, below, held, _ = weights
    point = high_product(bits, below[-1] - (held[stop] - held[start]))
    entry, length = start, stop - start
    while length:
        half = length >> u64(1)
        absent_below = below[_member(pairs, entry + half)] - (held[entry + half] - held[start])
        entry += only_if(absent_below <= point, length - half)
        length = half
    point += held[entry] - held[start]
    # The id lies between the two members around it.
    found = _member(pairs, entry - u64(1)) if entry > start else u64(0)
    length = (_member(pairs, entry) if entry < stop else u64(len(below) - 1)) - found
    while length:
        half = length >> u64(1)
        found += only_if(below[found + half + u64(1)] <= point, length - half)
        length = half
    return found


@inlined
def guess(key: int, counter: int, stream: int, num_ids: int) -> Any:
    return high_product(random(key, counter * u64(spec.STREAMS) + stream), num_ids)


@inlined
def _aliased(weights: Weights, key: int, counter: int, stream: int, found: int) -> Any:
    """Turn the uniform guess `found` into a weighted one, through the alias table."""
    alias, _, _, coin_bits = weights
    bits = random(key ^ u64(spec.COIN_KEY), counter * u64(spec.STREAMS) + stream)
    keep, other = alias[u64(2) * found], alias[u64(2) * found + u64(1)]
    return found + only_if(keep <= bits >> u64(64 - coin_bits), other - found)


@step
def weigh_first_guesses(table: Table, key: int, counters: Array, drawn: Array) -> None:
    for i in range(len(drawn) if len(table[5][0]) else 0):
        drawn[i] = _aliased(table[5], key, counters[i], u64(0), drawn[i])


@inlined
def request_bit(table: Table, row: int, guessed: int) -> Any:
    """Return the bitmap's bit number for (row, guessed), and prefetch the byte that holds it."""
    bitmap, window, id_mask = table[2]
    bit = (row * u64(window) + (guessed & u64(id_mask))) & u64(8 * len(bitmap) - 1)
    prefetch(bitmap, bit >> u64(3))
    return bit


@inlined
def _is_set(table: Table, bit: int) -> Any:
    return u64(table[2][0][bit >> u64(3)]) >> (bit & u64(7)) & u64(1)


@step
def _count_members(
    table: Table, rows: Array, limits: Array, less_rank: int, pending: Array, scratch: Array
) -> None:
    """For each of `pending`, count the members with `member - less_rank * its rank <= limit`.

    The binary searches advance in lockstep, so that their cache misses overlap.
    """
    pairs, offsets = table[0], table[1]
    starts, lengths, counts = scratch[_STARTS], scratch[_LENGTHS], scratch[_COUNTS]
    longest, last = u64(0), u64(len(pairs) // 2 - 1)
    for j in range(len(pending)):
        row = rows[pending[j]]
        starts[j], lengths[j], counts[j] = offsets[row], offsets[row + u64(1)] - offsets[row], 0
        longest |= lengths[j]
    while longest:
        for j in range(len(pending)):
            half = lengths[j] >> u64(1)
            rank = counts[j] + half
            member = _member(pairs, min(starts[j] + rank, last))
            limit = limits[pending[j]] + less_rank * rank
            counts[j] += only_if(member <= limit, lengths[j] - half)
            lengths[j] = half
        longest >>= u64(1)


@step
def _confirm(table: Table, rows: Array, drawn: Array, pending: Array, scratch: Array) -> Any:
    """Move the `pending` draws whose row really holds their guess to the front, and count them.

    Pairs can share a bit of the bitmap, so a set bit does not always prove membership.
    """
    pairs, offsets, counts, kept = table[0], table[1], scratch[_COUNTS], u64(0)
    _count_members(table, rows, drawn, u64(0), pending, scratch)
    for j in range(len(pending)):
        i = pending[kept] = pending[j]
        if counts[j]:
            kept += u64(_member(pairs, offsets[rows[i]] + counts[j] - u64(1)) == drawn[i])
    return kept


@step
def _search(
    table: Table, draws: Fields, rows: Array, counters: Array, drawn: Array, pending: Array,
    scratch: Array,
) -> None:  # fmt: skip
    pairs, offsets, _, num_ids, _, weights = table
    key, per_pair, distinct = u64(draws[0]), u64(draws[1]), draws[2]
    for j in range(len(pending)):
        i = pending[j]
        start, stop = offsets[rows[i]], offsets[rows[i] + u64(1)]
        num_absent, bits = u64(num_ids) - (stop - start), _search_bits(key, counters[i])
        if len(weights[0]):
            drawn[i] = _weighted_absent_id(pairs, weights, start, stop, bits)
        elif distinct:
            drawn[i] = _distinct_rank(num_absent, counters[i], key, per_pair)
        else:
            drawn[i] = high_product(bits, num_absent)
    if not len(weights[0]):
        _count_members(table, rows, drawn, u64(1), pending, scratch)
        for j in range(len(pending)):
            drawn[pending[j]] += scratch[_COUNTS, j]


@step
def settle(
    table: Table, draws: Fields, rows: Array, counters: Array, drawn: Array, is_drawn: Array,
    scratch: Array,
) -> None:  # fmt: skip
    """Finish the draws whose first guesses are in `drawn`, with bit numbers in `scratch[BITS]`.

    A guess that the row holds is replaced by further guesses, and finally by the binary search.
    Distinct draws ignore the guesses and always search. If `is_drawn` is not empty, the entries
    where it is 0 need no draw and stay unchanged.
    """
    bits, pending, key, num_ids = scratch[BITS], scratch[_PENDING], u64(draws[0]), u64(table[3])
    kept = u64(0)
    if draws[2]:
        kept = u64(len(rows))
        for i in range(len(rows)):
            pending[i] = i
    else:
        for i in range(len(rows)):
            pending[kept] = i
            kept += _is_set(table, bits[i])
    if len(is_drawn):
        count, kept = kept, u64(0)
        for j in range(count):
            i = pending[kept] = pending[j]
            kept += is_drawn[i]
    for stream in range(1, 0 if draws[2] else spec.GUESSES + 1):
        if not table[4]:
            kept = _confirm(table, rows, drawn, pending[:kept], scratch)
        if stream == spec.GUESSES:
            break
        count, kept = kept, u64(0)
        for j in range(count):
            i = pending[j]
            drawn[i] = guess(key, counters[i], u64(stream), num_ids)
            if len(table[5][0]):
                drawn[i] = _aliased(table[5], key, counters[i], u64(stream), drawn[i])
            bits[j] = request_bit(table, rows[i], drawn[i])
        for j in range(count):
            pending[kept] = pending[j]
            kept += _is_set(table, bits[j])
    _search(table, draws, rows, counters, drawn, pending[:kept], scratch)


@step
def draw_block(
    table: Table, draws: Fields, rows: Array, counters: Array, drawn: Array, scratch: Array
) -> None:
    bits, key, num_ids = scratch[BITS], u64(draws[0]), u64(table[3])
    for i in range(len(rows)):
        drawn[i] = guess(key, counters[i], u64(0), num_ids)
    weigh_first_guesses(table, key, counters, drawn)
    for i in range(len(rows)):
        bits[i] = request_bit(table, rows[i], drawn[i])
    settle(table, draws, rows, counters, drawn, bits[:0], scratch)
