"""The steps of a draw on the CPU. numba_kernels.py calls them, and explains their conventions.

spec.py defines the terms. The functions share these arguments:

- `table` is a ragged table as the tuple
  (pairs, offsets, (bitmap, window, id_mask), num_ids, bitmap_is_exact, weights, id_ranges).
- `weights` and `draws` are the fields of a `Weights` and a `Draws`, as tuples. For uniform draws,
  the arrays of `weights` are empty. So is `id_ranges`, if every row draws from all ids.
- `pending` lists the draws of a block that are not finished yet.
- `scratch` is working memory, uint64 [SCRATCH_ROWS or more, block].

The table's arrays are flat, because a second axis would cost a multiplication for each look-up.
"""

from typing import Any

import numpy as np
from numba import uint32 as u32
from numba import uint64 as u64

from . import spec
from .jit import Array, high_product, inlined, only_if, prefetch, step

Weights = tuple[Array, Array, Array, int]
Table = tuple[Array, Array, tuple[Array, int, int], int, bool, Weights, Array]
Fields = tuple[int, ...]

BLOCK = 512
# Memory is prefetched this many entries before it is read, which covers the time of a cache miss.
AHEAD = 64
SCRATCH_ROWS = 9
BITS, PENDING, _STARTS, _LENGTHS, _COUNTS, _ROWS, _COUNTERS, _GUESSES, _SPARE = range(SCRATCH_ROWS)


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
def search_bits(key: int, counter: int) -> Any:
    return random(key, counter * u64(spec.STREAMS) + u64(spec.GUESSES))


@step
def _distinct_rank(num_absent: int, counter: int, key: int, per_pair: int) -> Any:
    k = counter % per_pair
    rank = high_product(search_bits(key, counter), num_absent - k)
    for back in range(1, np.int64(k) + 1):
        taken = high_product(search_bits(key, counter - u64(back)), num_absent - k + u64(back))
        rank += u64(rank >= taken)
    return rank


@inlined
def scaled(bits: int, bound: int) -> Any:
    """`high_product` for a bound below 2**32, in halves, which vectorise."""
    bound = u64(u32(bound))
    return ((bits >> u64(32)) * bound + (u64(u32(bits)) * bound >> u64(32))) >> u64(32)


@step
def guess(
    table: Table, key: int, stream: int, rows: Array, counters: Array, guesses: Array,
    scratch: Array,
) -> None:  # fmt: skip
    """Make one guess for each of `rows`. The loops that only hash stand apart, to vectorise."""
    num_ids, (alias, _, _, coin_bits), id_ranges = u64(table[3]), table[5], table[6]
    spare, count = scratch[_SPARE], len(rows)
    if len(id_ranges):
        for i in range(count):
            guesses[i] = id_ranges[u64(2) * rows[i]]
            spare[i] = id_ranges[u64(2) * rows[i] + u64(1)]
        for i in range(count):
            guesses[i] += scaled(random(key, counters[i] * u64(spec.STREAMS) + stream), spare[i])
        return
    for i in range(count):
        guesses[i] = scaled(random(key, counters[i] * u64(spec.STREAMS) + stream), num_ids)
    if len(alias):
        coin_key, unused = key ^ u64(spec.COIN_KEY), u64(64 - coin_bits)
        for i in range(count):
            spare[i] = random(coin_key, counters[i] * u64(spec.STREAMS) + stream) >> unused
        for i in range(count):
            found = guesses[i]
            keep, other = alias[u64(2) * found], alias[u64(2) * found + u64(1)]
            guesses[i] = found + only_if(keep <= spare[i], other - found)


@inlined
def bit_number(table: Table, row: int, member: int) -> Any:
    bitmap, window, id_mask = table[2]
    bit = u64(u32(row)) * u64(u32(window)) + (member & u64(id_mask))
    return bit & u64(8 * len(bitmap) - 1)


@inlined
def request_bit(table: Table, bit: int) -> None:
    prefetch(table[2][0], bit >> u64(3))


@inlined
def is_set(table: Table, bit: int) -> Any:
    return u64(table[2][0][bit >> u64(3)]) >> (bit & u64(7)) & u64(1)


@step
def sift(table: Table, rows: Array, ids: Array, scratch: Array) -> Any:
    """List in `scratch[PENDING]` the entries whose bit is set, and return their number."""
    bits, pending, kept = scratch[BITS], scratch[PENDING], u64(0)
    for i in range(len(rows)):
        bits[i] = bit_number(table, rows[i], ids[i])
    for i in range(len(rows)):
        request_bit(table, bits[i])
    for i in range(len(rows)):
        pending[kept] = i
        kept += is_set(table, bits[i])
    return kept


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
def confirm(table: Table, rows: Array, drawn: Array, pending: Array, scratch: Array) -> Any:
    """Move the `pending` draws whose row really holds their guess to the front, and count them.

    Pairs can share a bit of the bitmap, so a set bit does not always prove membership.
    """
    if table[4]:
        return u64(len(pending))
    pairs, offsets, counts, kept = table[0], table[1], scratch[_COUNTS], u64(0)
    _count_members(table, rows, drawn, u64(0), pending, scratch)
    for j in range(len(pending)):
        i = pending[kept] = pending[j]
        if counts[j]:
            kept += u64(_member(pairs, offsets[rows[i]] + counts[j] - u64(1)) == drawn[i])
    return kept


