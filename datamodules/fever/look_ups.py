"""Turns the indices of claims and evidence back into their ids and texts."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from ..errors import DataError
from .tables import NO_EVIDENCE


def read_only(ids: list[Any]) -> NDArray[Any]:
    fits_int64 = all(type(value) is int and abs(value) < 2**63 for value in ids)
    array = np.fromiter(ids, np.int64 if fits_int64 else object, len(ids))
    array.flags.writeable = False
    return array


def checked_indices(index: Any, lowest: int, limit: int) -> NDArray[np.int64]:
    try:
        array = np.asarray(index.detach().cpu() if isinstance(index, Tensor) else index)
    except ValueError as error:
        raise DataError(f"Indices must be in rows of one length, not {index}.") from error
    if array.size and (
        array.dtype.kind not in "iu" or array.min() < lowest or array.max() >= limit
    ):
        raise DataError(f"Indices must be whole numbers from 0 to {limit - 1:,}, not {index}.")
    return array.astype(np.int64)


def look_up(texts: Any, index: Any) -> Any:
    rows = checked_indices(index, NO_EVIDENCE, len(texts))
    found = np.array(texts.take(rows.clip(min=0).ravel()).to_pylist(), object).reshape(rows.shape)
    return np.where(rows < 0, "", found).tolist()
