"""Maps the ids of a source, such as user names, to the indices 0 to n - 1 and back."""

import json
import re
import uuid
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import repeat
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from .. import options
from ..errors import DataError
from ..ops import MAX_IDS

# Memory grows with the largest index. We accept any index below the first number, and a larger
# one only if it is below the second number times the rows of its array.
_ALWAYS_ACCEPTED_INDEX = 1 << 26
_INDICES_PER_ROW = 16
_INDEX = re.compile(r"0|[1-9][0-9]{0,9}")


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

    def indices_of(self, ids: Iterable[Any]) -> NDArray[np.int64]:
        """The index of each of `ids`, or -1 if it is unknown. The number 7 matches the text "7"."""
        texts = map(str, ids)
        if self.labels is not None:
            return np.fromiter(map(self._index_of.get, texts, repeat(-1)), np.int64)
        numbers = [int(text) if _INDEX.fullmatch(text) else -1 for text in texts]
        return np.array([n if n < self.count else -1 for n in numbers], np.int64)

    def standing_for(self, other: "Ids") -> "Ids":
        """`other`, or these ids if `other` has only indices, which must then be these ids'."""
        if other.labels is not None or self.labels is None:
            return other
        if len(other) != len(self):
            raise DataError(
                f"An array or a matrix holds indices, and these {len(other):,} cannot stand for "
                f"the model's {len(self):,} ids. Pass a table of ids, or a matrix of the model's "
                "shape."
            )
        return self

    def places_of(self, other: "Ids") -> NDArray[np.int64]:
        """[len(other)]: the index here of each id of `other`, or -1 if it is unknown."""
        other = self.standing_for(other)
        if other.labels is None or other is self:
            return np.where((places := np.arange(len(other))) < len(self), places, -1)
        return self.indices_of(other.labels.tolist())

    def followed_by(self, other: "Ids") -> tuple["Ids", NDArray[np.int32]]:
        """These ids and then those that only `other` has, and the new index of each of `other`."""
        places = self.places_of(other)
        is_new = places < 0
        places[is_new] = np.arange(len(self), count := len(self) + np.count_nonzero(is_new))
        if count == len(self):
            return self, places.astype(np.int32)
        labels = None
        if other.labels is not None:
            old, new = self.to_numpy(), other.labels[is_new]
            labels = np.concatenate(
                [old, new], dtype=old.dtype if old.dtype == new.dtype else object
            )
            if old.dtype != new.dtype:  # one column of results must be able to hold them all
                fits = all(type(id_) is int and abs(id_) < 2**63 for id_ in labels)
                labels = labels.astype(np.int64) if fits else np.array([*map(str, labels)], object)
        return Ids(int(count), labels), places.astype(np.int32)

    def common_start(self, other: "Ids") -> int:
        """How many indices, from 0 on, have the same id here and in `other`."""
        count = min(len(self), len(other))
        if self.labels is other.labels:
            return count
        own, theirs = self.to_numpy()[:count], other.to_numpy()[:count]
        if np.array_equal(own, theirs):
            return count
        pairs = enumerate(zip(own.tolist(), theirs.tolist(), strict=True))
        return next((at for at, (a, b) in pairs if str(a) != str(b)), count)

    @cached_property
    def _index_of(self) -> dict[str, int]:
        return {str(id_): index for index, id_ in enumerate(self.to_numpy().tolist())}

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


def listed(name: str, given: Any) -> list[Any]:
    """The argument `name` as a list. It may be one id, or any collection or column of them."""
    ids = given
    if type(given) is not list:
        plain = given.to_pylist() if hasattr(given, "to_pylist") else options.native(given)
        plain = plain.tolist() if hasattr(plain, "tolist") else plain
        is_one = isinstance(plain, str | bytes | Mapping) or hasattr(plain, "columns")
        ids = list(plain) if isinstance(plain, Iterable) and not is_one else [plain]
    if not set(map(type, ids)) <= {str, int}:
        ids = [id_.item() if getattr(id_, "shape", None) == () else id_ for id_ in ids]
        for id_ in ids:
            if isinstance(id_, bool) or not isinstance(id_, str | int | float | uuid.UUID):
                raise DataError(
                    f"{name} takes ids, which are text or numbers, and not a {type(id_).__name__}."
                )
        # pandas turns a column of integers into floats if it ever had a missing value.
        ids = [int(id_) if type(id_) is float and id_.is_integer() else id_ for id_ in ids]
    return ids  # type: ignore[no-any-return]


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
