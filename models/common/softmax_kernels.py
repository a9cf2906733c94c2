"""The Numba kernel of softmax_loss.py. Each of its loops is written so that it vectorises."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numpy import float32 as f32

from freshbatch.ops.jit import Array, inlined, kernel

_regrouping: Callable[[Callable[..., Any]], Callable[..., Any]] = numba.njit(fastmath={"reassoc"})
_LOWEST = np.finfo(f32).min
# A smaller share is 0. Its products would be subnormal numbers, on which a CPU is very slow.
_LEAST_EXPONENT = f32(-40)
# ln 2 in two parts, of which the first has so few bits that its multiples are exact.
_LN2_HIGH, _LN2_LOW = f32(0.693359375), f32(np.log(2) - 0.693359375)
_TAYLOR = tuple(f32(1 / np.prod(np.arange(1.0, n + 1))) for n in range(7, -1, -1))


@inlined
def _exp(x: Any) -> Any:
    """exp(x) for x up to 0, as 2**n times a polynomial. Numba would call libm for each number."""
    n = np.rint(x * f32(1 / np.log(2)))
    rest, series = x - n * _LN2_HIGH - n * _LN2_LOW, f32(0)
    for coefficient in _TAYLOR:
        series = series * rest + coefficient
    power = np.int32((np.int32(n) + 127) << 23).view(f32)
    return f32(0) if x < _LEAST_EXPONENT else series * power


@inlined
def _ordered(bits: Any) -> Any:
    """Map a float's bits to an integer in the same order, or back. Integers' max vectorises."""
    return np.int32(bits ^ ((bits >> 31) & 0x7FFFFFFF))


@_regrouping
def _sum(values: Array) -> Any:
    total = f32(0)
    for at in range(len(values)):
        total += values[at]
    return total


@kernel
def log_sums(log_q: Array, scores: Array, mask: Array, shares: Array, sums: Array) -> None:
    """sums[b] = log(sum(mask[b] * exp(scores[b] - log_q))), and `shares` is its gradient."""
    for row in range(len(scores)):
        own, is_counted, out = scores[row], mask[row], shares[row]
        highest = _ordered(f32(_LOWEST).view(np.int32))
        for at in range(len(out)):
            corrected = own[at] - log_q[at]
            out[at] = corrected = corrected if is_counted[at] else f32(-np.inf)
            highest = max(highest, _ordered(f32(corrected).view(np.int32)))
        top = np.int32(_ordered(highest)).view(f32)
        for at in range(len(out)):
            out[at] = _exp(out[at] - top)
        total = max(_sum(out), f32(1))  # the top cell alone gives 1, unless the row is empty
        sums[row], scale = top + np.log(total), f32(1) / total
        for at in range(len(out)):
            out[at] *= scale
