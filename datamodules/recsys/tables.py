"""The host's tables of user-item data: the log as it was read, and the pairs of each split."""

from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from ..core.ids import Ids


@dataclass(frozen=True)
class GivenNegatives:
    """Evaluation negatives that were read from the file that `origin` names.

    Each held-out pair of `user` [n] and `item` [n] is ranked among its row of `negatives` [n, N].
    """

    origin: str
    user: NDArray[np.int32]
    item: NDArray[np.int32]
    negatives: NDArray[np.int32]


@dataclass(frozen=True)
class Log:
    """User-item interactions in any order, possibly with repeats. Each array is [n].

    Attributes:
        origin: A description of the source, for messages.
        value: None if the source has no values, in which case each value counts as 1.
        split: The index in SPLIT_NAMES of each row's split, if the source comes split.
        time: Microseconds since 1970, if the source has times and an option needs them.
    """

    origin: str
    user_ids: Ids
    item_ids: Ids
    user: NDArray[np.int32]
    item: NDArray[np.int32]
    value: NDArray[np.float32] | None = None
    split: NDArray[np.int8] | None = None
    time: NDArray[np.int64] | None = None
    negatives: tuple[GivenNegatives, ...] = ()

    def __len__(self) -> int:
        return len(self.user)

    def pair_keys(self, user: NDArray[np.int32], item: NDArray[np.int32]) -> NDArray[np.int64]:
        """Pack each (user, item) into one number, which sorts by user and then by item."""
        return user.astype(np.int64) * len(self.item_ids) + item

    def select(self, rows: NDArray[Any]) -> Self:
        """Return the rows that a mask or an index array selects."""
        columns = {field.name: getattr(self, field.name) for field in fields(self)}
        picked: dict[str, Any] = {
            name: column[rows] for name, column in columns.items() if isinstance(column, np.ndarray)
        }
        return replace(self, **picked)

    def without_unused_ids(self) -> Self:
        """Drop the users and items that no row or given negative has, and renumber the rest."""
        has_user, has_item = np.zeros(len(self.user_ids), bool), np.zeros(len(self.item_ids), bool)
        has_user[self.user] = has_item[self.item] = True
        for given in self.negatives:
            has_user[given.user] = has_item[given.item] = has_item[given.negatives] = True
        user_ids, user = self.user_ids.select(has_user)
        item_ids, item = self.item_ids.select(has_item)
        negatives = tuple(
            GivenNegatives(given.origin, user[given.user], item[given.item], item[given.negatives])
            for given in self.negatives
        )
        return replace(
            self,
            user_ids=user_ids,
            item_ids=item_ids,
            user=user[self.user],
            item=item[self.item],
            negatives=negatives,
        )


@dataclass(frozen=True)
class Interactions:
    """The user-item pairs of one split.

    Attributes:
        pairs: int32 [n, 2], sorted and distinct.
        values: float32 [n], or None if every value is 1.
        shape: The number of users and the number of items.
    """

    pairs: NDArray[np.int32]
    values: NDArray[np.float32] | None
    shape: tuple[int, int]

    def __len__(self) -> int:
        return len(self.pairs)

    @property
    def users(self) -> NDArray[np.int32]:
        return self.pairs[:, 0]

    @property
    def items(self) -> NDArray[np.int32]:
        return self.pairs[:, 1]

    def degrees(self) -> NDArray[np.int64]:
        """Count the items of each user: int64 [users]."""
        return np.bincount(self.users, minlength=self.shape[0])

    def select(self, mask: NDArray[np.bool_]) -> Self:
        values = None if self.values is None else self.values[mask]
        return replace(self, pairs=self.pairs.compress(mask, axis=0), values=values)

    def to_scipy(self) -> "scipy.sparse.csr_array[np.float32]":
        values = np.ones(len(self), np.float32) if self.values is None else self.values
        return scipy.sparse.csr_array((values, (self.users, self.items)), self.shape, copy=True)


@dataclass(frozen=True)
class SplitLog:
    """A source after it has been read, cleaned and split.

    Attributes:
        origin: A description of the source, for messages.
        splits: The pairs of "train", "val" and "test".
        negatives: int32 [held-out pairs, N] for each split that uses sampled evaluation.
        roles: The lines of the summary that say which column was taken for what.
    """

    origin: str
    user_ids: Ids
    item_ids: Ids
    splits: dict[str, Interactions]
    negatives: dict[str, NDArray[np.int32]]
    roles: list[str]
