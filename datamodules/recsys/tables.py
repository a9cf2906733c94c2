"""The host's tables of user-item data: the log as it was read, and the pairs of each split."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from ..core.ids import Ids
from ..core.splits import TRAIN
from ..ops.offsets import offsets_of, places_in_rows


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
        weight: Each row's weight in the loss, if `weight_column` asks for one.
        has_row_order: False for the entries of a matrix.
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
    weight: NDArray[np.float32] | None = None
    has_row_order: bool = True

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

    def pairs(self) -> "Interactions":
        """The rows of a log that is sorted, and has no repeats."""
        shape = len(self.user_ids), len(self.item_ids)
        return Interactions(
            np.stack([self.user, self.item], axis=1), self.value, shape, self.weight
        )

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
class Sequences:
    """User u's items in order, with any repeats, are `items[offsets[u]:offsets[u + 1]]`."""

    items: NDArray[np.int32]
    offsets: NDArray[np.int64]

    def rows(self, users: NDArray[np.int64] | list[int]) -> Self:
        """The sequences of `users`. That of -1 is empty."""
        entry, lengths = _entries_of(self.offsets, users)
        return type(self)(self.items[entry], offsets_of(lengths))

    def renumbered(self, items: NDArray[np.int64]) -> Self:
        """Give each item its index in `items`, in which -1 drops it."""
        new = items[self.items]
        return type(self)(new[new >= 0].astype(np.int32), offsets_of(new >= 0)[self.offsets])


