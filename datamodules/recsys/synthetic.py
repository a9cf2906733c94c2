"""Synthetic purchases that follow learnable tastes, for runs without a source."""

import numpy as np

from .readers.records import Records

_USERS, _ITEMS, _GENRES = 1000, 600, 12
_TASTE_STRENGTH = 4.0
_START, _YEAR = 1_577_836_800 * 10**6, 365 * 86_400 * 10**6  # 2020, in microseconds


def synthetic_records() -> Records:
    """Generate purchases, which are the same on every call.

    Each user favours two genres, and some items sell better than others.
    """
    random = np.random.RandomState(0)  # unlike Generator, it is the same in all NumPy versions
    genre = random.randint(_GENRES, size=_ITEMS)
    favourites = random.randint(_GENRES, size=(_USERS, 2, 1))
    appeal = _TASTE_STRENGTH * (favourites == genre).any(axis=1) + random.normal(size=_ITEMS)
    # Taking the top scores after adding Gumbel noise samples without replacement.
    ranking = np.argsort(-(appeal + random.gumbel(size=appeal.shape)), axis=1)
    user, rank = np.nonzero(np.arange(_ITEMS) < random.randint(10, 50, size=(_USERS, 1)))
    return Records(
        "synthetic purchases (pass a source to use your own)",
        user.astype(np.int32),
        ranking[user, rank].astype(np.int32),
        shape=(_USERS, _ITEMS),
        time=_START + random.randint(_YEAR, size=len(user), dtype=np.int64),
    )
