"""How negative items are chosen: the options, the weights, and mining by the model."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .. import ops, options
from ..core.ids import Ids
from ..core.mining import Miners, ScoreFunction
from ..errors import DataError
from .tables import Interactions

NegativesMethod = Literal["uniform", "popularity", "hard"]
_MAX_CANDIDATES = 2**15  # the winner's number must fit in int16
# Scoring a candidate gathers its embedding, so mining takes a fraction of a chunk at a time.
_MINING_SHARE = 16


@dataclass(frozen=True)
class NegativeOptions:
    negatives: NegativesMethod
    popularity_exponent: float
    item_weights: Any
    num_candidates: int
    distinct: bool
    skip_full_users: bool

    def __post_init__(self) -> None:
        if not isinstance(self.negatives, str):
            raise DataError("negatives is the name of a method. Pass weights as item_weights.")
        options.one_of("negatives", self.negatives, NegativesMethod)
        options.number("popularity_exponent", self.popularity_exponent)
        options.flag("skip_full_users", self.skip_full_users)
        if options.whole_number("num_candidates", self.num_candidates, 1) > _MAX_CANDIDATES:
            raise DataError(f"num_candidates can be at most {_MAX_CANDIDATES:,}.")
        by_popularity, by_weights = self.negatives == "popularity", self.item_weights is not None
        if by_popularity and by_weights:
            raise DataError("item_weights replace negatives='popularity'. Leave one out.")
        if options.flag("distinct", self.distinct) and (by_popularity or by_weights):
            raise DataError(
                "distinct=True cannot go with weighted negatives: each draw would no longer "
                "follow the weights. Leave one out."
            )

    @property
    def candidates(self) -> int:
        """The items drawn for each negative."""
        return self.num_candidates if self.negatives == "hard" else 1

    def weights(self, train: Interactions, items: Ids) -> NDArray[np.float64] | None:
        """[num_items], or None for uniform draws."""
        if self.item_weights is not None:
            return _given_weights(self.item_weights, items)
        if self.negatives != "popularity":
            return None
        counts = np.bincount(train.items, minlength=len(items))
        exponent = self.popularity_exponent
        # Relative to the heaviest item, so that no exponent overflows.
        heaviest = counts.max() if exponent > 0 else counts[counts > 0].min()
        unseen = np.full(len(items), float(exponent == 0))
        return np.asarray(np.power(counts / heaviest, exponent, out=unseen, where=counts > 0))


def mine(
    backend: ops.Backend,
    table: ops.Ragged,
    draws: ops.Draws,
    candidates: int,
    score: ScoreFunction,
    chunk_size: int,
    miners: Miners,
) -> Tensor:
    """For each run of `candidates` draws, the number of the one that scores highest."""
    pairs = range(len(table.pairs))
    recipe = ops.Recipe("grouped", ops.Permutation.keyed(len(pairs), None), draws)
    dtype = torch.uint8 if candidates <= 256 else torch.int16
    winners = table.pairs.new_zeros((len(pairs), draws.per_pair // candidates), dtype=dtype)
    step = max(1, chunk_size // _MINING_SHARE // draws.per_pair)
    for start in miners.own(pairs[::step]):
        user, _, items = backend.sample(table, recipe, pairs[start : start + step])
        scores = score(user, items)
        found = list(scores.shape) if isinstance(scores, Tensor) else type(scores).__name__
        if found != list(items.shape):
            raise DataError(
                f"score_items must return one score per item, {list(items.shape)}, not {found}."
            )
        winners[start : start + step] = scores.reshape(len(user), -1, candidates).argmax(2)
    return miners.merge(winners.view(-1))


def _given_weights(given: Any, items: Ids) -> NDArray[np.float64]:
    if isinstance(given, Mapping) or hasattr(given, "iloc"):  # a pandas Series is keyed by id too
        by_id = {str(id_): weight for id_, weight in given.items()}
        ids = list(map(str, items.to_numpy().tolist()))
        if missing := [id_ for id_ in ids if id_ not in by_id]:
            raise DataError(f"item_weights lacks {len(missing):,} items, such as {missing[0]!r}.")
        given = [by_id[id_] for id_ in ids]
    wanted = f"item_weights must be {len(items):,} numbers in the order of item_ids, or keyed by id"
    try:
        weights = np.asarray(given.numpy(force=True) if isinstance(given, Tensor) else given, float)
    except (TypeError, ValueError) as error:
        raise DataError(f"{wanted}.") from error
    if weights.shape != (len(items),):
        raise DataError(f"{wanted}, not of shape {list(weights.shape)}.")
    if not (is_good := np.isfinite(weights) & (weights >= 0)).all():
        at = int(is_good.argmin())
        raise DataError(
            f"item_weights gives {items[at]!r} {weights[at]}. It must be finite, from 0."
        )
    if not weights.any():
        raise DataError("item_weights are all 0, so no negative can be drawn.")
    return weights
