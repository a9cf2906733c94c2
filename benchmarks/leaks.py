"""Counts the negatives that are positives, from the source's own pairs and with no code of ours."""

from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from typing import Any

import torch
from synthetic import Pairs
from torch import Tensor

# From some batches, the row and the id of each negative. The two broadcast.
Negatives = Callable[[Sequence[Any]], tuple[Tensor, Tensor]]

_NEGATIVES_PER_BLOCK = 1 << 20
_SLOTS_PER_PAIR = 16


def joined(batches: Sequence[Any], *fields: int | str) -> list[Tensor]:
    return [torch.cat([batch[field] for batch in batches]) for field in fields]


def last_column(batches: Sequence[Any]) -> tuple[Tensor, Tensor]:
    """For (row, ..., neg), where neg is [B] or [B, K]."""
    row, neg = joined(batches, 0, -1)
    return row[:, None], neg.reshape(len(row), -1)


def labelled_zero(batches: Sequence[Any]) -> tuple[Tensor, Tensor]:
    """For (row, id, label, ...), where the id and the label are [B] or [B, K]."""
    row, column, label = (field.reshape(len(field), -1) for field in joined(batches, 0, 1, 2))
    return row.expand_as(column)[label == 0], column[label == 0]


def count_leaks(
    batches: Iterable[Any], negatives: Negatives, known: Pairs, device: torch.device
) -> tuple[int, int]:
    """How many negatives there are, and how many of them are known pairs. Exact, and streamed."""
    rows, ids = known.columns(device)
    cells = rows.mul_(known.ids).add_(ids)
    del ids
    # Searching for every negative would take longer than all the rounds, so a table sifts them.
    slots = min(known.rows * known.ids, _SLOTS_PER_PAIR * known.count) | 1
    is_taken = torch.zeros(slots, dtype=torch.bool, device=device)
    is_taken[cells % slots] = True
    total = leaked = taken = 0
    batches, step = iter(batches), 1
    while block := list(islice(batches, step)):
        row, column = (field.to(device, torch.int64) for field in negatives(block))
        asked = (row * known.ids + column).flatten()
        suspects = asked[is_taken[asked % slots]]
        found = cells[torch.searchsorted(cells, suspects).clamp_(max=len(cells) - 1)]
        total, taken = total + len(asked), taken + len(block)
        leaked += int((found == suspects).sum())
        step = min(256, max(1, _NEGATIVES_PER_BLOCK * taken // max(1, total)))
    return total, leaked
