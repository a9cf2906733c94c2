"""Turns the columns of an item set into batches: dicts by name, and dicts by type around those."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from .. import ops
from .tables import Columns, Items, ItemSetDict, by_type


def named_columns(items: Items, columns: Columns) -> Any:
    return columns if items.names is None else dict(zip(items.names, columns, strict=True))


def copies(columns: Columns) -> Columns:
    """A step that changes its batch in place must not change the data."""
    return tuple(column.clone() for column in columns)


def typed_batches(items: ItemSetDict, rows: Tensor, sizes: list[int]) -> Iterator[dict[Any, Any]]:
    """Waits for the device once, to learn how many items of each type each batch has."""
    device, types = rows.device, len(items._sets)
    kind = torch.bucketize(rows, torch.tensor(items._starts[1:], device=device), right=True)
    batch = torch.repeat_interleave(torch.tensor(sizes, device=device), output_size=len(rows))
    cells = torch.bincount(kind * len(sizes) + batch, minlength=types * len(sizes))
    counts = cells.view(types, -1).tolist()
    grouped = rows[kind.argsort(stable=True)].split_with_sizes(list(map(sum, counts)))
    batches: list[dict[Any, Any]] = [{} for _ in sizes]
    for (key, part, start), own, own_sizes in zip(items._spans(), grouped, counts, strict=True):
        for typed, columns in zip(
            batches, ops.cut(part._take(own - start), own_sizes), strict=True
        ):
            if len(columns[0]):
                typed[key] = named_columns(items, columns)
    return iter(batches)


def batches_in_order(items: Items, batch_size: int, drop_last: bool) -> Iterator[Any]:
    """One pass over a set with streams. As in any other epoch, a batch may span types."""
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
