"""Batches graphs of similar size together, within any budget of padded nodes."""

import numpy as np

from ..core.buckets import Buckets, size_classes
from ..errors import DataError
from ..ops.offsets import Counts
from .settings import DenseOptions
from .tables import Schema


def graph_buckets(
    schema: Schema, rows: Counts, settings: DenseOptions, budget: int | None
) -> Buckets:
    """The size classes of the graphs `rows`. No batch has more padded nodes than `budget`."""
    sizes = schema.total("node")[rows]
    classes, (costs, alone) = size_classes(sizes), np.zeros((2, len(rows)), np.int64)
    for axis in schema.axes_of("node"):
        widths = settings.width(axis, schema.counts[axis][rows])
        largest = np.zeros(classes.max() + 1, np.int64)
        np.maximum.at(largest, classes, widths)
        costs += np.maximum.accumulate(largest)[np.sort(classes)]
        alone += widths
    if budget is not None and alone.max() > budget:
        raise DataError(
            f"Graph {rows[alone.argmax()]} alone pads to {alone.max():,} nodes, above "
            f"max_batch_nodes={budget}. Raise that, or limit graphs with max_nodes."
        )
    return Buckets(rows, sizes, "graphs", budget, costs)