@step
def _search_weighted(
    table: Table, key: int, rows: Array, counters: Array, drawn: Array, pending: Array,
    scratch: Array,
) -> None:  # fmt: skip
    """Pick a point within the weight of the ids that a row lacks, and find the id at that point.

    Both binary searches advance in lockstep, as those of `_count_members` do.
    """
    pairs, offsets, (_, below, held, _) = table[0], table[1], table[5]
    entries, lengths = scratch[_STARTS], scratch[_LENGTHS]
    points, longest, last = scratch[_COUNTS], u64(0), u64(len(pairs) // 2 - 1)
    before = scratch[_SPARE]
    for j in range(len(pending)):
        i = pending[j]
        start, stop = offsets[rows[i]], offsets[rows[i] + u64(1)]
        entries[j], lengths[j], before[j] = start, stop - start, held[start]
        absent = below[-1] - (held[stop] - held[start])
        points[j] = high_product(search_bits(key, counters[i]), absent)
        longest |= stop - start
    while longest:
        for j in range(len(pending)):
            half = lengths[j] >> u64(1)
            entry = min(entries[j] + half, last)
            absent_below = below[_member(pairs, entry)] - (held[entry] - before[j])
            entries[j] += only_if(absent_below <= points[j], lengths[j] - half)
            lengths[j] = half
        longest >>= u64(1)
    found = entries
    for j in range(len(pending)):
        points[j] += held[entries[j]] - before[j]
        found[j] = 0
    length = u64(len(below) - 1)
    while length > u64(1):
        half = length >> u64(1)
        for j in range(len(pending)):
            found[j] += only_if(below[found[j] + half] <= points[j], half)
        length -= half
    for j in range(len(pending)):
        drawn[pending[j]] = found[j]


@step
def to_absent_ids(table: Table, rows: Array, ranks: Array, pending: Array, scratch: Array) -> None:
    """For each of `pending`, replace its rank r by the r-th id that its row lacks."""
    _count_members(table, rows, ranks, u64(1), pending, scratch)
    for j in range(len(pending)):
        ranks[pending[j]] += scratch[_COUNTS, j]


@step
def _search(
    table: Table, draws: Fields, rows: Array, counters: Array, drawn: Array, pending: Array,
    scratch: Array,
) -> None:  # fmt: skip
    offsets, id_ranges = table[1], table[6]
    key, per_pair, distinct = u64(draws[0]), u64(draws[1]), draws[2]
    if len(table[5][0]):
        _search_weighted(table, key, rows, counters, drawn, pending, scratch)
        return
    first, size = u64(0), u64(table[3])
    for j in range(len(pending)):
        i = pending[j]
        row = rows[i]
        if len(id_ranges):
            first, size = u64(id_ranges[u64(2) * row]), u64(id_ranges[u64(2) * row + u64(1)])
        num_absent = size - (offsets[row + u64(1)] - offsets[row])
        if distinct:
            drawn[i] = first + _distinct_rank(num_absent, counters[i], key, per_pair)
        else:
            drawn[i] = first + high_product(search_bits(key, counters[i]), num_absent)
    to_absent_ids(table, rows, drawn, pending, scratch)


@step
def settle(
    table: Table, draws: Fields, rows: Array, counters: Array, drawn: Array, kept: int,
    scratch: Array,
) -> None:  # fmt: skip
    """Finish the first `kept` draws of `scratch[PENDING]`, whose first guesses hit the bitmap.

    A guess that the row holds is replaced by further guesses, and finally by the binary search.
    Distinct draws ignore the guesses and always search, so all of them must be listed.
    """
    key, pending, bits = u64(draws[0]), scratch[PENDING], scratch[BITS]
    own_rows, own_counters, guesses = scratch[_ROWS], scratch[_COUNTERS], scratch[_GUESSES]
    for stream in range(1, 0 if draws[2] else spec.GUESSES + 1):
        kept = confirm(table, rows, drawn, pending[:kept], scratch)
        if stream == spec.GUESSES or not kept:
            break
        count, kept = kept, u64(0)
        for j in range(count):
            own_rows[j], own_counters[j] = rows[pending[j]], counters[pending[j]]
        guess(table, key, u64(stream), own_rows[:count], own_counters, guesses, scratch)
        for j in range(count):
            drawn[pending[j]] = guesses[j]
            bits[j] = bit_number(table, own_rows[j], guesses[j])
            request_bit(table, bits[j])
        for j in range(count):
            pending[kept] = pending[j]
            kept += is_set(table, bits[j])
    _search(table, draws, rows, counters, drawn, pending[:kept], scratch)


@step
def list_all(count: int, scratch: Array) -> Any:
    """List the first `count` entries in `scratch[PENDING]`, and return their number."""
    for i in range(count):
        scratch[PENDING, i] = i
    return u64(count)


@step
def draw_block(
    table: Table, draws: Fields, rows: Array, counters: Array, drawn: Array, scratch: Array
) -> None:
    if draws[2]:
        kept = list_all(len(rows), scratch)
    else:
        guess(table, u64(draws[0]), u64(0), rows, counters, drawn, scratch)
        kept = sift(table, rows, drawn, scratch)
    settle(table, draws, rows, counters, drawn, kept, scratch)
