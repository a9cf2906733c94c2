"""A run is a series of batches that is padded in one go, so a batch costs almost no launches.

Each batch keeps its own widths. The run's cells lie in one flat tensor, batch after batch, and a
batch is a contiguous piece of it.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise, repeat
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .offsets import Counts, offsets_of, starts_of
from .pad import Padding

_Batch = TypeVar("_Batch", bound=tuple[Any, ...])

# A run may take this much per example of `chunk_size`, about as much as a chunk of triples.
_BYTES_PER_EXAMPLE = 32
# A CPU has no launches to save. Runs help it only with small batches, and if they fit its cache.
_CPU_BYTES = 1 << 20
# The bytes of int64 temporaries that it takes to compute one cell's gather index.
INDEX_BYTES = 40


class Run(NamedTuple):
    """Consecutive batches. `sizes` counts their rows on the host, so nothing waits for `device`."""

    sizes: Counts
    device: torch.device

    def parts(self, costs: Counts, chunk_size: int) -> Iterator[tuple[slice, slice, Self]]:
        """Cut this run into shorter ones that fit the memory budget, or have a single batch.

        Args:
            costs: [batches], the bytes that each batch takes while it is padded.

        Yields:
            A slice of this run's batches, the slice of their rows, and the run that they form.
        """
        budget = chunk_size * _BYTES_PER_EXAMPLE
        budget = min(budget, _CPU_BYTES) if self.device.type == "cpu" else budget
        spent, ends = costs.cumsum(), self.sizes.cumsum()
        first = 0
        while first < len(spent):
            limit = spent[first] - costs[first] + budget
            stop = max(first + 1, int(spent.searchsorted(limit, "right")))
            rows = slice(int(ends[first] - self.sizes[first]), int(ends[stop - 1]))
            yield slice(first, stop), rows, self._replace(sizes=self.sizes[first:stop])
            first = stop

    def longest(self, lengths: Counts) -> Counts:
        """The greatest of `lengths` [rows] in each batch. Only a run's sole batch may be empty."""
        return np.maximum.reduceat(np.append(lengths, 0), starts_of(self.sizes))

    def totals(self, lengths: Counts) -> list[int]:
        """The sum of `lengths` [rows] in each batch. No batch may be empty."""
        totals: list[int] = np.add.reduceat(lengths, starts_of(self.sizes)).tolist()
        return totals

    def row_in_batch(self, rows: Tensor) -> Tensor:
        """Turn positions among all the run's rows into positions within a batch, in place."""
        return rows.sub_(upload(starts_of(self.sizes).repeat(self.sizes), self.device)[rows])

    def per_batch(self, values: Counts) -> list[Counts]:
        """Each batch's part of `values` [rows, ...], on the host."""
        return [values[a:b] for a, b in pairwise(offsets_of(self.sizes).tolist())]

    def times(self, widths: Counts | int) -> Self:
        """The run that has a row for each cell of this one, if its rows are `widths` long."""
        return self._replace(sizes=self.sizes * widths)

    def cells(self, widths: Counts) -> tuple[Tensor, Tensor]:
        """Each cell's row and its place in that row, if each batch's rows are `widths` long."""
        sizes, wide = upload(np.stack([self.sizes, widths]), self.device)
        repeats = wide.repeat_interleave(sizes, output_size=int(self.sizes.sum()))
        row = torch.repeat_interleave(repeats, output_size=int(self.sizes @ widths))
        starts = repeats.cumsum(0).sub_(repeats).index_select(0, row)
        return row, torch.arange(len(row), device=self.device).sub_(starts)

    def mask(self, lengths: Tensor, widths: Counts) -> Tensor:
        """A flat bool mask that is true in the first `lengths` [rows] cells of each row."""
        if (widths == widths[0]).all():
            return (torch.arange(int(widths[0]), device=self.device) < lengths[:, None]).view(-1)
        row, place = self.cells(widths)
        return place < lengths.index_select(0, row)

    def padding(self, starts: Tensor, shapes: Tensor, widths: Counts) -> Padding:
        """Like `Padding.of_blocks`, but flat, and each batch has its own `widths` [batches, k]."""
        if (widths == widths[0]).all():  # broadcasting then saves most of the work
            index, mask = Padding.of_blocks(starts, shapes, widths[0].tolist())
            return Padding(index.view(-1), mask.view(-1))
        row, index = self.cells(widths[:, 0])
        mask = index < shapes[:, 0].index_select(0, row)
        for axis in range(1, widths.shape[1]):
            line, place = self.times(widths[:, :axis].prod(1)).cells(widths[:, axis])
            row = row.index_select(0, line)
            size = shapes[:, axis].index_select(0, row)
            index = index.index_select(0, line).mul_(size).add_(place)
            mask = mask.index_select(0, line).logical_and_(place < size)
        return Padding(index.add_(starts.index_select(0, row)).mul_(mask), mask)

    def split(self, cells: Tensor, *widths: Counts | int) -> Iterator[Tensor]:
        """Cut the flat `cells` [n, ...] into a view [rows, *widths, ...] for each batch."""
        if not widths:
            return iter(_pieces(cells, self.sizes.tolist()))
        columns = [repeat(w) if isinstance(w, int) else w.tolist() for w in widths]
        shapes = list(zip(self.sizes.tolist(), *columns, strict=False))
        pieces, inner = _pieces(cells, [*map(math.prod, shapes)]), cells.shape[1:]
        return (piece.view(*shape, *inner) for piece, shape in zip(pieces, shapes, strict=True))


def _pieces(chunk: Tensor, sizes: list[int]) -> Sequence[Tensor]:
    """Split into views that autograd treats as separate tensors.

    A training step can then change its batch in place. That is safe, because the views do not
    overlap and the chunk is not used again.
    """
    return chunk.unsafe_split_with_sizes(sizes)


def cut(columns: Iterable[Tensor], sizes: list[int]) -> Iterator[tuple[Tensor, ...]]:
    """Cut `columns`, each [n, ...], into one tuple of views for each batch of `sizes`."""
    return zip(*(_pieces(column, sizes) for column in columns), strict=True)


def named(kind: type[_Batch], batches: Iterable[tuple[Tensor, ...]]) -> Iterator[_Batch]:
    """Turn each of `batches` into the NamedTuple `kind`, without the Python call of `_make`."""
    return map(tuple.__new__, repeat(kind), batches)


def upload(array: NDArray[Any], device: torch.device) -> Tensor:
    """Copy `array` to `device`. A plain copy to a GPU would wait for the work queued there."""
    tensor = torch.from_numpy(array)
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)
