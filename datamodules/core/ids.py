"""Maps the ids of a source, such as user names, to the indices 0 to n - 1 and back."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ..errors import DataError
from ..ops import MAX_IDS

# Memory grows with the largest index. We accept any index below the first number, and a larger
# one only if it is below the second number times the rows of its array.
_ALWAYS_ACCEPTED_INDEX = 1 << 26
_INDICES_PER_ROW = 16


@dataclass(frozen=True)
class Ids:
    """The source's id for each of `count` indices.

    If `labels` is None, each index is its own id, and nothing needs to be stored.
    """

    count: int
    labels: NDArray[Any] | None = None

    @classmethod
    def encode(cls, columns: Sequence[pa.ChunkedArray]) -> tuple[Self, list[NDArray[np.int32]]]:
        """Number the ids of all `columns` together, and return each column as indices too.

        The ids are sorted, so the order of the rows does not affect the numbering. Text sorts by
        length first, which puts "9" before "10".
        """
        types = {column.type for column in columns}
        if len(types) > 1:  # the integer 7 in one split must match the text "7" in another
            fits_int64 = all(pa.types.is_integer(kind) and kind != pa.uint64() for kind in types)
            columns = [column.cast(pa.int64() if fits_int64 else pa.string()) for column in columns]
        chunks = [chunk for column in columns for chunk in column.chunks]
        encoded = pa.chunked_array(chunks, columns[0].type).dictionary_encode().combine_chunks()
        labels = encoded.dictionary
        keys = {"id": labels}
        if not pa.types.is_integer(labels.type):
            keys = {"length": pc.utf8_length(labels), **keys}
        order = pc.sort_indices(pa.table(keys), [(key, "ascending") for key in keys]).to_numpy()
        index_of = np.empty(len(order), np.int32)
        index_of[order] = np.arange(len(order), dtype=np.int32)
        indices = index_of[encoded.indices.to_numpy()]
        sorted_labels = labels.take(order).to_numpy(zero_copy_only=False)
        ends = np.cumsum([len(column) for column in columns])
        return cls(len(order), sorted_labels), np.split(indices, ends[:-1])

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> Any:
        return int(index) if self.labels is None else self.labels.item(index)

    def select(self, mask: NDArray[np.bool_]) -> tuple[Self, NDArray[np.int32]]:
        """Keep the ids that `mask` marks, and also return the new index for each old one.

        Without `labels` nothing is removed, because renumbering would change the user's indices.
        """
        if self.labels is None:
            return self, np.arange(self.count, dtype=np.int32)
        kept = self.labels[mask]
        return type(self)(len(kept), kept), np.cumsum(mask, dtype=np.int32) - np.int32(1)

    def to_numpy(self) -> NDArray[Any]:
        """Return the ids as a read-only array [count]."""
        ids = np.arange(self.count) if self.labels is None else self.labels.view()
        ids.flags.writeable = False
        return ids

    def to_bytes(self) -> bytes:
        """Serialise the ids for a fingerprint.

        The ids 7 and "7" give the same bytes, so the type of the file does not matter.
        """
        labels = self.count if self.labels is None else list(map(str, self.labels.tolist()))
        return json.dumps(labels).encode()


def as_indices(column: NDArray[Any], role: str, name: str) -> NDArray[np.int32]:
    """Convert a column of an array to int32, after checking that it holds indices.

    Error messages call the array `name`, and the column by its `role`, such as "user".
    """
    is_bad = column < 0
    if column.dtype.kind == "f":
        is_bad |= ~np.isfinite(column) | (column != np.floor(column))
    if is_bad.any():
        row = int(is_bad.argmax())
        raise DataError(
            f"{name}, row {row}: the {role} index {column[row]} is not a whole number from 0. "
            "Mend or remove the row."
        )
    largest = int(column.max(initial=0))
    if largest >= min(MAX_IDS, max(_ALWAYS_ACCEPTED_INDEX, _INDICES_PER_ROW * len(column))):
        raise DataError(
            f"{name} has the {role} index {largest:,}, which looks like an id. Number the ids with "
            "np.unique(..., return_inverse=True), or save them as CSV, where ids can be anything."
        )
    return column.astype(np.int32)
