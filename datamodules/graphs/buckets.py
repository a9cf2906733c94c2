"""Batches graphs of similar size together, in the same number of batches in every epoch.

The graphs fall into classes by size. An epoch sorts its shuffled graphs by class, so the class at
each position never changes. Batch boundaries that fit each class's largest graph therefore hold in
every epoch.
"""

import math
from collections.abc import Callable

import numpy as np

from .. import options
from ..core.loader import RankShard
from ..errors import DataError
from ..ops.offsets import Counts, offsets_of
from .settings import DenseOptions
from .tables import Schema

# A class is wide enough that batches mix anew each epoch, and narrow enough to keep padding small.
_CLASS_RATIO = 1.2

# (size, positions) -> the numbers at `positions` in the epoch's permutation of range(size)
Order = Callable[[int, range], Counts]


class Buckets:
    """The size classes of the graphs `rows`. No batch has more padded nodes than `budget`."""

    def __init__(
        self, schema: Schema, rows: Counts, settings: DenseOptions, budget: int | None
    ) -> None:
        self._rows, self._budget = rows, budget
        size = schema.total("node")[rows]
        self._classes = (np.log1p(size) / math.log(_CLASS_RATIO)).astype(np.int64)
        self._costs = np.zeros(len(rows), np.int64)
        alone = np.zeros(len(rows), np.int64)
        for axis in schema.axes_of("node"):
            widths = settings.width(axis, schema.counts[axis][rows])
            largest = np.zeros(self._classes.max() + 1, np.int64)
            np.maximum.at(largest, self._classes, widths)
            self._costs += np.maximum.accumulate(largest)[np.sort(self._classes)]
            alone += widths
        if budget is not None and alone.max() > budget:
            raise DataError(
                f"Graph {rows[alone.argmax()]} alone pads to {alone.max():,} nodes, above "
                f"max_batch_nodes={budget}. Raise that, or limit graphs with max_nodes."
            )

    def evaluation_batches(self, batch_size: int) -> tuple[Counts, Counts]:
        """The graphs sorted by class, and the offsets [batches + 1] at which to cut them."""
        return self._sorted(np.arange(len(self._rows))), self._bounds(batch_size, 1)

    def training_bounds(self, batch_size: int, ranks: int, drop_last: bool) -> Counts:
        """The offsets [batches + 1] at which every epoch cuts its sorted graphs, for all ranks."""
        size = options.whole_number("batch_size", batch_size, 1)
        if drop_last and self._budget is None:
            per_rank = RankShard.of(len(self._rows), size, True, 0, ranks).num_batches
            return np.arange(per_rank * ranks + 1) * size
        return self._bounds(size, 1 if drop_last else ranks)

    def training_batches(self, order: Order, bounds: Counts) -> list[Counts]:
        """The graphs of each batch of an epoch, for all ranks.

        The graphs that `drop_last` leaves out are chosen before sorting, so that they are random
        ones and not the largest.
        """
        kept = order(len(self._rows), range(bounds[-1]))
        batches = np.split(self._sorted(kept), bounds[1:-1])
        return [batches[at] for at in order(len(batches), range(len(batches)))]

    def _sorted(self, places: Counts) -> Counts:
        """The graphs at `places` in `rows`, sorted by class and otherwise in their given order."""
        return self._rows[places[np.argsort(self._classes[places], kind="stable")]]

    def _bounds(self, batch_size: int, ranks: int) -> Counts:
        """The offsets [batches + 1] that cut all the graphs into a multiple of `ranks` batches."""
        sizes, start = [], 0
        while start < len(self._costs):
            costs = self._costs[start : start + batch_size]
            padded = costs * np.arange(1, len(costs) + 1)
            sizes.append(max(1, int((padded <= (self._budget or math.inf)).sum())))
            start += sizes[-1]
        while len(sizes) % ranks:
            at = int(np.argmax(sizes))
            if sizes[at] == 1:
                raise DataError(
                    f"{start:,} graphs cannot give each of {ranks} ranks as many batches. Set "
                    "drop_last=True, raise batch_size or max_batch_nodes, or use fewer ranks."
                )
            sizes[at : at + 1] = [sizes[at] // 2, sizes[at] - sizes[at] // 2]
        return offsets_of(sizes)
