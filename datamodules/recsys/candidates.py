"""Finds the negatives for sampled evaluation, which are drawn once or read from files.

The result for each held-out split is int32 [held-out pairs, N].
"""

from collections.abc import Mapping
from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .. import limits, ops
from ..errors import DataError
from ..io.parts import HELD_OUT
from .tables import GivenNegatives, Interactions, Log

EvalSampling = Literal["uniform", "popularity"]
Negatives = dict[str, NDArray[np.int32]]
_BLOCK = 1 << 18


def draw_negatives(
    log: Log, splits: Mapping[str, Interactions], count: int, seed: int, sampling: EvalSampling
) -> Negatives:
    """Draw `count` distinct items for each held-out pair, which its user has in no split."""
    whole = log.pairs()
    known = ops.Ragged.from_sorted(whole.pairs, whole.shape)
    unseen, which = known.num_ids - known.lengths.numpy(), "items"
    if sampling == "popularity":
        counts = np.bincount(splits["train"].liked().items, minlength=known.num_ids)
        known, which = known.weighted(counts.astype(np.float64)), "items that are in training"
        unseen = np.count_nonzero(counts) - whole.select(counts[whole.items] > 0).degrees()
    backend = ops.get_backend("auto", known.device)
    negatives: Negatives = {}
    for name in HELD_OUT:
        users = splits[name].users
        if len(users) and unseen[users].min() < count:
            user = users[unseen[users].argmin()]
            raise DataError(
                f"User {log.user_ids[user]!r} lacks only {unseen[user]:,} {which}, too few for "
                f"eval_negatives={count}. Lower it, or leave it out to rank all items."
            )
        draws = ops.Draws(ops.derive_key(seed, f"{name} negatives"), count, distinct=True)
        limits.active().check_table(
            4 * len(users) * count,
            f"eval_negatives={count} for each of {len(users):,} {name} pairs",
            "Lower it, leave it out to rank all items",
        )
        drawn = torch.empty(len(users), count, dtype=torch.int32)
        rows = torch.from_numpy(users.astype(np.int64))
        if sampling == "popularity":
            for pairs in torch.arange(len(rows)).split(max(1, _BLOCK // count)):
                drawn[pairs] = _weighted_distinct(
                    known, rows[pairs], count, ops.Key(draws.key, pairs)
                )
        else:
            for part, ids in ops.distinct.blocks(backend, known, rows, draws, _BLOCK):
                drawn[part] = ids
        negatives[name] = drawn.numpy()
    return negatives


def _weighted_distinct(known: ops.Ragged, rows: Tensor, count: int, key: ops.Key) -> Tensor:
    """int32 [rows, count]: the first distinct ids of a stream of weighted draws.

    That is sampling without replacement. A row that is still short goes on with a longer stream.
    """
    found = torch.full((len(rows), count), -1, dtype=torch.int32)
    short, length = torch.arange(len(rows)), count
    while len(short):
        key, length = key.child("more"), max(count, min(2 * length, 4 * _BLOCK // len(short)))
        ids = torch.cat([found[short], known.draw_absent(rows[short], length, key[short]).int()], 1)
        ordered, places = ids.sort(stable=True)
        is_new = torch.zeros_like(ids, dtype=torch.bool)
        is_new.scatter_(1, places, ordered.diff(prepend=ordered.new_full((len(ids), 1), -1)) > 0)
        first = (~is_new).argsort(stable=True)[:, :count]
        found[short] = ids.masked_fill_(~is_new, -1).gather(1, first)
        short = short[found[short, -1] < 0]
    return found


def match_negatives(log: Log, splits: Mapping[str, Interactions], notes: list[str]) -> Negatives:
    """Put the negatives that files gave into the order of the held-out pairs.

    A split must have negatives for all of its pairs or for none.
    """
    negatives: Negatives = {}
    known = log.pair_keys(log.user, log.item)
    for given in log.negatives:
        listed = log.pair_keys(given.user, given.item)
        used = 0
        for name in HELD_OUT:
            wanted = log.pair_keys(splits[name].users, splits[name].items)
            if np.isin(wanted, listed).any():
                negatives[name] = _negatives_for(wanted, listed, given, log, name)
                used += len(wanted)
        if used == 0:
            raise DataError(
                f"{given.origin} names no validation or test pair. Give the source with the split "
                "that it was made for."
            )
        if used < len(listed):
            notes.append(
                f"Unused lines of {given.origin}, repeated or not held out: {len(listed) - used:,}."
            )
        if leaks := np.isin(log.pair_keys(given.user[:, None], given.negatives), known).sum():
            notes.append(f"Negatives in {given.origin} that their user has, kept: {leaks:,}.")
    return negatives


def _negatives_for(
    wanted: NDArray[np.int64], listed: NDArray[np.int64], given: GivenNegatives, log: Log, name: str
) -> NDArray[np.int32]:
    """Look up the negatives of the `wanted` pair keys. `listed` has the key of each file line."""
    distinct, line = np.unique(listed, return_index=True)
    if len(missing := np.setdiff1d(wanted, distinct)):
        user, item = divmod(missing[0], len(log.item_ids))
        raise DataError(
            f"{given.origin} has no line for {len(missing):,} {name} pairs, such as "
            f"({log.user_ids[user]},{log.item_ids[item]}). Add them, or set eval_negatives=100."
        )
    return given.negatives[line[np.searchsorted(distinct, wanted)]]
