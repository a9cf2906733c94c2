"""The CPU kernel that marks, for a batch of rows, which ids of a shared pool each of them lacks.

A row is usually far shorter than the pool. So the kernel puts the pool into a small hash table
once, and looks each row's members up in it. draw_kernels.py describes `table`.
"""

import numpy as np
from numba import uint64 as u64

from .draw_kernels import Table
from .jit import Array, inlined, kernel, prefetch, step

# With this many buckets for each id of the pool, few members meet one that is not their own.
_BUCKETS_PER_ID = 32
# A row that is this many times as long as the pool is quicker to ask about each id of the pool.
_LONG_ROW = 2
_AHEAD = 4  # rows whose work covers the time of a cache miss


@inlined
def _member(pairs: Array, entry: int) -> int:
    return u64(pairs[u64(2) * entry + u64(1)])  # type: ignore[no-any-return]


@step
def _ask_about_each_id(table: Table, row: int, pool: Array, lacks: Array) -> None:
    pairs, offsets, (bitmap, window, id_mask), _, is_exact = table[:5]
    first_bit, last_bit = row * u64(window), u64(8 * len(bitmap) - 1)
    for at in range(len(pool)):
        bit = (first_bit + (pool[at] & u64(id_mask))) & last_bit
        lacks[at] = (bitmap[bit >> u64(3)] >> (bit & u64(7))) & u64(1) == 0
    for at in range(0 if is_exact else len(pool)):
        if not lacks[at]:
            entry, left = offsets[row], offsets[row + u64(1)] - offsets[row]
            while left > u64(1):
                half = left >> u64(1)
                entry += half * u64(_member(pairs, entry + half) <= pool[at])
                left -= half
            lacks[at] = _member(pairs, entry) != pool[at]


@kernel
def absent_mask(table: Table, rows: Array, pool: Array, mask: Array) -> None:
    """Fill `mask` [len(rows), len(pool)]."""
    pairs, offsets, id_ranges = table[0], table[1], table[6]
    buckets = 1
    while buckets < min(table[3], _BUCKETS_PER_ID * len(pool)):
        buckets *= 2
    # These chain the places of the pool that share a bucket. Places count from 1, and 0 ends it.
    first, following = np.zeros(buckets, np.uint32), np.zeros(len(pool) + 1, np.uint32)
    last_bucket = u64(buckets - 1)
    for at in range(len(pool)):
        following[at + 1] = first[pool[at] & last_bucket]
        first[pool[at] & last_bucket] = at + 1
    suspects = np.empty(_LONG_ROW * len(pool) + 1, np.uint32)

    for at in range(len(rows)):
        prefetch(offsets, rows[min(at + 2 * _AHEAD, len(rows) - 1)])
        prefetch(pairs, u64(2) * offsets[rows[min(at + _AHEAD, len(rows) - 1)]])
        row, lacks = rows[at], mask[at]
        start, stop = offsets[row], offsets[row + u64(1)]
        if stop - start > u64(_LONG_ROW * len(pool)):
            _ask_about_each_id(table, row, pool, lacks)
        else:
            lacks[:], count = True, u64(0)
            for entry in range(start, stop):  # this has no branch for the CPU to mispredict
                suspects[count] = member = _member(pairs, entry)
                count += u64(first[member & last_bucket] != 0)
            for suspect in suspects[:count]:
                place = u64(first[suspect & last_bucket])
                while place:
                    lacks[place - u64(1)] &= pool[place - u64(1)] != suspect
                    place = u64(following[place])
        if len(id_ranges):
            lowest, size = u64(id_ranges[u64(2) * row]), u64(id_ranges[u64(2) * row + u64(1)])
            for column in range(len(pool)):
                lacks[column] &= pool[column] - lowest < size  # a lower id wraps around
