"""`least_squares._conjugate_gradients` for a CPU: row by row, so that its vectors stay cached."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba import uint64 as u64

from freshbatch.ops.jit import Array, kernel

# Sums vectorise only if they may be regrouped. The grouping is fixed once a kernel is compiled.
_regrouping: Callable[[Callable[..., Any]], Callable[..., Any]] = numba.njit(
    fastmath={"reassoc", "contract"}, error_model="numpy", _nrt=False
)


@_regrouping
def _dot(left: Array, right: Array) -> Any:
    total = np.float32(0)
    for column in range(len(left)):
        total += left[column] * right[column]
    return total


@_regrouping
def _add_pairs(
    table: Array, ids: Array, extra: Array, target: np.float32, direction: Array, sums: Array
) -> None:
    """Add `(extra * (v . direction) - target * (1 + extra)) * v` for the vector v of each id.

    Four ids at a time share their reads of `direction` and `sums`, and overlap their cache misses.
    """
    zero, one, last = np.float32(0), np.float32(1), len(ids) - 1
    for at in range(0, len(ids), 4):
        a, b = table[u64(ids[at])], table[u64(ids[min(at + 1, last)])]
        c, d = table[u64(ids[min(at + 2, last)])], table[u64(ids[min(at + 3, last)])]
        of_a = of_b = of_c = of_d = zero
        for column in range(len(direction)):
            of_a += a[column] * direction[column]
            of_b += b[column] * direction[column]
            of_c += c[column] * direction[column]
            of_d += d[column] * direction[column]
        of_a = extra[at] * of_a - target * (one + extra[at])
        of_b = extra[at + 1] * of_b - target * (one + extra[at + 1]) if at + 1 <= last else zero
        of_c = extra[at + 2] * of_c - target * (one + extra[at + 2]) if at + 2 <= last else zero
        of_d = extra[at + 3] * of_d - target * (one + extra[at + 3]) if at + 3 <= last else zero
        for column in range(len(sums)):
            sums[column] += (
                of_a * a[column] + of_b * b[column] + of_c * c[column] + of_d * d[column]
            )


@kernel
def improve(
    first: int,
    stop: int,
    steps: int,
    solved: np.float32,
    offsets: Array,
    table: Array,
    all_ids: Array,
    all_extra: Array,
    solutions: Array,
) -> None:
    """Take `steps` on the rows from `first` to `stop` of `solutions`."""
    width = table.shape[1]
    residual, direction = np.empty(width, np.float32), np.empty(width, np.float32)
    image = np.empty(width, np.float32)
    for row in range(first, stop):
        x, pairs = solutions[row], slice(offsets[row], offsets[row + 1])
        ids, extra = all_ids[pairs], all_extra[pairs]
        for column in range(width):
            image[column] = x[column]
        _add_pairs(table, ids, extra, np.float32(1), x, image)
        for column in range(width):
            residual[column] = direction[column] = -image[column]
        size = _dot(residual, residual)
        enough = solved * size
        for _ in range(steps):
            if size <= enough:
                break
            for column in range(width):
                image[column] = direction[column]
            _add_pairs(table, ids, extra, np.float32(0), direction, image)
            length = size / _dot(direction, image)
            for column in range(width):
                x[column] += length * direction[column]
                residual[column] -= length * image[column]
            size, last = _dot(residual, residual), size
            for column in range(width):
                direction[column] = residual[column] + size / last * direction[column]
