"""Item sets: columns of equal length, optionally grouped by type, as in DGL's GraphBolt."""

import copy
import numbers
from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import accumulate, islice, zip_longest
from typing import Any, Self

import torch
from torch import Tensor

from ..errors import DataError
from . import item_columns
from .conversion import as_tensor, is_numeric
from .item_columns import Columns, Count, Stream, as_batch
from .listed import Listed

_MISSING = object()
_NO_LENGTH = "An item set over a stream has no length and no index. It can only be iterated."


class ItemSet:
    """Items stored in one or more columns of equal length.

    An int index gives one item. A slice, an index tensor or array, or a bool mask gives several. A
    set with one column returns a tensor, and a set with several returns a tuple. Tensors and arrays
    are not copied.

    Args:
        items: One column, or a tuple of columns. A column is an int n, which stands for 0 to n - 1
            and is never materialised; a 0-d integer tensor, which means the same in its dtype; a
            tensor, array or sequence [n, ...]; or a stream, which is an iterable with no length
            that can only be read in order. Several items of a sequence come as `Padded` if they
            are numbers of uneven shapes, and as a list if they are strings or other objects.
        names: One name for each column.

    Example:
        >>> ItemSet(10**12)[-2:]
        tensor([999999999998, 999999999999])
        >>> edges = ItemSet(([[0, 1], [1, 2], [2, 0]], [1, 0, 1]), names=("seeds", "labels"))
        >>> edges
        ItemSet(seeds: int64 [3, 2], labels: int64 [3])
        >>> edges[1]
        (tensor([1, 2]), tensor(0))
    """

    def __init__(self, items: Any, names: str | Sequence[str] | None = None) -> None:
        given = items if isinstance(items, tuple) else (items,)
        if not given:
            raise DataError("An item set needs a column. For an empty one, use ItemSet(0).")
        self._columns = tuple(map(item_columns.as_column, given))
        self._names = _checked_names(names, len(given))
        lengths = [len(column) for column in self._columns if not isinstance(column, Stream)]
        if len(set(lengths)) > 1:
            raise DataError(
                f"The columns of an item set must have one length, not {lengths}. A tuple holds "
                "columns; give the items of a single column as a list."
            )
        self._length = lengths[0] if len(lengths) == len(given) else None

    @property
    def names(self) -> tuple[str, ...] | None:
        return self._names

    def to(self, device: str | torch.device) -> Self:
        """Return the same items on `device`. The items of a stream are moved as they are read."""
        moved = copy.copy(self)
        moved._columns = tuple(
            item_columns.moved(column, torch.device(device)) for column in self._columns
        )
        return moved

    def __len__(self) -> int:
        if self._length is None:
            raise TypeError(_NO_LENGTH)
        return self._length

    def __getitem__(self, index: Any) -> Any:
        rows = item_columns.as_rows(index, len(self))
        if isinstance(rows, int):
            return _unwrap(tuple(next(iter(own)) for own in self._take(range(rows, rows + 1))))
        return _unwrap(as_batch(self._take(rows)))

    def __iter__(self) -> Iterator[Any]:
        return (_unwrap(self._converted(row)) for row in self._rows())

    def __repr__(self) -> str:
        labels = [f"{name}: " for name in self._names] if self._names else [""] * len(self._columns)
        columns = map(item_columns.describe, self._columns)
        return f"{type(self).__name__}({', '.join(map(str.__add__, labels, columns))})"

    def _sized_columns(self) -> list[Count | Tensor | Listed]:
        return [column for column in self._columns if not isinstance(column, Stream)]

    def _take(self, rows: range | Tensor) -> Columns:
        """Return the columns at `rows`. Checking them would wait for the device, so we do not."""
        return tuple(item_columns.take(column, rows) for column in self._sized_columns())

    def _pieces(self, first: int, size: int) -> Iterator[Columns]:
        """Yield all items in order: `first` of them, and then `size` at a time."""
        if self._length is not None:
            for stop in range(first, self._length + size, size) if self._length else ():
                yield self._take(range(max(0, stop - size), min(stop, self._length)))
            return
        rows, start = self._rows(), 0
        while piece := list(islice(rows, first)):
            own, start = range(start, start + len(piece)), start + len(piece)
            yield tuple(
                item_columns.of_stream(column, values)
                if isinstance(column, Stream)
                else item_columns.take(column, own)
                for column, values in zip(self._columns, zip(*piece, strict=True), strict=True)
            )
            first = size

    def _rows(self) -> Iterator[tuple[Any, ...]]:
        columns = map(item_columns.iterate, self._columns)
        for count, row in enumerate(zip_longest(*columns, fillvalue=_MISSING)):
            if any(value is _MISSING for value in row):
                raise DataError(
                    f"The columns of an item set must have one length, but one ends after {count:,}"
                    " items and another goes on."
                )
            yield row

    def _converted(self, row: tuple[Any, ...]) -> tuple[Any, ...]:
        return tuple(
            as_tensor(own, column.device) if isinstance(column, Stream) and is_numeric(own) else own
            for own, column in zip(row, self._columns, strict=True)
        )


