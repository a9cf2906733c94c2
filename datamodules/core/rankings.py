"""Turns ranked lists, such as items for users or tails for links, into the rows of a file."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from torch import Tensor

from ..errors import DataError
from ..io.writer import ROWS_AT_ONCE, PredictionFile
from .predictions import as_array, checked_batches

# Entering it yields the function that writes one batch. The file appears when it is left.
BatchWriter = AbstractContextManager[Callable[[Any], None]]


@dataclass(frozen=True)
class RankedLists:
    """How the batches of top-k lists of one task become a table.

    A batch starts with the indices [B] of its queries (the user, or the head and the relation),
    followed by the answers [B, k] and their scores [B, k]. Answers of -1 are skipped.

    Attributes:
        batch_type: The class that `predict_step` should return, which error messages name.
        sizes: How many valid indices there are for each field of the query, and for the answers.
        ids: All the ids that the table may hold.
        table: Takes a column for each field of the query, and then the answers, their ranks from 1
            and their scores.
    """

    batch_type: type
    sizes: tuple[int, ...]
    ids: Sequence[pa.Array]
    table: Callable[..., pa.Table]

    def write(self, batches: Any, file: PredictionFile) -> None:
        with self.writer(file) as write:
            for batch in checked_batches(batches):
                write(batch)

    @contextmanager
    def writer(self, file: PredictionFile) -> Iterator[Callable[[Any], None]]:
        """Write batches as they come, so that memory does not grow with their number."""
        nothing: list[Any] = [
            *[np.zeros(0, np.int64)] * (len(self.sizes) + 1),
            np.zeros(0, np.float32),
        ]
        held, count = [nothing], 0
        with file.table_writer(self.table(*nothing).schema, self.ids) as write_table:

            def flush() -> None:
                nonlocal held, count
                write_table(self.table(*map(np.concatenate, zip(*held, strict=True))))
                held, count = [nothing], 0

            def write(batch: Any) -> None:
                nonlocal count
                held.append(self._columns(batch))
                if (count := count + len(held[-1][0])) >= ROWS_AT_ONCE:
                    flush()

            yield write
            flush()

    def _columns(self, batch: Any) -> list[NDArray[Any]]:
        """Flatten a batch into columns that have one entry for each ranked answer."""
        name, count = self.batch_type.__name__, len(self.sizes) + 1
        fields = batch[:count] if isinstance(batch, tuple | list) else ()
        if len(fields) < count or not all(isinstance(field, Tensor) for field in fields):
            raise DataError(f"predict_step must return a {name}, not {type(batch).__name__}.")
        *query, answer, score = map(as_array, fields)
        fits = answer.ndim == 2 and score.shape == answer.shape
        fits &= all(index.shape == answer.shape[:1] and (index >= 0).all() for index in query)
        bounded = zip([*query, answer], self.sizes, strict=True)
        if not fits or not all(i.dtype.kind in "iu" and (i < size).all() for i, size in bounded):
            found = ", ".join(f"{field.dtype} {list(field.shape)}" for field in fields)
            raise DataError(
                f"A {name} needs indices of this data, [B] and then [B, k], and scores [B, k]. "
                f"This one has {found}."
            )
        row, *ranked = ranked_entries(answer, score)
        return [*(index[row] for index in query), *ranked]


def ranked_entries(answer: NDArray[Any], score: NDArray[Any]) -> list[NDArray[Any]]:
    """The row, the id, the rank from 1 and the score of each `answer` [B, k] that is not -1."""
    row, position = np.nonzero(answer >= 0)
    return [row, answer[row, position], position + 1, score[row, position].astype(np.float32)]


def id_column(ids: NDArray[Any] | list[Any]) -> pa.Array:
    """Convert ids to an Arrow column, which can only have one type.

    If numbers and text are mixed, like the relation 3 and its inverse "3^-1", all become text.
    """
    if isinstance(ids, np.ndarray) and ids.dtype != object:
        return pa.array(ids)
    kinds = set(map(type, ids))
    if kinds == {int} and min(ids) >= -(2**63) and max(ids) < 2**63:
        return pa.array(ids, pa.int64())
    return pa.array(ids if kinds <= {str} else [str(one) for one in ids], pa.string())