def _entries_of(
    offsets: NDArray[np.int64], rows: Any
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The places of the entries of `rows` in a ragged table, and their lengths. -1 has none."""
    first = offsets[index := np.asarray(rows, np.int64)]
    lengths = np.where(index < 0, 0, offsets[index + 1] - first)
    return first.repeat(lengths) + places_in_rows(lengths), lengths


@dataclass(frozen=True)
class Interactions:
    """The user-item pairs of one split.

    Attributes:
        pairs: int32 [n, 2], sorted and distinct.
        values: float32 [n], or None if every value is 1.
        shape: The number of users and the number of items.
        weights: float32 [n], if `weight_column` asks for them.
        sequences: For a model that reads an order, each user's liked items in that order.
    """

    pairs: NDArray[np.int32]
    values: NDArray[np.float32] | None
    shape: tuple[int, int]
    weights: NDArray[np.float32] | None = None
    sequences: Sequences | None = None

    @classmethod
    def joined(cls, parts: Sequence["Interactions"]) -> "Interactions":
        """The pairs of all `parts`, which are disjoint and have one shape."""
        if len(filled := [part for part in parts if len(part)] or parts[:1]) == 1:
            return filled[0]

        def column(name: str) -> NDArray[np.float32] | None:
            given = [getattr(part, name) for part in filled]
            ones = [
                np.ones(len(p), np.float32) if c is None else c
                for p, c in zip(filled, given, strict=True)
            ]
            return None if all(c is None for c in given) else np.concatenate(ones)

        pairs = np.concatenate([part.pairs for part in filled])
        return cls(pairs, column("values"), filled[0].shape, column("weights")).sorted()[0]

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

    @cached_property
    def offsets(self) -> NDArray[np.int64]:
        """int64 [users + 1]: where each user's pairs start."""
        return self.users.searchsorted(np.arange(self.shape[0] + 1, dtype=np.int32))

    def rows(self, users: NDArray[np.int64] | list[int]) -> Self:
        """The table whose row i has the pairs of `users[i]`, or none if that is -1."""
        entry: Any
        if len(users) == 1:  # the usual call of a server, in which the steps below would show
            entry = slice(*self.offsets[users[0] : users[0] + 2].tolist() or [0])
            pairs = self.pairs[entry] * np.array([0, 1], np.int32)
        else:
            entry, lengths = _entries_of(self.offsets, users)
            row = np.arange(len(users), dtype=np.int32).repeat(lengths)
            pairs = np.stack([row, self.items[entry]], axis=1)
        values, weights = (c if c is None else c[entry] for c in (self.values, self.weights))
        sequences = self.sequences and self.sequences.rows(users)
        return type(self)(pairs, values, (len(users), self.shape[1]), weights, sequences)

    def select(self, mask: NDArray[np.bool_]) -> Self:
        values, weights = (c if c is None else c[mask] for c in (self.values, self.weights))
        return replace(
            self, pairs=self.pairs.compress(mask, axis=0), values=values, weights=weights
        )

    def is_liked(self) -> NDArray[np.bool_]:
        """A value of 0 or below is a dislike, or an impression with no click."""
        return np.ones(len(self), bool) if self.values is None else self.values > 0

    def liked(self) -> Self:
        """The pairs that are positives. If all are, this is the table itself."""
        if self.values is None or (is_liked := self.values > 0).all():
            return self
        return self.select(is_liked)

    def labels(self, binarize: bool) -> NDArray[np.float32] | None:
        """The values, or with `binarize` 1 for a positive and else 0. None stands for all 1."""
        if not binarize:
            return self.values
        return None if (is_liked := self.is_liked()).all() else is_liked.astype(np.float32)

    def sorted(self) -> tuple[Self, NDArray[np.int64]]:
        """Restore the order of pairs that have lost it. Also return each one's earlier place."""
        order = np.argsort(self.users.astype(np.int64) << 32 | self.items)
        values, weights = (c if c is None else c[order] for c in (self.values, self.weights))
        return replace(self, pairs=self.pairs[order], values=values, weights=weights), order

    def renumbered(
        self, users: NDArray[Any], items: NDArray[Any], shape: tuple[int, int]
    ) -> tuple[Self, NDArray[np.int64]]:
        """`sorted`, once `users` and `items` have given each index its new one. -1 drops a pair."""
        pairs = np.stack([users[self.users], items[self.items]], axis=1).astype(np.int32)
        return replace(self, pairs=pairs, shape=shape).select(pairs.min(1, initial=0) >= 0).sorted()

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
        inputs: With `split="users"`, the held-out users' pairs from which they are scored.
        left_out: The pairs that cleaning has dropped, if there are any. Users have seen them all
            the same. The log has ids of its own, as some were removed with their pairs. A dislike
            has the value 0, and is in the split TRAIN if training may know of it.
        holds_out_items: Whether val and test each have items of their own, by `split="items"`.
        items_without_pairs: bool [items], if there are item features, which can add such items.
        source_users: The sorted indices of the source's own users, if `ids` has kept others too.
    """

    origin: str
    user_ids: Ids
    item_ids: Ids
    splits: dict[str, Interactions]
    negatives: dict[str, NDArray[np.int32]]
    roles: list[str]
    inputs: Interactions
    left_out: Log | None
    holds_out_items: bool = False
    items_without_pairs: NDArray[np.bool_] | None = None
    source_users: NDArray[np.int32] | None = None

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.user_ids), len(self.item_ids)

    def ids(self, side: str) -> Ids:
        return self.user_ids if side == "user" else self.item_ids

    def items_of(self, *splits: str) -> NDArray[np.bool_]:
        """Mark the items that have a pair in any of these splits."""
        marked = np.zeros(len(self.item_ids), bool)
        for name in splits:
            marked[self.splits[name].items] = True
        return marked

    def cold_items(self) -> NDArray[np.bool_]:
        """Mark the items that stand for new arrivals. No user has passed them over yet."""
        if self.holds_out_items:
            return ~self.items_of("train")
        return self.items_of() if self.items_without_pairs is None else self.items_without_pairs

    def left_out_pairs(
        self, user_ids: Ids, item_ids: Ids, of_training: bool = False
    ) -> Interactions:
        """The left-out pairs that have these ids, in their indices."""
        shape = len(user_ids), len(item_ids)
        if (log := self.left_out) is None:
            return Interactions(np.zeros((0, 2), np.int32), None, shape)
        log = log.select(log.split == TRAIN) if of_training and log.split is not None else log
        places = user_ids.places_of(log.user_ids), item_ids.places_of(log.item_ids)
        return log.pairs().renumbered(*places, shape)[0]

    def training_dislikes(self) -> Interactions:
        """The pairs of training whose value is not above 0, or is below `min_value`."""
        left_out = self.left_out_pairs(self.user_ids, self.item_ids, of_training=True)
        parts = self.splits["train"], left_out
        return Interactions.joined([part.select(~part.is_liked()) for part in parts])

    def keeping(self, user_ids: Ids, item_ids: Ids) -> Self:
        """The same splits, in a numbering that starts with these ids."""
        user_ids, users = user_ids.followed_by(self.user_ids)
        item_ids, items = item_ids.followed_by(self.item_ids)
        change = users, items, (len(user_ids), len(item_ids))
        moved = {name: split.renumbered(*change) for name, split in self.splits.items()}
        left_out, own = self.left_out, self.source_users
        own = np.sort(users if own is None else users[own])
        if left_out is not None and self.user_ids.labels is None:  # the indices have not changed
            left_out = replace(left_out, user_ids=user_ids, item_ids=item_ids)
        return replace(
            self,
            user_ids=user_ids,
            item_ids=item_ids,
            splits={name: split for name, (split, _) in moved.items()},
            negatives={name: items[ids][moved[name][1]] for name, ids in self.negatives.items()},
            inputs=self.inputs.renumbered(*change)[0],
            left_out=left_out,
            source_users=own if len(own) < len(user_ids) else None,
        )
