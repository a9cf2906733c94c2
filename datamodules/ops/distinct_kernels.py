"""A serial CPU kernel that makes a whole group of distinct draws at once.

Draw k has a code, which is its rank among the ids that the k earlier draws left over. Decoding one
draw alone takes all the earlier codes. Decoding the group is a merge sort: if the ranks of two
neighbouring runs of draws are each sorted, a rank of the later run moves up by one for each rank of
the earlier run that the merge passes. numba_kernels.py explains the conventions.
"""

import numpy as np
from numba import uint64 as u64

from .draw_kernels import (
    BLOCK,
    PENDING,
    SCRATCH_ROWS,
    Table,
    list_all,
    scaled,
    search_bits,
    to_absent_ids,
)
from .jit import Array, kernel, only_if, step

# An entry has a draw's rank in its high half, and the draw's number in its low half. So entries
# sort by rank, and the earlier draw wins a tie.
_ONE_RANK = 1 << 32
_ALL_BITS = 2**64 - 1
# Each step of a merge waits for the one before it, so this many groups take turns.
_GROUPS = 8


@step
def _merge_runs(entries: Array, run: int, passed: Array, merged: Array) -> None:
    """Merge each two neighbouring runs in the columns of `entries` [count + 1, _GROUPS], flattened.

    The last row is spare. `passed` counts for each column what the earlier run has given so far.
    """
    count, start = u64(len(entries) // _GROUPS - 1), u64(0)
    while start < count:
        middle, stop = min(start + run, count), min(start + run + run, count)
        passed[:] = 0
        for place in range(start, stop):
            for column in range(u64(_GROUPS)):
                taken = passed[column]
                earlier, later = start + taken, middle + (place - start) - taken
                left = entries[earlier * u64(_GROUPS) + column]
                right = entries[later * u64(_GROUPS) + column] + taken * u64(_ONE_RANK)
                left |= only_if(earlier == middle, u64(_ALL_BITS))
                right |= only_if(later == stop, u64(_ALL_BITS))
                merged[place * u64(_GROUPS) + column] = min(left, right)
                passed[column] = taken + u64(left < right)
        start = stop


@step
def _decode(key: int, available: Array, groups: Array, work: Array, ranks: Array) -> None:
    """Fill the flat `ranks` of up to _GROUPS groups. `work` is [3, (count + 1) * _GROUPS]."""
    entries, merged, passed = work[0], work[1], work[2][:_GROUPS]
    count, run = u64(len(ranks) // len(groups)), u64(1)
    for column in range(u64(len(groups))):
        counter, ids = groups[column] * count, available[column]
        for k in range(count):
            code = scaled(search_bits(key, counter + k), ids - min(k, ids))
            entries[k * u64(_GROUPS) + column] = code * u64(_ONE_RANK) + k
    while run < count:
        _merge_runs(entries, run, passed, merged)
        entries, merged, run = merged, entries, run + run
    for column in range(u64(len(groups))):
        for k in range(count):
            entry = entries[k * u64(_GROUPS) + column]
            ranks[column * count + entry % u64(_ONE_RANK)] = entry // u64(_ONE_RANK)


@kernel
def draw_distinct(
    table: Table, key: int, count: int, rows: Array, available: Array, groups: Array, drawn: Array
) -> None:
    """Fill `drawn` [len(rows), count], flattened, as `Backend.draw_distinct` describes."""
    work = np.zeros((3, (count + 1) * _GROUPS), np.uint64)
    for at in range(0, len(rows), _GROUPS):
        own, stop = slice(at, at + _GROUPS), (at + _GROUPS) * count
        _decode(u64(key), available[own], groups[own], work, drawn[at * count : stop])

    scratch = np.empty((SCRATCH_ROWS + 1, BLOCK), np.uint64)
    repeated, at, left = scratch[-1], -1, 0
    for start in range(0, len(drawn), BLOCK):
        ranks = drawn[start : start + BLOCK]
        for i in range(len(ranks)):
            if not left:
                at, left = at + 1, count
            repeated[i], left = rows[at], left - 1
        pending = scratch[PENDING][: list_all(len(ranks), scratch)]
        to_absent_ids(table, repeated, ranks, pending, scratch)
    for at in range(len(rows)):
        for k in range(np.int64(available[at]), count):
            drawn[at * count + k] = u64(_ALL_BITS)
