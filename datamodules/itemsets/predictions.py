"""Names each predicted item by its position in the source, for the file of predictions."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.predictions import predicted_split
from ..core.splits import RandomSplitter, SplitOptions
from ..errors import DataError
from ..io.parts import SPLIT_NAMES, SplitName
from .tables import Items, ItemSetDict, by_type


def split_to_predict(splits: Mapping[str, Items]) -> SplitName:
    """Name the split that `predict_dataloader` serves. A stream is assumed to have items."""
    return predicted_split(lambda name: name in splits and splits[name]._length != 0)


def source_rows(
    splits: Mapping[str, Items], splitting: SplitOptions | None
) -> dict[str, NDArray[Any]] | None:
    """Return the column "row" for the predicted items, after a column "type" if they have types.

    The result is None for a stream, whose items are numbered as they arrive.

    Args:
        splitting: The options with which we split the source, or None if we did not split it.
    """
    split = split_to_predict(splits)
    items, rows = splits[split], {}
    if items._length is None and isinstance(items, ItemSetDict):
        raise DataError("Streams by type have no row numbers. Collect the items in tensors.")
    if items._length is None:
        return None
    for item_type, itemset in by_type(items).items():
        rows[item_type] = np.arange(len(itemset))
        if splitting is not None:
            # The splits do not store where their items came from, so repeat the assignment.
            count = sum(len(by_type(other)[item_type]) for other in splits.values())
            parts = RandomSplitter(splitting, count, "items").assign([])
            rows[item_type] = np.flatnonzero(parts == SPLIT_NAMES.index(split))
    types = np.array([str(key) for key in rows], object).repeat([*map(len, rows.values())])
    type_column = {"type": types} if isinstance(items, ItemSetDict) else {}
    return type_column | {"row": np.concatenate([*rows.values()])}
