"""The labels that the classes of `y` have in the source, as a numbering that a model can keep."""

from dataclasses import replace

import numpy as np
import torch

from ..core.ids import Ids
from ..core.numbering import Numbering
from ..errors import DataError
from .keys import Key
from .read import GraphSource

TASK = "graphs"


def numbering_of_classes(labels: list[list[int]], are_labels: bool) -> Numbering:
    """`labels` has a list for each column of `y`. Without `are_labels`, these are only indices."""
    ids = (Ids(len(own), np.array(own, np.int64) if are_labels else None) for own in labels)
    return Numbering(TASK, {f"class/{column}": own for column, own in enumerate(ids)})


def source_keeping(source: GraphSource, kept: Numbering) -> GraphSource:
    """The same graphs, with the classes numbered as in `kept` and new ones after them."""
    key = Key(None, ("y",))
    if not (source.labels and kept.has_labels and key in source.graphs.columns):
        return source  # graphs in memory hold the classes themselves
    if len(kept.ids) != len(source.labels):
        raise DataError(
            f"ids= gives the classes of {len(kept.ids)} targets, and {source.origin} has "
            f"{len(source.labels)}."
        )
    column, labels = source.graphs.columns[key], []
    y = column.values.numpy().reshape(-1, len(source.labels)).copy()
    for classes, earlier, own in zip(y.T, kept.ids.values(), source.labels, strict=True):
        ids, places = earlier.followed_by(Ids(len(own), own))
        classes[classes >= 0] = places[classes[classes >= 0]]
        labels.append(ids.to_numpy().copy())
    changed = {key: replace(column, values=torch.from_numpy(y).view_as(column.values))}
    return replace(source, graphs=source.graphs.with_columns(changed), labels=labels)
