"""Numba kernels for what torch does slowly on a CPU: embeddings' gradients and their updates.

Beside each kernel's caller is the same formula in torch, for other devices and precisions. Sums are
serial, so no result depends on the number of threads.
"""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba import uint32 as u32
from numba import uint64 as u64

from freshbatch.ops.jit import Array, inlined, kernel, prefetch

# Sums vectorise only if they may be regrouped. The grouping is fixed once a kernel is compiled.
_regrouping: Callable[[Callable[..., Any]], Callable[..., Any]] = numba.njit(fastmath={"reassoc"})
_AHEAD = 4  # triples whose work covers the time of a cache miss
_CACHED_WEIGHTS = 1 << 20  # tables this small are in the cache already
_LINE = 16  # the float32 in a cache line


@kernel
def add_rows(table: Array, index: Array, rows: Array) -> None:
    """table[index] += rows. The indices are trusted to be in range."""
    for at in range(len(index)):
        row = u64(index[at])
        for column in range(table.shape[1]):
            table[row, column] += rows[at, column]


@_regrouping
def _dot(queries: Array, table: Array, query: int, row: int) -> Any:
    total = np.float32(0)
    for column in range(table.shape[1]):
        total += queries[query, column] * table[row, column]
    return total


@kernel
def row_dots(queries: Array, table: Array, index: Array, dots: Array) -> None:
    """dots[b, m] = queries[b] . table[index[b, m]]"""
    for at in range(len(index)):
        for slot in range(index.shape[1]):
            row = u64(index[at, slot])
            if row >= u64(len(table)):
                raise IndexError("an index is outside the model's embeddings")
            dots[at, slot] = _dot(queries, table, u64(at), row)


@kernel
def row_dot_gradients(
    queries: Array, table: Array, index: Array, slopes: Array, to_queries: Array, to_table: Array
) -> None:
    """Add the gradients of sum(slopes * dots)."""
    for at in range(len(index)):
        for slot in range(index.shape[1]):
            row, slope = u64(index[at, slot]), slopes[at, slot]
            # With one loop for both rows, the compiler would have to assume that they overlap.
            for column in range(table.shape[1]):
                to_queries[at, column] += slope * table[row, column]
            for column in range(table.shape[1]):
                to_table[row, column] += slope * queries[at, column]


@kernel
def bag_sums(
    ids: Array, weights: Array, offsets: Array, rows: Array, table: Array, sums: Array
) -> None:
    """sums[n] = the sum of weights * table[ids] over the bag rows[n]."""
    for at in range(len(rows)):
        total = sums[at]
        total[:] = 0
        for entry in range(offsets[rows[at]], offsets[rows[at] + 1]):
            vector, weight = table[ids[entry]], weights[entry]
            for column in range(len(total)):
                total[column] += weight * vector[column]


@kernel
def bag_gradients(
    ids: Array, weights: Array, offsets: Array, rows: Array, slopes: Array, to_table: Array,
    first: int, stop: int,
) -> None:  # fmt: skip
    """Add the gradient of sum(slopes * sums) to the columns from `first` to `stop`."""
    for at in range(len(rows)):
        for entry in range(offsets[rows[at]], offsets[rows[at] + 1]):
            row, weight = u64(ids[entry]), weights[entry]
            for column in range(u64(first), u64(stop)):
                to_table[row, column] += weight * slopes[at, column]


@_regrouping
def _triple(users: Array, items: Array, user: int, pos: int, neg: int) -> Any:
    margin = norm = np.float32(0)
    for column in range(users.shape[1]):
        u, p, n = users[user, column], items[pos, column], items[neg, column]
        margin += u * (n - p)
        norm += u * u + p * p + n * n
    return margin, norm


@inlined
def _request_row(table: Array, row: int) -> None:
    for column in range(0, table.shape[1], _LINE):
        prefetch(table, row * table.shape[1] + column)


@inlined
def _request_triple(
    users: Array, items: Array, user: Array, pos: Array, neg: Array, at: int
) -> None:
    """Start loading the rows of a later triple than `at`. A bad index does no harm here."""
    later = at + _AHEAD
    if later >= len(user) or users.size + items.size <= _CACHED_WEIGHTS:
        return
    _request_row(users, user[later])
    _request_row(items, pos[later])
    for slot in range(neg.shape[1]):
        _request_row(items, neg[later, slot])


@kernel
def triple_terms(
    users: Array, items: Array, user: Array, pos: Array, neg: Array, margins: Array
) -> float:
    """Fill `margins` [B, K], and return the sum of all triples' squared norms."""
    total = 0.0
    for at in range(len(user)):
        _request_triple(users, items, user, pos, neg, at)
        for slot in range(neg.shape[1]):
            u, p, n = u64(user[at]), u64(pos[at]), u64(neg[at, slot])
            if u >= u64(len(users)) or max(p, n) >= u64(len(items)):
                raise IndexError("a user or an item is outside the model's embeddings")
            margins[at, slot], norm = _triple(users, items, u, p, n)
            total += norm
    return total


@kernel
def triple_gradients(
    decay: np.float32,
    is_sparse: bool,
    users: Array,
    items: Array,
    user: Array,
    pos: Array,
    neg: Array,
    slopes: Array,
    to_users: Array,
    to_items: Array,
) -> None:
    """Add the gradients of sum(slopes * margins) + decay / 2 * squared norms.

    A sparse gradient has one row for each lookup. The users' has B rows. The items' has B rows for
    the positives, and then B * K for the negatives.
    """
    count, slots = neg.shape
    for at in range(count):
        _request_triple(users, items, user, pos, neg, at)
        if not is_sparse:
            _request_triple(to_users, to_items, user, pos, neg, at)
        for slot in range(slots):
            u, p, n = u64(user[at]), u64(pos[at]), u64(neg[at, slot])
            to_u, to_p, to_n = u, p, n
            if is_sparse:
                to_u, to_p, to_n = u64(at), u64(at), u64(count + at * slots + slot)
            slope = slopes[at, slot]
            for c in range(users.shape[1]):
                to_users[to_u, c] += slope * (items[n, c] - items[p, c]) + decay * users[u, c]
            for c in range(users.shape[1]):
                to_items[to_p, c] += decay * items[p, c] - slope * users[u, c]
            for c in range(users.shape[1]):
                to_items[to_n, c] += decay * items[n, c] + slope * users[u, c]


@kernel
def adamw(
    factors: Array, rows: Array, gradients: Array, weight: Array, mean: Array, square: Array
) -> None:
    """Take one AdamW step on the distinct `rows`. `factors` are float32, in the order below."""
    kept, beta1, rest1, beta2, rest2, correction, eps, step_size = factors
    for at in range(len(rows)):
        row = u64(rows[at])
        for column in range(weight.shape[1]):
            gradient = gradients[at, column]
            first = beta1 * mean[row, column] + rest1 * gradient
            second = beta2 * square[row, column] + rest2 * gradient * gradient
            change = step_size * first / (np.sqrt(second) * correction + eps)
            weight[row, column] = kept * weight[row, column] - change
            mean[row, column], square[row, column] = first, second


@kernel
def count_unseen(mask: Array, seen: Array, counts: Array) -> None:
    for row in range(len(mask)):
        count = u32(0)
        for column in range(mask.shape[1]):
            count = u32(count + u32(mask[row, column] > seen[row, column]))
        counts[row] = count
