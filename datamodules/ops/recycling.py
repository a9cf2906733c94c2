"""Reuses the memory of large CPU results once nothing refers to them any more.

The allocator gives such blocks back to the system, which then has to map and clear each page again.
For a batch of neighbourhoods, that takes longer than sampling it.
"""

import math
import weakref
from collections import defaultdict
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

_SMALLEST_BYTES = 1 << 17
_MOST_SPARES = 4  # of each size

_spare: defaultdict[int, list[NDArray[np.uint8]]] = defaultdict(list)


def empty(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """Like `np.empty`. A batch that the user keeps is never overwritten."""
    count = math.prod(shape)
    if (size := count * np.dtype(dtype).itemsize) < _SMALLEST_BYTES:
        return np.empty(shape, dtype)
    # Sizes vary from batch to batch, so they are rounded up. Pages that stay unused cost nothing.
    spare = _spare[rounded := 1 << (size - 1).bit_length()]
    try:
        block = spare.pop()
    except IndexError:
        block = np.empty(rounded, np.uint8)
    # Every view and tensor of the result refers to this array, and not to `block`.
    array = np.frombuffer(block.data, dtype, count)
    weakref.finalize(array, _keep, spare, block)
    return array.reshape(shape)


def release() -> None:
    """Free the spare blocks, and those in use as soon as they no longer are."""
    for size in list(_spare):
        _spare.pop(size, []).clear()


def _keep(spare: list[NDArray[np.uint8]], block: NDArray[np.uint8]) -> None:
    if len(spare) < _MOST_SPARES:
        spare.append(block)
