"""Ranked lists, such as items for users or tails for links, as the flat columns of a file."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from torch import Tensor

from ..errors import DataError
from .predictions import as_array, checked_batches


def ranked_rows(batches: Any, kind: Any, sizes: tuple[int, ...]) -> list[NDArray[Any]]:
    """Flat: the indices that ask, the answer, its rank and its score. `sizes` bound the indices."""
    count = len(sizes) + 1
    rows: list[list[Any]] = [[*[np.zeros(0, np.int64)] * count, np.zeros(0, np.float32)]]
    for batch in checked_batches(batches):
        fields = batch[:count] if isinstance(batch, tuple | list) else ()
        if len(fields) < count or not all(isinstance(field, Tensor) for field in fields):
            raise DataError(
                f"predict_step must return a {kind.__name__}, not {type(batch).__name__}."
            )
        *asked, answer, score = map(as_array, fields)
        fits = answer.ndim == 2 and score.shape == answer.shape
        fits &= all(index.shape == answer.shape[:1] and (index >= 0).all() for index in asked)
        bounded = zip([*asked, answer], sizes, strict=True)
        if not fits or not all(i.dtype.kind in "iu" and (i < size).all() for i, size in bounded):
            found = ", ".join(f"{field.dtype} {list(field.shape)}" for field in fields)
            raise DataError(
                f"A {kind.__name__} needs indices of this data, [B] and then [B, k], and scores "
                f"[B, k]. This one has {found}."
            )
        row, at = np.nonzero(answer >= 0)
        own = answer[row, at], at + 1, score[row, at].astype(np.float32)
        rows.append([*(index[row] for index in asked), *own])
    return [np.concatenate(column) for column in zip(*rows, strict=True)]


def id_column(ids: NDArray[Any]) -> pa.Array:
    """A column has one type, so numbers among text, like 3 beside "3^-1", become text."""
    is_mixed = ids.dtype == object and len(set(map(type, ids))) > 1
    return pa.array([str(one) for one in ids] if is_mixed else ids)
