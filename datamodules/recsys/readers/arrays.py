"""Reads user-item rows from NumPy arrays and SciPy matrices, and keeps their indices."""

from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from ...core.ids import as_indices
from ...errors import DataError
from ...ops import MAX_IDS
from .records import Records, as_values


def read_array(array: NDArray[Any], name: str) -> Records:
    """Read an array whose rows are (user, item) or (user, item, value)."""
    if np.ma.is_masked(array):
        raise DataError(f"{name} has masked cells. Remove their rows with np.ma.compress_rows.")
    array = np.asarray(array).reshape(0, 2) if array.size == 0 else np.asarray(array)
    if array.ndim != 2 or array.shape[1] not in (2, 3) or array.dtype.kind not in "iuf":
        raise DataError(
            f"{name} must be numbers of shape [n, 2] or [n, 3]: user index, item index and perhaps "
            f"a value. It is {array.dtype} {list(array.shape)}. "
            "Wrap a dense users x items matrix in scipy.sparse.csr_array."
        )
    user, item = (as_indices(array[:, at], role, name) for at, role in enumerate(("user", "item")))
    value = as_values(array[:, 2], lambda row: f"{name}, row {row}") if array.shape[1] > 2 else None
    shape = int(user.max(initial=-1)) + 1, int(item.max(initial=-1)) + 1
    return Records(name, user, item, value, shape)


def read_sparse(matrix: Any, name: str, notes: list[str]) -> Records:
    """Read the entries of a users x items matrix. Repeated ones add up, as everywhere in SciPy."""
    if matrix.ndim != 2 or matrix.dtype.kind not in "biuf" or max(matrix.shape) > MAX_IDS:
        raise DataError(
            f"{name} must be real, and users x items with at most {MAX_IDS:,} of each. "
            f"It is {matrix.dtype} {list(matrix.shape)}."
        )
    entries = matrix.tocoo()
    # Add in float64, because a sum of small integer types could overflow to 0. Copy, so that the
    # user's matrix is not modified.
    merged = scipy.sparse.csr_array(
        (entries.data.astype(np.float64), (entries.row, entries.col)), matrix.shape, copy=True
    ).tocoo()
    if merged.nnz < entries.nnz:
        notes.append(f"Repeated entries of {name}, added up: {entries.nnz - merged.nnz:,}.")
    numbers = merged.data != 0 if matrix.dtype.kind == "b" else merged.data
    user, item = merged.row.astype(np.int32), merged.col.astype(np.int32)
    value = as_values(numbers, lambda at: f"{name}, entry ({user[at]}, {item[at]})")
    shape = int(matrix.shape[0]), int(matrix.shape[1])
    return Records(name, user, item, value, shape, has_row_order=False)
