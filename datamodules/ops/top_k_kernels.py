"""Serial CPU kernels that keep the best scores so far in a short sorted list."""

import numpy as np
from numba import uint64 as u64

from .jit import Array, inlined, kernel


@inlined
def admit(scores: Array, ids: Array, score: float, new_id: int) -> None:
    """Insert an entry into the list, which is sorted best first, and drop the list's last entry.

    The lower id wins a tie. The caller has checked that the new entry beats the last one, as that
    one comparison rejects nearly all scores.
    """
    slot = len(scores) - 1
    while slot > 0 and scores[u64(slot - 1)] < score:
        scores[u64(slot)], ids[u64(slot)] = scores[u64(slot - 1)], ids[u64(slot - 1)]
        slot -= 1
    # Ties have a loop of their own, so that the usual one above makes a single comparison.
    while slot > 0 and scores[u64(slot - 1)] == score and ids[u64(slot - 1)] > new_id:
        scores[u64(slot)], ids[u64(slot)] = score, ids[u64(slot - 1)]
        slot -= 1
    scores[u64(slot)], ids[u64(slot)] = score, new_id


@kernel
def select_masked(
    wanted: bool,
    nan: np.float32,
    scores: Array,
    seen: Array,
    mask: Array,
    best: Array,
    columns: Array,
) -> None:
    """Fill `best` and `columns` for `top_k.top_scores`. They must start as -inf and -1."""
    last = u64(best.shape[1] - 1)
    for row in range(len(scores)):
        row_best, row_columns = best[row], columns[row]
        threshold = np.float32(-np.inf)
        for column in range(scores.shape[1]):
            score = scores[row, column]
            if score <= threshold or mask[row, column] != wanted or seen[row, column]:
                continue
            if score != score:
                score = nan
                if score <= threshold:
                    continue
            admit(row_best, row_columns, score, column)
            threshold = row_best[last]
