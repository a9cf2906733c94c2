"""Batches of graphs of like size, as many in every epoch.

Sizes fall into classes. An epoch sorts its shuffled graphs by class, so the class at each position
never changes, and batch boundaries that are planned on the classes' largest graphs always hold.
"""

import math

import numpy as np

from ..errors import DataError
from .keys import Counts, offsets_of
from .settings import DenseOptions
from .tables import Schema

_CLASS_RATIO = 1.2  # wide enough that batches mix anew, narrow enough that padding stays small


class Buckets:
    """For the graphs `rows`. With a `budget`, no batch has more padded nodes than that."""

    def __init__(
        self, schema: Schema, rows: Counts, settings: DenseOptions, budget: int | None
    ) -> None:
        self._budget = budget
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

    def sort(self, order: Counts) -> Counts:
        """`order`, places in `rows`, by class. Within a class it stays as it is."""
        return order[np.argsort(self._classes[order], kind="stable")]

    def bounds(self, batch_size: int, ranks: int = 1) -> Counts:
        """[batches + 1]: where to cut the sorted graphs, into a multiple of `ranks` batches."""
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
        return offsets_of(np.array(sizes))
