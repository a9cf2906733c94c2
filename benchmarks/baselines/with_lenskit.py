"""LensKit's `sample_negatives`, called as its FlexMF trainer calls it."""

from collections.abc import Iterator

import numpy as np
import torch
from epochs import time_epochs
from leaks import last_column
from plan import BATCH_SIZE, NEGATIVES
from synthetic import Pairs
from timing import Turns

_MOST_PAIRS_TIMED = 1_000_000


def grouped(turns: Turns, pairs: Pairs) -> None:
    """A permutation for the epoch, and for each batch a gather and one verified draw, in int32."""
    import pyarrow as pa
    from lenskit.data import DatasetBuilder

    with turns.setting_up():
        builder = DatasetBuilder()
        # Declared in order, so that LensKit's numbers are the ids.
        builder.add_entities("user", np.arange(pairs.rows, dtype=np.int32))
        builder.add_entities("item", np.arange(pairs.ids, dtype=np.int32))
        table = pa.table(dict(zip(("user_id", "item_id"), pairs.array().T, strict=True)))
        builder.add_interactions(
            "click", table, entities=["user", "item"], allow_repeats=False, default=True
        )
        matrix = builder.build().interactions().matrix()
        entries = matrix.coo_structure()
        users, items = entries.row_numbers, entries.col_numbers
        del builder, table
    random, count = np.random.default_rng(0), min(pairs.count, _MOST_PAIRS_TIMED)

    def epoch() -> Iterator[list[torch.Tensor]]:
        # A part of the epoch pays for the same part of the shuffle.
        order = random.permutation(count) * (pairs.count // count)
        for start in range(0, count, BATCH_SIZE):
            rows = order[start : start + BATCH_SIZE]
            user = users[rows]
            neg = matrix.sample_negatives(user, n=NEGATIVES, rng=random)
            yield [
                torch.as_tensor(field, device=turns.device) for field in (user, items[rows], neg)
            ]

    time_epochs(turns, epoch, (last_column, pairs), pairs.count / count)
