"""Selects the highest scores of each row, for evaluation, prediction and mining.

`top_columns` is the reference in plain torch. The heap in `top_k_kernels` is its counterpart in
Numba. The other functions hand one of the two a stream of tiles, or scores with masks.
"""

from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from .. import options
from ..errors import DataError
from ..limits import MAX_BATCH_BYTES
from . import host
from .row_sets import RowSets
from .threads import run_in_parts
from .tiles import Cells, DotProducts, Scores, Tile, check_filters, columns_in_range, ranges_or_all

_BYTES_PER_ENTRY = 4 + 8


@host.uncompiled
def top_k(
    queries: Tensor,
    items: Tensor,
    k: int,
    exclude: RowSets | None = None,
    bias: Tensor | None = None,
    *,
    id_range: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Find each query's `k` items of highest dot product, without holding all the scores.

    An item that scores NaN or -inf is never chosen. On the CPU the lower id wins a tie; on other
    devices torch decides the order of ties. This never waits for the device.

    Args:
        queries: [B, d].
        items: [N, d].
        exclude: A `Ragged` of B rows, with the ids to leave out for each query.
        bias: [N], which is added to each item's scores.
        id_range: int64 [B, 2]. Query b chooses only among the ids in `range(*id_range[b])`.

    Returns:
        The scores and the int64 ids, both [B, k] and best first. Where too few items are left, a
        row ends in scores of -inf and ids of -1. Scores are float32, or float64 if the vectors
        are, and have no gradient.

    Example:
        >>> from freshbatch import Ragged
        >>> users = torch.tensor([[1.0, 0.0], [0.0, 1.0]])
        >>> items = torch.tensor([[3.0, 0.0], [2.0, 1.0], [1.0, 2.0]])
        >>> seen = Ragged.from_lists([[0], [0, 1]], num_ids=3)
        >>> scores, ids = top_k(users, items, 2, exclude=seen)
        >>> scores.tolist(), ids.tolist()
        ([[2.0, 1.0], [2.0, -inf]], [[1, 2], [2, -1]])
    """
    scores, k = DotProducts(queries, items, bias), options.whole_number("k", k, 1)
    check_filters(scores, exclude, id_range)
    if max(1, len(queries)) * (k - len(items)) * _BYTES_PER_ENTRY > MAX_BATCH_BYTES:
        raise DataError(f"k={k:,} asks for gigabytes of padding: there are {len(items):,} items.")
    return TopK.of(scores, k, exclude, id_range).padded_result(k)


class TopK:
    """Keeps the best `min(k, N)` cells of each row, as the tiles of scores [B, N] pass.

    Args:
        exclude, id_range: As for `top_k`.
        nan: The score that a NaN counts as.
        by_torch: Take the reference on the CPU too, and with it torch's order of ties.

    Attributes:
        nans: int64 [B], how many of each row's scores were NaN, apart from those left out.
    """

    def __init__(
        self,
        shape: tuple[int, int],
        k: int,
        dtype: torch.dtype,
        device: torch.device,
        exclude: RowSets | None = None,
        id_range: Tensor | None = None,
        *,
        nan: float = -torch.inf,
        by_torch: bool = False,
    ) -> None:
        count, num_items = shape
        self._scores = torch.full(
            (count, min(k, num_items)), -torch.inf, dtype=dtype, device=device
        )
        self._ids = torch.full_like(self._scores, -1, dtype=torch.int64)
        self.nans = self._ids.new_zeros(count)
        self._excluded = None if exclude is None else Cells(exclude, dtype)
        self._id_range, self._nan = id_range, nan
        self._arrays = None
        if host.is_readable(self._scores) and not by_torch:
            ranges = ranges_or_all(id_range, shape)
            self._arrays = host.arrays(ranges, self._scores, self._ids, self.nans)

    @classmethod
    @host.uncompiled
    def of(
        cls, scores: Scores, k: int, exclude: RowSets | None, id_range: Tensor | None = None
    ) -> Self:
        """Read all the tiles of `scores`."""
        best = cls(scores.shape, k, scores.dtype, scores.device, exclude, id_range)
        scores.scan(best.add)
        return best

    def add(self, tile: Tile) -> None:
        if self._excluded is not None:
            self._excluded.read(tile, erase=True)
        if self._arrays is None:
            self._add_by_torch(tile)
            return
        from .top_k_kernels import select_in_tile  # Numba is slow to import, and a GPU needs none

        select_in_tile(tile.scores.numpy(), tile.rows.start, tile.first, self._nan, *self._arrays)

    @host.uncompiled
    def result(self) -> tuple[Tensor, Tensor]:
        """The scores and ids, best first, with -inf and -1 at the end. Call this only once."""
        if self._arrays is None:
            return self._scores, self._ids.masked_fill_(self._scores == -torch.inf, -1)
        from .top_k_kernels import sort_heaps

        sort_heaps(*self._arrays[1:3])
        return self._scores, self._ids

    def padded_result(self, k: int) -> tuple[Tensor, Tensor]:
        """`result`, with `k` places even if there are fewer items."""
        scores, ids = self.result()
        extra = 0, k - ids.shape[1]
        return functional.pad(scores, extra, value=-torch.inf), functional.pad(ids, extra, value=-1)

    def _add_by_torch(self, tile: Tile) -> None:
        (rows, first, scores), k = tile, self._ids.shape[1]
        if self._id_range is not None:
            scores.masked_fill_(~columns_in_range(tile, self._id_range), -torch.inf)
        is_nan = scores.isnan()
        self.nans[rows] += is_nan.sum(1, dtype=torch.int32)
        best, columns = top_columns(scores.masked_fill_(is_nan, self._nan), k)
        self._scores[rows], kept = top_columns(torch.cat([self._scores[rows], best], dim=1), k)
        self._ids[rows] = torch.cat([self._ids[rows], columns + first], dim=1).gather(1, kept)


def top_columns(scores: Tensor, k: int, *, stable: bool = False) -> tuple[Tensor, Tensor]:
    """The highest `scores` [B, N] and their columns, both [B, min(k, N)] and best first.

    NaN counts as the highest score. With `stable`, the lower column wins a tie, which costs a sort
    of the whole row. Without it, torch decides the order of ties.
    """
    if stable:
        best, columns = scores.sort(descending=True, stable=True)
        return best[:, :k], columns[:, :k]
    best, columns = scores.topk(min(k, scores.shape[1]))
    return best, columns


def top_scores(
    scores: Tensor, seen: Tensor, mask: Tensor, wanted: bool, k: int, nan: float = -torch.inf
) -> tuple[Tensor, Tensor]:
    """Like `top_columns`, among the cells that are not `seen` and where `mask` equals `wanted`.

    Both masks are bool [B, N]. A row with too few such cells above -inf ends in scores of -inf and
    columns of -1. A NaN counts as the score `nan`.
    """
    k = min(k, scores.shape[1])
    if not (host.suits_kernels(scores) and k > 0):
        scores = scores.nan_to_num(nan, torch.inf, -torch.inf)
        scores.masked_fill_(seen | (~mask if wanted else mask), -torch.inf)
        best, columns = top_columns(scores, k)
        return best, columns.masked_fill_(best == -torch.inf, -1)

    from .top_k_kernels import select_masked  # Numba is slow to import, and a GPU does not need it

    best = scores.new_full((len(scores), k), -torch.inf)
    columns = torch.full_like(best, -1, dtype=torch.int64)
    arrays = host.arrays(scores, seen.expand_as(scores), mask.expand_as(scores), best, columns)

    def fill(rows: slice) -> None:
        select_masked(wanted, np.float32(nan), *(array[rows] for array in arrays))

    run_in_parts(fill, len(scores), scores.shape[1])
    return best, columns


def top_unseen(scores: Tensor, seen: Tensor | None, k: int) -> tuple[Tensor, Tensor]:
    """The highest `scores` [B, N] that are neither `seen` nor NaN, and their columns or -1."""
    seen = as_mask(seen, scores)
    return top_scores(scores.float(), seen, seen, False, k)


def top_candidates(scores: Tensor, candidates: Tensor, k: int) -> Tensor:
    """The best `k` of each row's `candidates` [B, M], in which -1 is padding and comes last.

    Candidates with equal `scores` [B, M] keep their order.
    """
    _, columns = top_columns(scores.masked_fill(candidates < 0, -torch.inf), k, stable=True)
    return candidates.gather(1, columns)


def as_mask(seen: Tensor | None, scores: Tensor) -> Tensor:
    """`seen` as a bool mask for `scores`. None masks nothing."""
    return scores.new_zeros(scores.shape, dtype=torch.bool) if seen is None else seen.bool()
