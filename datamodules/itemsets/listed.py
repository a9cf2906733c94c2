"""The columns that are no single tensor: objects, and numbers of uneven shapes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .. import limits
from ..core.tables import raw_bytes
from ..ops import to_device
from ..ops.offsets import Counts, starts_of
from ..ops.pad import Padding
from ..ops.runs import upload

Rows = Counts | slice


class Padded(NamedTuple):
    """Items of uneven shapes, each padded with 0 to the largest among them.

    Attributes:
        values: [B, *largest sizes].
        mask: bool, shaped as `values`, true at real entries.

    Example:
        >>> from freshbatch import ItemSet
        >>> values, mask = ItemSet([[7], [8, 9]])[:]
        >>> values.tolist(), mask.tolist()
        ([[7, 0], [8, 9]], [[True, False], [True, True]])
    """

    values: Tensor
    mask: Tensor


@dataclass(frozen=True, eq=False)
class Objects:
    """Strings, graphs or any other objects. They stay on the host, and are never copied."""

    items: NDArray[np.object_]

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, rows: Rows) -> Self:
        return replace(self, items=self.items[rows])

    def __iter__(self) -> Iterator[Any]:
        return iter(self.items)

    def __str__(self) -> str:
        return f"{type(self.items[0]).__name__ if len(self) else 'object'} [{len(self)}]"

    def to(self, device: torch.device) -> Self:
        return self

    def batch(self) -> list[Any]:
        return list(self.items)

    def identity(self) -> Iterator[Any]:
        """Text is known by its content, and any other object by its type alone."""
        named = (own if isinstance(own, str | bytes) else type(own).__name__ for own in self.items)
        yield repr(list(named)).encode()


@dataclass(frozen=True, eq=False)
class Uneven:
    """Arrays of one rank and dtype, flattened end to end in `values`.

    Attributes:
        starts, shapes: [n] and [n, rank]. They are on the host, which then knows a batch's shape.
        is_real: Like `values`, if items are uneven within themselves and so were padded already.
    """

    values: Tensor
    starts: Counts
    shapes: Counts
    is_real: Tensor | None = None

    @classmethod
    def of(cls, values: Tensor, shapes: Sequence[Any], is_real: Tensor | None = None) -> Self:
        sizes = np.array(shapes, np.int64)
        return cls(values, starts_of(sizes.prod(1)), sizes, is_real)

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, rows: Rows) -> Self:
        return replace(self, starts=self.starts[rows], shapes=self.shapes[rows])

    def __iter__(self) -> Iterator[Tensor]:
        for start, shape in zip(self.starts.tolist(), self.shapes, strict=True):
            yield self.values[start : start + int(shape.prod())].view(shape.tolist())

    def __str__(self) -> str:
        largest = ", ".join(f"up to {size}" for size in self.shapes.max(0, initial=0))
        return f"{str(self.values.dtype).removeprefix('torch.')} [{len(self)}, {largest}]"

    def to(self, device: torch.device) -> Self:
        is_real = None if self.is_real is None else to_device(self.is_real, device)
        return replace(self, values=to_device(self.values, device), is_real=is_real)

    def batch(self) -> Padded:
        widths, device = self.shapes.max(0, initial=0), self.values.device
        size = len(self) * int(widths.prod(dtype=float)) * (self.values.itemsize + 9)
        limits.active().check_table(size, f"{self}, padded,", "Take fewer items, or cut long ones")
        shapes = upload(self.shapes.reshape(-1), device).view(self.shapes.shape)
        padding = Padding.of_blocks(upload(self.starts, device), shapes, widths.tolist())
        mask = padding.mask if self.is_real is None else padding.gather(self.is_real)
        return Padded(padding.gather(self.values), mask)

    def identity(self) -> Iterator[Any]:
        yield from map(np.ascontiguousarray, (self.starts, self.shapes))
        yield from (raw_bytes(own) for own in (self.values, self.is_real) if own is not None)


Listed = Objects | Uneven