class ItemSetDict:
    """One item set for each type, chained in insertion order. Also named `HeteroItemSet`.

    Iteration and an int index give `{type: item}`. A slice or an index tensor gives `{type:
    columns}` for exactly the types that it selects from. Within each type, the items keep the order
    of the index.

    Args:
        itemsets: An `ItemSet` for each type, all with the same names. An int n stands for the set
            of 0 to n - 1.

    Example:
        >>> nodes = ItemSetDict({"user": ItemSet(3, "seeds"), "item": ItemSet([7, 8], "seeds")})
        >>> len(nodes), nodes[-1]
        (5, {'item': tensor(8)})
        >>> nodes[1:4]
        {'user': tensor([1, 2]), 'item': tensor([7])}
    """

    def __init__(self, itemsets: Mapping[Any, ItemSet | int]) -> None:
        if not isinstance(itemsets, Mapping) or not itemsets:
            raise DataError("An ItemSetDict needs a dict with at least one type: {type: ItemSet}.")
        names = {key: part.names for key, part in itemsets.items() if isinstance(part, ItemSet)}
        if len(set(names.values())) > 1:
            raise DataError(f"All sets of an ItemSetDict must have the same names, not {names}.")
        self._names = next(iter(names.values()), None)
        self._sets: dict[Hashable, ItemSet] = {}
        for key, part in itemsets.items():
            if not isinstance(part, ItemSet | numbers.Number):
                raise DataError(f"Type {key!r} is a {type(part).__name__}. Wrap it in an ItemSet.")
            self._sets[key] = part if isinstance(part, ItemSet) else ItemSet(part, self._names)
        lengths = [part._length for part in self._sets.values() if part._length is not None]
        self._starts = [0, *accumulate(lengths)]
        self._length = self._starts[-1] if len(lengths) == len(self._sets) else None

    @property
    def names(self) -> tuple[str, ...] | None:
        return self._names

    def to(self, device: str | torch.device) -> Self:
        """Return the same items on `device`."""
        return type(self)({key: part.to(device) for key, part in self._sets.items()})

    def __len__(self) -> int:
        if self._length is None:
            raise TypeError(_NO_LENGTH)
        return self._length

    def __getitem__(self, index: Any) -> dict[Any, Any]:
        rows = item_columns.as_rows(index, len(self))
        if isinstance(rows, int):
            spans = self._spans()
            return next({key: part[rows - at]} for key, part, at in spans if rows < at + len(part))
        return {key: _unwrap(as_batch(columns)) for key, columns in self._take(rows).items()}

    def __iter__(self) -> Iterator[dict[Any, Any]]:
        return ({key: item} for key, part in self._sets.items() for item in part)

    def __repr__(self) -> str:
        lines = "".join(f"    {key!r}: {part!r},\n" for key, part in self._sets.items())
        return f"{type(self).__name__}({{\n{lines}}})"

    def _spans(self) -> Iterator[tuple[Hashable, ItemSet, int]]:
        """Yield each type, its item set, and the index of that set's first item in the chain."""
        return zip(self._sets, self._sets.values(), self._starts, strict=False)

    def _take(self, rows: range | Tensor) -> dict[Any, Columns]:
        local = ((key, part, _within(rows, start, len(part))) for key, part, start in self._spans())
        return {key: part._take(local_rows) for key, part, local_rows in local if len(local_rows)}


HeteroItemSet = ItemSetDict
Items = ItemSet | ItemSetDict


def by_type(items: Items) -> dict[Any, ItemSet]:
    """Return the item set of each type. A plain `ItemSet` counts as the single type None."""
    return items._sets if isinstance(items, ItemSetDict) else {None: items}


def tensor_columns(items: Items) -> list[Tensor]:
    """Return the columns of all types that hold data, which counts and streams do not."""
    columns = (column for itemset in by_type(items).values() for column in itemset._columns)
    return [column for column in columns if isinstance(column, Tensor)]


def listed_columns(items: Items) -> list[Listed]:
    columns = (column for itemset in by_type(items).values() for column in itemset._columns)
    return [column for column in columns if isinstance(column, Listed)]


def _within(rows: range | Tensor, start: int, length: int) -> range | Tensor:
    """Keep the `rows` from `start` to `start + length - 1`, and subtract `start` from them."""
    if isinstance(rows, Tensor):
        return rows[(rows >= start) & (rows < start + length)] - start
    shifted = range(rows.start - start, rows.stop - start, rows.step)
    enter, leave = (0, length) if rows.step > 0 else (length - 1, -1)
    first, stop = (len(range(shifted.start, bound, rows.step)) for bound in (enter, leave))
    return shifted[first:stop]


def _unwrap(columns: tuple[Any, ...]) -> Any:
    return columns[0] if len(columns) == 1 else columns


def _checked_names(names: Any, columns: int) -> tuple[str, ...] | None:
    if names is None:
        return None
    as_sequence = (names,) if isinstance(names, str) else names
    if not isinstance(as_sequence, Sequence) or not all(
        isinstance(name, str) for name in as_sequence
    ):
        raise DataError(f"names must be a string, or a tuple or list of strings, not {names!r}.")
    if len(as_sequence) != columns:
        raise DataError(
            f"There are {len(as_sequence)} names, {list(as_sequence)}, for {columns} column(s). "
            "Give one name for each column, and several columns as a tuple."
        )
    if len(set(as_sequence)) < len(as_sequence):
        raise DataError(f"names must differ from each other, unlike {list(as_sequence)}.")
    return tuple(as_sequence)
