"""Synthetic user-item pairs for benchmarks."""

import numpy as np
from numpy.typing import NDArray


def skewed_pairs(users: int, items: int, count: int) -> NDArray[np.int64]:
    """[count, 2], distinct and sorted. Activity and popularity are log-normal."""
    random = np.random.default_rng(0)
    activity, popularity = random.lognormal(0, 1, users), random.lognormal(0, 1.3, items)
    cells = np.empty(0, np.int64)
    while len(cells) < count:
        user = random.choice(users, count // 2, p=activity / activity.sum())
        item = random.choice(items, count // 2, p=popularity / popularity.sum())
        cells = np.sort(np.concatenate([cells, user * items + item]))
        cells = cells[np.diff(cells, prepend=-1) > 0]
    cells = np.sort(random.choice(cells, count, replace=False))
    return np.stack(np.divmod(cells, items), axis=1)
