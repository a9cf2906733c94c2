"""The options that decide the order of training pairs, and how their negatives are chosen."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from .. import ops, options
from ..core.ids import Ids
from ..core.mining import Mining
from ..core.pools import PoolRecipe, popularity_weights
from ..core.samplers import NegativeSampler, check_negatives
from ..errors import DataError
from .tables import Interactions, SplitLog

NegativesMethod = Literal["uniform", "popularity", "hard", "in_batch", "mixed"]
_MAX_CANDIDATES = 2**15  # the winner's number must fit in int16


@dataclass(frozen=True)
class NegativeOptions(options.Options):
    """docs/negatives.md describes each of them."""

    num_negatives: int
    negatives: NegativesMethod | NegativeSampler
    popularity_exponent: float
    item_weights: Any
    num_candidates: int
    distinct: bool
    skip_full_users: bool
    resample_every: int
    dislike_share: float
    is_shared: bool = False

    @classmethod
    def plain(cls, negatives: Any, popularity_exponent: float, size: int = 1) -> Self:
        """For a DataModule that has only these options, and nothing that needs single pairs."""
        return cls(size, negatives, popularity_exponent, None, 1, False, False, 1, 0, True)

    def check(self) -> None:
        options.whole_number("num_negatives", self.num_negatives, 0)
        if not isinstance(self.negatives, str | type | NegativeSampler):
            raise DataError(
                "negatives is the name of a method, or a NegativeSampler. Pass weights as "
                "item_weights."
            )
        check_negatives(self.negatives, NegativesMethod)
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
        if isinstance(self.negatives, NegativeSampler) and (by_weights or self.distinct):
            raise DataError(
                "A NegativeSampler makes its own choices, so item_weights and distinct=True would "
                "have no effect. Leave them out."
            )
        if options.number("dislike_share", self.dislike_share, 0) > 1:
            raise DataError(f"dislike_share must be from 0 to 1, not {self.dislike_share}.")
        if self.dislike_share and self.distinct:
            raise DataError(
                "distinct=True cannot go with dislike_share: a user may have too few dislikes. "
                "Leave one out."
            )
        if self._is_mined and self.resample_every == 0:
            raise DataError("negatives='hard' needs resample_every from 1: epoch 0 is not mined.")
        self._check_layout()

    def _check_layout(self) -> None:
        is_from_batch = self.negatives in ("in_batch", "mixed")
        if is_from_batch and not self.is_shared:
            raise DataError(f"negatives={self.negatives!r} needs layout='shared', which BPR has.")
        if self.is_shared and (self.negatives == "hard" or self.dislike_share):
            raise DataError(
                "Hard negatives and dislikes belong to one user, and layout='shared' has one pool "
                "for all. Leave them out, or set layout='grouped'."
            )
        if is_from_batch and self.distinct:
            raise DataError("A batch's positives can repeat. Leave distinct=True out.")
        if self.negatives == "in_batch" and self.item_weights is not None:
            raise DataError("negatives='in_batch' draws nothing. Leave item_weights out.")

    @property
    def pool(self) -> PoolRecipe:
        return PoolRecipe(self.negatives, self.num_negatives, self.distinct)

    @property
    def candidates(self) -> int:
        """How many items are drawn for each negative."""
        return self.num_candidates if self.negatives == "hard" else 1

    @property
    def draws_per_pair(self) -> int:
        return self.num_negatives * self.candidates

    @property
    def items_needed(self) -> int:
        """How many items a user must lack to be trained on."""
        if self.is_shared:  # a user who has every item only gets an empty row of the mask
            return int(self.skip_full_users)
        return self.draws_per_pair if self.distinct else min(self.num_negatives, 1)

    @property
    def _is_mined(self) -> bool:
        return self.negatives == "hard" and self.num_negatives > 0

    def mining(self) -> Mining:
        signature = "score_items(user [n], items [n, m]) -> scores [n, m]"
        settings = self.num_negatives, self.candidates, self.distinct, self.skip_full_users
        return Mining(signature if self._is_mined else None, settings)

    def weights(self, train: Interactions, data: SplitLog) -> NDArray[np.float64] | None:
        """[num_items], or None for uniform draws. Cold items get 0, to keep them unseen."""
        weights, is_cold = None, data.cold_items()
        if self.item_weights is not None:
            weights = _given_weights(self.item_weights, data.item_ids)
        elif self.negatives == "popularity":
            counts = np.bincount(train.items, minlength=len(data.item_ids))
            weights = popularity_weights(counts, self.popularity_exponent)
        if not is_cold.any():
            return weights
        if self.distinct:
            raise DataError(
                "distinct=True draws from the whole catalogue, so it cannot leave out cold items "
                f"such as {data.item_ids[int(is_cold.argmax())]!r}. Set distinct=False."
            )
        if not (weights := np.where(is_cold, 0, 1.0 if weights is None else weights)).any():
            raise DataError("item_weights are 0 for all but cold items, which are never drawn.")
        return weights


@dataclass(frozen=True)
class OrderOptions(options.Options):
    """`order` is as long as the epoch, so it is checked once the data is loaded."""

    reuse_order: bool
    order: Any

    def check(self) -> None:
        options.flag("reuse_order", self.reuse_order)


def _given_weights(given: Any, items: Ids) -> NDArray[np.float64]:
    if isinstance(given, Mapping) or hasattr(given, "iloc"):  # a pandas Series is keyed by id too
        by_id = {str(id_): weight for id_, weight in given.items()}
        ids = list(map(str, items.to_numpy().tolist()))
        if missing := [id_ for id_ in ids if id_ not in by_id]:
            raise DataError(f"item_weights lacks {len(missing):,} items, such as {missing[0]!r}.")
        given = [by_id[id_] for id_ in ids]
    wanted = f"item_weights must be {len(items):,} numbers in the order of item_ids, or keyed by id"
    try:
        weights = np.asarray(ops.to_numpy(given) if isinstance(given, Tensor) else given, float)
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
