"""The columns of an item set, be they counts, tensors, listed items or streams."""

import inspect
import mmap
import numbers
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set, Sized
from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from ..errors import DataError
from ..ops import cut as cut_tensors
from ..ops import take_rows, to_device
from .conversion import as_sized, as_tensor, is_numeric, suits_torch
from .listed import Listed

_ITERATION_BLOCK = 4096
_LARGEST_SIZE = 2**63 - 1
# This attribute marks a tensor that views a read-only memory map. A write to it would crash.
_READ_ONLY = "_freshbatch_read_only"


@dataclass(frozen=True)
class Count:
    """A column of the numbers 0 to size - 1, which are computed on demand and take no memory."""

    size: int
    dtype: torch.dtype
    device: torch.device

    def __len__(self) -> int:
        return self.size

    def to(self, device: torch.device) -> Self:
        return replace(self, device=device)


@dataclass
class _History:
    """What earlier passes over a stream saw, from which we can tell that it is exhausted."""

    iterator: Iterator[Any] | None = None
    had_items: bool = False


@dataclass(frozen=True)
class Stream:
    """A column that reads an iterable with no length. Copies made by `to` share its `history`."""

    iterable: Iterable[Any]
    device: torch.device | None = None
    history: _History = field(default_factory=_History)

    def to(self, device: torch.device) -> Self:
        return replace(self, device=device)

    def __iter__(self) -> Iterator[Any]:
        # Lightning creates iterators that it never consumes. This method is a generator so that
        # those do not count as a pass.
        iterator = iter(self.iterable)
        is_closed = inspect.isgenerator(iterator) and (
            inspect.getgeneratorstate(iterator) == inspect.GEN_CLOSED
        )
        if is_closed or iterator is self.history.iterator:
            raise _exhausted_error()
        self.history.iterator = iterator
        is_empty = True
        for item in iterator:
            is_empty, self.history.had_items = False, True
            yield item
        if is_empty and self.history.had_items:  # a new iterator over an exhausted source
            raise _exhausted_error()


Column = Count | Tensor | Listed | Stream
# Some rows of each column. Listed ones are padded or made a list only once they are one batch.
Columns = tuple[Tensor | Listed, ...]


def as_column(items: Any) -> Column:
    """Convert what the user gave for one column into a `Column`."""
    if isinstance(items, Listed):
        return items
    if isinstance(items, numbers.Number) or getattr(items, "ndim", None) == 0:
        return _as_count(items)
    if isinstance(items, str | bytes | Mapping | Set) or not (
        isinstance(items, Iterable | Sized) or hasattr(items, "__array__")
    ):
        raise DataError(
            "A column must be a size, a tensor, an array, a sequence or an iterable, not a "
            f"{type(items).__name__}. Give several columns as a tuple, and types as an ItemSetDict."
        )
    if _is_read_only_mapping(items):
        with warnings.catch_warnings(action="ignore"):  # safe, as `take` never returns a view
            column = torch.from_numpy(items)
        setattr(column, _READ_ONLY, True)
        return column
    if hasattr(items, "__array__"):
        return as_sized(items)
    iterable: Any = items  # an object with a length may be iterable through __getitem__ alone
    return as_sized(list(iterable)) if isinstance(items, Sized) else Stream(iterable)


def moved(column: Column, device: torch.device) -> Column:
    return to_device(column, device) if isinstance(column, Tensor) else column.to(device)


def take(column: Count | Tensor | Listed, rows: range | Tensor) -> Any:
    """Return the column at `rows`, without checking them. An ascending range gives a view."""
    if isinstance(column, Listed):  # this waits for the device
        return column[rows.cpu().numpy() if isinstance(rows, Tensor) else np.array(rows, np.int64)]
    if isinstance(rows, range):
        if len(rows) <= 1:  # such a range may have a start or step that is too large for torch
            rows = range(rows[0], rows[0] + 1) if rows else range(0)
        if isinstance(column, Tensor) and rows.step > 0:
            view = column[rows.start : rows.stop : rows.step]
            return view.clone() if hasattr(column, _READ_ONLY) else view
        rows = torch.arange(len(rows), device=column.device) * rows.step + rows.start
    if isinstance(column, Count):
        return rows.to(column.device, column.dtype, copy=True)
    return take_rows(column, rows.to(column.device))


def cut(columns: Columns, sizes: list[int]) -> Iterator[Columns]:
    """Cut the columns into batches of `sizes`."""
    tensors = [column for column in columns if isinstance(column, Tensor)]
    if len(tensors) == len(columns):
        return cut_tensors(tensors, sizes)
    parts = [slice(*bounds) for bounds in pairwise(accumulate(sizes, initial=0))]
    return (tuple(column[part] for column in columns) for part in parts)


