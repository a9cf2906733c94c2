"""Batches examples of similar size together, in the same number of batches in every epoch.

The examples fall into classes by size. An epoch sorts its shuffled examples by class, so the class
at each position never changes. Batch boundaries that fit each class's largest example therefore
hold in every epoch.
"""

import math
from collections.abc import Callable

import numpy as np

from .. import options
from ..errors import DataError
from ..ops.offsets import Counts, offsets_of
from .loader import RankShard

# A class is wide enough that batches mix anew each epoch, and narrow enough to keep padding small.
_CLASS_RATIO = 1.2

# (size, positions) -> the numbers at `positions` in the epoch's permutation of range(size)
Order = Callable[[int, range], Counts]


def size_classes(sizes: Counts) -> Counts:
    return (np.log1p(sizes) / math.log(_CLASS_RATIO)).astype(np.int64)


class Buckets:
    """The size classes of the examples `rows`, which messages call `things`.

    Args:
        budget: The most that a batch may cost. It costs its rows times their highest `costs`.
        costs: The cost at each position of the sorted examples.
    """

    def __init__(
        self,
        rows: Counts,
        sizes: Counts,
        things: str,
        budget: int | None = None,
        costs: Counts | None = None,
    ) -> None:
        self._rows, self._classes, self._things = rows, size_classes(sizes), things
        self._budget, self._costs = budget, np.zeros_like(rows) if costs is None else costs
        self._known_bounds: dict[tuple[int, int], Counts] = {}

    def evaluation_batches(self, batch_size: int) -> tuple[Counts, Counts]:
        """The examples sorted by class, and the offsets [batches + 1] at which to cut them."""
        return self._sorted(np.arange(len(self._rows))), self._bounds(batch_size, 1)

    def training_bounds(self, batch_size: int, ranks: int, drop_last: bool) -> Counts:
        """The offsets [batches + 1] at which each epoch cuts its sorted examples, for all ranks."""
        size = options.whole_number("batch_size", batch_size, 1)
        if drop_last and self._budget is None:
            per_rank = RankShard.of(len(self._rows), size, True, 0, ranks).num_batches
            return np.arange(per_rank * ranks + 1) * size
        if (key := (size, 1 if drop_last else ranks)) not in self._known_bounds:
            self._known_bounds[key] = self._bounds(*key)
        return self._known_bounds[key]

    def training_batches(self, order: Order, bounds: Counts) -> list[Counts]:
        """The examples of each batch of an epoch, for all ranks.

        The examples that `drop_last` leaves out are chosen before sorting, so that they are random
        ones and not the largest.
        """
        kept = order(len(self._rows), range(bounds[-1]))
        batches = np.split(self._sorted(kept), bounds[1:-1])
        return [batches[at] for at in order(len(batches), range(len(batches)))]

    def _sorted(self, places: Counts) -> Counts:
        """The examples at `places` in `rows`, sorted by class and else in their given order."""
        return self._rows[places[np.argsort(self._classes[places], kind="stable")]]

    def _bounds(self, batch_size: int, ranks: int) -> Counts:
        """The offsets [batches + 1] that cut the examples into a multiple of `ranks` batches."""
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
                    f"{start:,} {self._things} cannot give each of {ranks} ranks as many batches. "
                    "Set drop_last=True, allow larger batches, or use fewer ranks."
                )
            sizes[at : at + 1] = [sizes[at] // 2, sizes[at] - sizes[at] // 2]
        return offsets_of(sizes)
