"""Converts between the lengths of a ragged table's rows and their offsets, on the host."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Counts = NDArray[np.int64]


def offsets_of(lengths: Any) -> NDArray[np.int64]:
    """Return where each of n rows of these lengths starts, and then their total: int64 [n + 1].

    Example:
        >>> offsets_of([2, 0, 1]).tolist()
        [0, 2, 2, 3]
    """
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, dtype=np.int64, out=offsets[1:])
    return offsets


def rows_of_entries(offsets: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return the row that each entry of the flat array belongs to.

    Example:
        >>> rows_of_entries(np.array([0, 2, 2, 3])).tolist()
        [0, 0, 2]
    """
    return np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))


def starts_of(lengths: Counts) -> Counts:
    """Return where each of n rows of these lengths starts: int64 [n]."""
    starts: Counts = lengths.cumsum() - lengths
    return starts


def places_in_rows(lengths: Counts) -> Counts:
    """Return the position that each entry of the flat array has within its own row.

    Example:
        >>> places_in_rows(np.array([2, 0, 1])).tolist()
        [0, 1, 0]
    """
    return np.arange(lengths.sum()) - starts_of(lengths).repeat(lengths)
