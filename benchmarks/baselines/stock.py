"""A stock DataLoader over a Dataset that makes one example at a time."""

import random
from bisect import bisect_left
from collections.abc import Callable, Iterator
from typing import Any, Literal

import numpy as np
import torch
from epochs import time_epochs
from leaks import Negatives, labelled_zero, last_column
from plan import BATCH_SIZE, NEGATIVES
from synthetic import Pairs
from timing import Turns
from torch.utils.data import DataLoader, Dataset, TensorDataset

from baselines.plain import user_matrix

Layout = Literal["triples", "observations", "grouped"]

_BATCHES_PER_WORKER = 12


def time_loader(
    turns: Turns,
    dataset: Any,
    batch_size: int,
    check: tuple[Negatives, Pairs] | None = None,
    *,
    collate: Callable[[list[Any]], Any] | None = None,
    workers: int | None = None,
    batches: int | None = None,
    scale: float = 1.0,
) -> None:
    """Time the first `batches` of a shuffle. The shuffle itself is not charged.

    Args:
        workers: By default one for each thread that the others get.
        scale: The whole epoch's size over the Dataset's.
    """
    if workers is None:  # a single worker would add only its overhead
        workers = torch.get_num_threads() if torch.get_num_threads() > 1 else 0
    count = min(len(dataset), batch_size * (batches or _BATCHES_PER_WORKER * max(2, workers)))
    loader = DataLoader(
        dataset,
        batch_size,
        sampler=np.random.default_rng(0).choice(len(dataset), count, replace=False).tolist(),
        num_workers=workers,
        collate_fn=collate,
        pin_memory=turns.device.type == "cuda",
        persistent_workers=workers > 0,
        multiprocessing_context="fork" if workers else None,
    )

    def epoch() -> Iterator[list[Any]]:
        for batch in loader:
            yield [field.to(turns.device, non_blocking=True) for field in batch]

    turns.result.facts["workers"] = workers
    time_epochs(turns, epoch, check, scale * len(dataset) / count)


class PairExamples(Dataset[Any]):
    """Draws until the row lacks the id. It bisects, as sets of 200M pairs would not fit."""

    def __init__(self, pairs: Pairs, layout: Layout) -> None:
        rows, ids = (np.ascontiguousarray(column) for column in pairs.array().T)
        self.rows, self.ids = rows.data, ids.data  # these give Python's ints, and quickly
        self.starts = np.searchsorted(rows, np.arange(pairs.rows + 1, dtype=np.int32)).tolist()
        self.pairs, self.layout = pairs, layout

    def __len__(self) -> int:
        per_pair = {"triples": NEGATIVES, "observations": 1 + NEGATIVES, "grouped": 1}
        return self.pairs.count * per_pair[self.layout]

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        pair = index % self.pairs.count
        row, own = self.rows[pair], self.ids[pair]
        if self.layout == "triples":
            return row, own, self._negative(row)
        if self.layout == "grouped":
            return row, own, *[self._negative(row) for _ in range(NEGATIVES)]
        return (row, own, 1.0) if index == pair else (row, self._negative(row), 0.0)

    def _negative(self, row: int) -> int:
        start, stop = self.starts[row], self.starts[row + 1]
        while True:
            drawn = int(random.random() * self.pairs.ids)
            at = bisect_left(self.ids, drawn, start, stop)
            if at == stop or self.ids[at] != drawn:
                return drawn


def _with_row_of_negatives(examples: list[Any]) -> Any:
    table = torch.tensor(examples)
    return table[:, 0], table[:, 1], table[:, 2:]


def sampled(turns: Turns, pairs: Pairs, layout: Layout) -> None:
    with turns.setting_up():
        dataset = PairExamples(pairs, layout)
    negatives = labelled_zero if layout == "observations" else last_column
    collate = _with_row_of_negatives if layout == "grouped" else None
    time_loader(turns, dataset, BATCH_SIZE, (negatives, pairs), collate=collate)


def columns(turns: Turns, pairs: Pairs) -> None:
    with turns.setting_up():
        dataset = TensorDataset(*pairs.columns(torch.device("cpu")))
    time_loader(turns, dataset, BATCH_SIZE)


class UserExamples(Dataset[Any]):
    def __init__(self, pairs: Pairs) -> None:
        self.matrix = user_matrix(pairs)

    def __len__(self) -> int:
        return int(self.matrix.shape[0])

    def __getitem__(self, user: int) -> tuple[int, torch.Tensor]:
        start, stop = self.matrix.indptr[user : user + 2]
        row = np.zeros(self.matrix.shape[1], np.float32)
        row[self.matrix.indices[start:stop]] = self.matrix.data[start:stop]
        return user, torch.from_numpy(row)


def user_rows(turns: Turns, pairs: Pairs, batch_size: int) -> None:
    with turns.setting_up():
        dataset = UserExamples(pairs)
    # Workers only slow it down: the rows are wide, and they would go through shared memory.
    time_loader(turns, dataset, batch_size, workers=0)
