"""Builds batches from an item set: a dict of columns by name, within a dict by type if needed."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from .item_columns import Columns, as_batch, cut
from .tables import Items, ItemSetDict, by_type


def named_columns(items: Items, columns: Columns) -> Any:
    """Return the columns as a dict by name, or as they are if the set has no names."""
    batch = as_batch(columns)
    return batch if items.names is None else dict(zip(items.names, batch, strict=True))


def copies(columns: Columns) -> Columns:
    """Clone the columns, so that a step that changes its batch in place cannot change the data."""
    return tuple(own.clone() if isinstance(own, Tensor) else own for own in columns)


def typed_batches(items: ItemSetDict, rows: Tensor, sizes: list[int]) -> Iterator[dict[Any, Any]]:
    """Cut the items at `rows` into batches of these `sizes`, each a dict by type.

    This waits for the device once, to learn how many items of each type each batch has.
    """
    device, types = rows.device, len(items._sets)
    type_of_row = torch.bucketize(rows, torch.tensor(items._starts[1:], device=device), right=True)
    batch_of_row = torch.repeat_interleave(
        torch.tensor(sizes, device=device), output_size=len(rows)
    )
    flat_counts = torch.bincount(
        type_of_row * len(sizes) + batch_of_row, minlength=types * len(sizes)
    )
    counts = flat_counts.view(types, -1).tolist()
    grouped = rows[type_of_row.argsort(stable=True)].split_with_sizes(list(map(sum, counts)))
    batches: list[dict[Any, Any]] = [{} for _ in sizes]
    for (key, part, start), type_rows, type_sizes in zip(
        items._spans(), grouped, counts, strict=True
    ):
        pieces = cut(part._take(type_rows - start), type_sizes)
        for batch, columns in zip(batches, pieces, strict=True):
            if len(columns[0]):
                batch[key] = named_columns(items, columns)
    return iter(batches)


def batches_in_order(items: Items, batch_size: int, drop_last: bool) -> Iterator[Any]:
    """Yield one pass over a set that has streams. As with other sets, a batch may mix types."""
    is_typed = isinstance(items, ItemSetDict)
    batch, filled = {}, 0
    for key, part in by_type(items).items():
        for columns in part._pieces(batch_size - filled, batch_size):
            batch[key] = named_columns(items, copies(columns))
            filled += len(columns[0])
            if filled == batch_size:
                yield batch if is_typed else batch[None]
                batch, filled = {}, 0
    if batch and not drop_last:
        yield batch if is_typed else batch[None]
