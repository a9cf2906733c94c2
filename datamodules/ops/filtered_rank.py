"""Finds the rank of a given target among all items by counting, as link prediction needs it."""

import torch
from torch import Tensor

from ..errors import DataError
from . import host
from .devices import lacks
from .row_sets import RowSets
from .tiles import (
    Cells,
    DotProducts,
    Tile,
    check_filters,
    check_indices,
    columns_in_range,
    is_in_range,
    ranges_or_all,
)


@host.uncompiled
def filtered_rank(
    queries: Tensor,
    items: Tensor,
    targets: Tensor,
    exclude: RowSets | None = None,
    bias: Tensor | None = None,
    *,
    id_range: Tensor | None = None,
) -> Tensor:
    """Rank each query's target among the items by dot product, without holding all the scores.

    A target that ties with rivals takes the mean of their ranks. A rival that scores NaN is ahead
    of the target, and a target that scores NaN is last. This never waits for the device.

    Args:
        queries: [B, d].
        items: [N, d].
        targets: int64 [B].
        exclude: A `Ragged` of B rows, with the ids that are no rivals. It may hold the targets.
        bias: [N], which is added to each item's scores.
        id_range: int64 [B, 2]. Only the ids in `range(*id_range[b])` are rivals for query b.

    Returns:
        float64 [B], the ranks from 1. On MPS they are float32.

    Example:
        >>> from freshbatch import Ragged
        >>> query, items = torch.ones(1, 1), torch.tensor([[9.0], [8.0], [5.0], [5.0]])
        >>> known = Ragged.from_lists([[0, 2]], num_ids=4)
        >>> filtered_rank(query, items, torch.tensor([2]), exclude=known).tolist()
        [2.5]
    """
    scores = DotProducts(queries, items, bias)
    check_filters(scores, exclude, id_range)
    check_indices("targets", targets, scores.shape[:1], scores.device)
    if host.is_readable(targets) and ((targets < 0) | (targets >= len(items))).any():
        raise DataError(f"targets must be ids from 0 to {len(items) - 1:,}.")
    targets = targets.long()
    own = scores.scores_of(targets)
    counter = _Counter(own, id_range, scores.shape)
    # Every score is counted, and those of the ids that are no rivals are then taken off again.
    tables = [RowSets.of_single_ids(targets, len(items))]
    tables += [] if exclude is None else [exclude]
    cells = [Cells(table, scores.dtype) for table in tables]

    def read(tile: Tile) -> None:
        counter.add(tile)
        for some in cells:
            some.read(tile)

    scores.scan(read)
    for table, some in zip(tables, cells, strict=True):
        row, id_ = table.pairs.long().unbind(1)
        halves = _halves_ahead(some.scores, own[row]).long()
        if table is exclude:
            halves *= id_ != targets[row]
        if id_range is not None:
            halves *= is_in_range(id_, id_range[row])
        counter.halves.index_add_(0, row, -halves)
    dtype = torch.float32 if lacks(scores.device, torch.float64) else torch.float64
    return counter.halves.to(dtype) / 2 + 1


def _halves_ahead(scores: Tensor, own: Tensor) -> Tensor:
    """uint8: 2 where a score is above `own` or either is NaN, 1 where they are equal, or else 0."""
    return 2 - (scores <= own).to(torch.uint8) - (scores < own).to(torch.uint8)


class _Counter:
    """Sums `_halves_ahead` over each row, as the tiles pass."""

    def __init__(self, own: Tensor, id_range: Tensor | None, shape: tuple[int, int]) -> None:
        self._own, self._id_range = own, id_range
        self.halves = torch.zeros_like(own, dtype=torch.int64)
        self._arrays = None
        if host.is_readable(own):
            self._arrays = host.arrays(ranges_or_all(id_range, shape), own, self.halves)

    def add(self, tile: Tile) -> None:
        rows, first, scores = tile
        if self._arrays is not None:
            from .top_k_kernels import count_in_tile  # Numba is slow to import; a GPU needs none

            count_in_tile(scores.numpy(), rows.start, first, *self._arrays)
            return
        halves = _halves_ahead(scores, self._own[rows, None])
        if self._id_range is not None:
            halves *= columns_in_range(tile, self._id_range)
        self.halves[rows] += halves.sum(1, dtype=torch.int32)
