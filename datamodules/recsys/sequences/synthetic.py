"""Synthetic sessions that have an order to learn, for runs without a source."""

import numpy as np

from ..readers.records import Records

_USERS, _ITEMS, _SUCCESSORS, _LONGEST = 1500, 500, 4, 30
_FOLLOWS = 0.8  # how often the next item is one of the last one's successors
_START, _HOUR = 1_577_836_800 * 10**6, 3_600 * 10**6  # 2020, in microseconds


def synthetic_sessions() -> Records:
    """Generate walks that repeat no item, and are the same on every call."""
    random = np.random.RandomState(0)  # unlike Generator, it is the same in all NumPy versions
    successors = random.randint(_ITEMS, size=(_ITEMS, _SUCCESSORS))
    walks = random.randint(_ITEMS, size=(_USERS, _LONGEST))
    for step in range(1, _LONGEST):
        following = successors[walks[:, step - 1], random.randint(_SUCCESSORS, size=_USERS)]
        walks[:, step] = np.where(random.rand(_USERS) < _FOLLOWS, following, walks[:, step])
    is_repeat = np.tril(walks[:, :, None] == walks[:, None], -1).any(2)
    is_kept = ~is_repeat & (np.arange(_LONGEST) < random.randint(5, _LONGEST + 1, (_USERS, 1)))
    user, place = np.nonzero(is_kept)
    hours = random.randint(24 * 365, size=_USERS, dtype=np.int64)[user] + 24 * place
    return Records(
        "synthetic sessions (pass a source to use your own)",
        user.astype(np.int32),
        walks[user, place].astype(np.int32),
        shape=(_USERS, _ITEMS),
        time=_START + hours * _HOUR,
    )
