"""The source's own ids, and their numbering."""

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

# Memory grows with the largest index, so an array's indices may be only so sparse.
_ALWAYS_FINE_INDEX = 1 << 26
_INDICES_PER_ROW = 16


@dataclass(frozen=True)
class Ids:
    """The id of each index. Without `labels` the indices are the ids, and nothing is stored."""

    count: int
    labels: NDArray[Any] | None = None

    @classmethod
    def encode(cls, columns: Sequence[pa.ChunkedArray]) -> tuple[Self, list[NDArray[np.int32]]]:
        """Number the ids of all `columns` together, and give each column as indices.

        Ids are sorted, so the order of rows does not matter. Text sorts by length first, which
        puts "9" before "10".
        """
        types = {column.type for column in columns}
        if len(types) > 1:  # the integer 7 in one split is the text "7" in another
            fits = all(pa.types.is_integer(kind) and kind != pa.uint64() for kind in types)
            columns = [column.cast(pa.int64() if fits else pa.string()) for column in columns]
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
        """The ids that `mask` keeps, and each old index's new one. Plain indices all stay."""
        if self.labels is None:
            return self, np.arange(self.count, dtype=np.int32)
        kept = self.labels[mask]
        return type(self)(len(kept), kept), np.cumsum(mask, dtype=np.int32) - np.int32(1)

    def to_numpy(self) -> NDArray[Any]:
        ids = np.arange(self.count) if self.labels is None else self.labels.view()
        ids.flags.writeable = False
        return ids

    def to_bytes(self) -> bytes:
        """For fingerprints. The id 7 and the id "7" agree, so the file type does not matter."""
        labels = self.count if self.labels is None else list(map(str, self.labels.tolist()))
        return json.dumps(labels).encode()


def as_indices(column: NDArray[Any], role: str, name: str) -> NDArray[np.int32]:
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
    if largest >= min(MAX_IDS, max(_ALWAYS_FINE_INDEX, _INDICES_PER_ROW * len(column))):
        raise DataError(
            f"{name} has the {role} index {largest:,}, which looks like an id. Number the ids with "
            "np.unique(..., return_inverse=True), or save them as CSV, where ids can be anything."
        )
    return column.astype(np.int32)
