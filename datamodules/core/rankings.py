"""Turns ranked lists, such as items for users or tails for links, into the columns of a table."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from torch import Tensor

from ..errors import DataError
from .predictions import as_array, checked_batches


def ranked_rows(batches: Any, batch_type: Any, sizes: tuple[int, ...]) -> list[NDArray[Any]]:
    """Flatten batches of top-k lists into columns that have one entry for each ranked answer.

    Args:
        batches: Each starts with the indices [B] of its queries (the user, or the head and the
            relation), followed by the answers [B, k] and their scores [B, k]. Answers of -1 are
            skipped.
        batch_type: The class that `predict_step` should return, which error messages name.
        sizes: How many valid indices there are for each field of the query, and for the answers.

    Returns:
        A column for each field of the query, and then the answer, its rank from 1, and its score.
    """
    count = len(sizes) + 1
    rows: list[list[Any]] = [[*[np.zeros(0, np.int64)] * count, np.zeros(0, np.float32)]]
    for batch in checked_batches(batches):
        fields = batch[:count] if isinstance(batch, tuple | list) else ()
        if len(fields) < count or not all(isinstance(field, Tensor) for field in fields):
            raise DataError(
                f"predict_step must return a {batch_type.__name__}, not {type(batch).__name__}."
            )
        *query, answer, score = map(as_array, fields)
        fits = answer.ndim == 2 and score.shape == answer.shape
        fits &= all(index.shape == answer.shape[:1] and (index >= 0).all() for index in query)
        bounded = zip([*query, answer], sizes, strict=True)
        if not fits or not all(i.dtype.kind in "iu" and (i < size).all() for i, size in bounded):
            found = ", ".join(f"{field.dtype} {list(field.shape)}" for field in fields)
            raise DataError(
                f"A {batch_type.__name__} needs indices of this data, [B] and then [B, k], and "
                f"scores [B, k]. This one has {found}."
            )
        row, position = np.nonzero(answer >= 0)
        ranked = answer[row, position], position + 1, score[row, position].astype(np.float32)
        rows.append([*(index[row] for index in query), *ranked])
    return [np.concatenate(column) for column in zip(*rows, strict=True)]


def id_column(ids: NDArray[Any]) -> pa.Array:
    """Convert ids to an Arrow column, which can only have one type.

    If numbers and text are mixed, like the relation 3 and its inverse "3^-1", all become text.
    """
    is_mixed = ids.dtype == object and len(set(map(type, ids))) > 1
    return pa.array([str(one) for one in ids] if is_mixed else ids)