def as_batch(columns: Columns) -> tuple[Any, ...]:
    return tuple([own if isinstance(own, Tensor) else own.batch() for own in columns])


def of_stream(stream: Stream, values: Sequence[Any]) -> Tensor | Listed:
    """Convert a batch of a stream. Uneven numbers are refused, as other batches may be even."""
    return as_tensor(values, stream.device) if is_numeric(values[0]) else as_sized(list(values))


def iterate(column: Column) -> Iterator[Any]:
    """Yield the column's items. Those of a stream are not converted to tensors."""
    if isinstance(column, Stream | Listed):
        yield from column
        return
    rows = range(len(column))
    for start in rows[::_ITERATION_BLOCK]:
        yield from take(column, rows[start : start + _ITERATION_BLOCK]).unbind()


def describe(column: Column) -> str:
    if isinstance(column, Stream):
        return f"stream of {type(column.iterable).__name__}"
    if isinstance(column, Listed):
        return str(column)
    place = "" if column.device.type == "cpu" else f" on {column.device}"
    shape = f"range({len(column)})" if isinstance(column, Count) else list(column.shape)
    return f"{str(column.dtype).removeprefix('torch.')} {shape}{place}"


def as_rows(index: Any, size: int) -> int | range | Tensor:
    """Check an index into `size` items, and resolve its negative entries from the end."""
    if isinstance(index, slice):
        return range(size)[index]
    if isinstance(index, list | range | np.ndarray):
        index = _index_tensor(np.asarray(index), size)
    if isinstance(index, Tensor) and not index.is_floating_point() and not index.is_complex():
        if index.ndim:
            return _checked_rows(index, size)
        index = index.item()
    if isinstance(index, bool) or not isinstance(index, numbers.Integral):
        found = index.dtype if isinstance(index, Tensor) else type(index).__name__
        raise TypeError(f"An index must be an int, a slice or integers in a tensor, not {found}.")
    if not -size <= int(index) < size:
        raise _out_of_range(int(index), size)
    return int(index) % size


def _index_tensor(array: np.ndarray[Any, Any], size: int) -> Tensor:
    if array.size and array.dtype.kind not in "biu":
        if all(isinstance(entry, int) for entry in array.flat):  # too large for int64
            raise _out_of_range(max(array.flat, key=abs), size)
        raise TypeError(f"An index array must hold integers, not {array.dtype}.")
    return as_tensor(array if array.dtype.kind in "biu" else array.astype(np.int64))


def _checked_rows(index: Tensor, size: int) -> Tensor:
    """Check an index tensor. This waits for the device, but a bad index would crash a GPU run."""
    if index.dtype == torch.bool:
        if index.shape != (size,):
            raise IndexError(f"A mask for {size:,} items cannot be of shape {list(index.shape)}.")
        return index.nonzero().view(-1)
    rows = index.long()
    lowest = -size if index.dtype.is_signed else 0  # huge uint64 values turn negative in int64
    if len(outside := rows[(rows < lowest) | (rows >= size)]):
        raise _out_of_range(int(outside[0]), size)
    return torch.where(rows < 0, rows + size, rows)


def _as_count(size: Any) -> Count:
    number = size.item() if hasattr(size, "item") else size
    if isinstance(number, bool) or not isinstance(number, int) or not 0 <= number <= _LARGEST_SIZE:
        raise DataError(
            f"The size of an item set must be a whole number from 0, not {size!r}. "
            "For a set of that one value, put it in a list."
        )
    if isinstance(size, Tensor):
        return Count(number, size.dtype, size.device)
    return Count(number, torch.int64, torch.device("cpu"))


def _is_read_only_mapping(items: Any) -> bool:
    """Detect an array from `np.load(mmap_mode="r")` or the like, which may be too large to copy."""
    if type(items) not in (np.ndarray, np.memmap) or items.flags.writeable:
        return False
    owner = items
    while isinstance(owner, np.ndarray):
        owner = owner.base
    is_numeric = items.dtype.kind in "biuf" and items.itemsize <= 8
    return isinstance(owner, mmap.mmap) and is_numeric and suits_torch(items)


def _out_of_range(index: int, size: int) -> IndexError:
    return IndexError(f"Index {index} is out of range for {size:,} items.")


def _exhausted_error() -> DataError:
    return DataError(
        "This item set's stream is spent: a generator or iterator can be read only once. For "
        "several passes, give an object whose __iter__ starts a new generator each time."
    )
