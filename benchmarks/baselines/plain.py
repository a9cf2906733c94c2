"""What people write by hand in torch, and the floor."""

import math
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np
import scipy.sparse
import torch
from epochs import time_epochs
from leaks import labelled_zero, last_column
from plan import BATCH_SIZE, NEGATIVES
from synthetic import Pairs
from timing import Turns
from torch import Tensor

# The shape and the type of a tensor, or of one example's part of it.
Form = tuple[tuple[int, ...], torch.dtype]
INDEX: Form = ((), torch.int64)
Batches = Iterator[tuple[Tensor, ...]]

_SLICED_BATCHES = 16


def _cut(batch_size: int, *columns: Tensor) -> Batches:
    return zip(*(column.split(batch_size) for column in columns), strict=True)


def unchecked_triples(turns: Turns, pairs: Pairs, batch_size: int = BATCH_SIZE) -> None:
    with turns.setting_up():
        user, item = pairs.columns(turns.device)

    def epoch() -> Batches:
        pair = torch.randperm(pairs.count * NEGATIVES, device=turns.device).remainder_(pairs.count)
        neg = torch.randint(pairs.ids, pair.shape, device=turns.device)
        return _cut(batch_size, user[pair], item[pair], neg)

    time_epochs(turns, epoch, (last_column, pairs))


def unchecked_observations(turns: Turns, pairs: Pairs) -> None:
    with turns.setting_up():
        user, item = pairs.columns(turns.device)

    def epoch() -> Batches:
        order = torch.randperm(pairs.count * (1 + NEGATIVES), device=turns.device)
        drawn = torch.randint(pairs.ids, (pairs.count * NEGATIVES,), device=turns.device)
        items, label = torch.cat([item, drawn])[order], (order < pairs.count).float()
        return _cut(BATCH_SIZE, user[order.remainder_(pairs.count)], items, label)

    time_epochs(turns, epoch, (labelled_zero, pairs))


def unchecked_grouped(turns: Turns, pairs: Pairs, negatives: int = NEGATIVES) -> None:
    """Each pair once, with a row of negatives, if any."""
    with turns.setting_up():
        row, column = pairs.columns(turns.device)

    def epoch() -> Batches:
        pair = torch.randperm(pairs.count, device=turns.device)
        shape = pairs.count, negatives
        neg = [torch.randint(pairs.ids, shape, device=turns.device)] if negatives else []
        return _cut(BATCH_SIZE, row[pair], column[pair], *neg)

    time_epochs(turns, epoch, (last_column, pairs) if negatives else None)


def user_matrix(pairs: Pairs) -> Any:
    entries = np.ones(pairs.count, np.float32), tuple(pairs.array().T)
    return scipy.sparse.csr_array(entries, shape=(pairs.rows, pairs.ids))


def sliced_rows(turns: Turns, pairs: Pairs, batch_size: int) -> None:
    """The usual loop of an auto-encoder: slice a SciPy matrix, make it dense, and copy it."""
    with turns.setting_up():
        matrix = user_matrix(pairs)
    count = min(pairs.rows, _SLICED_BATCHES * batch_size) if pairs.rows > 10_000 else pairs.rows

    def epoch() -> Batches:
        for user in islice(torch.randperm(pairs.rows).split(batch_size), -(-count // batch_size)):
            rows = torch.from_numpy(matrix[user.numpy()].toarray())
            yield user.to(turns.device), rows.to(turns.device)

    time_epochs(turns, epoch, scale=pairs.rows / count)


def floor(turns: Turns, examples: int, forms: Sequence[Form], batch_size: int = BATCH_SIZE) -> None:
    """Fill new tensors of the batches' size with a constant, a chunk at a time, and cut them."""
    width = max(math.prod(shape) for shape, _ in forms)
    cells = 1 << (18 if turns.device.type == "cpu" else 24)  # in the cache, or few launches
    chunk = batch_size * max(1, cells // (width * batch_size))

    def epoch() -> Batches:
        for start in range(0, examples, chunk):
            count = min(chunk, examples - start)
            chunk_forms = [((count, *shape), dtype) for shape, dtype in forms]
            yield from _cut(batch_size, *_filled(chunk_forms, turns.device))

    time_epochs(turns, epoch)


def padded_floor(turns: Turns, batches: Sequence[Sequence[Form]], scale: float = 1.0) -> None:
    """The same for batches that each have shapes of their own."""
    time_epochs(turns, lambda: (_filled(forms, turns.device) for forms in batches), scale=scale)


def _filled(forms: Sequence[Form], device: torch.device) -> list[Tensor]:
    return [torch.ones(shape, dtype=dtype, device=device) for shape, dtype in forms]
