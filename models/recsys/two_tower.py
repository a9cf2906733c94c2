"""A two-tower retrieval model over ids, histories and side features."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import scipy.sparse
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from freshbatch import ops, options
from freshbatch.errors import DataError
from freshbatch.ops import host
from freshbatch.ops.offsets import places_in_rows
from freshbatch.ops.runs import upload
from freshbatch.ops.tiles import DotProducts, Scores
from freshbatch.recsys.tables import Interactions

from ..common.bags import Bags, sum_bags
from ..common.embedding import lookup, row_dots
from ..common.softmax_loss import sampled_softmax
from ..common.stored_vectors import StoresVectors
from .feature_recommender import FeatureRecommender
from .history import HistoryRecommender
from .serving import Route
from .shared_loss import PoolBatch, rows_of, weights_of
from .tower import Tower

# An item's bias starts at this times the log of its popularity, which saves the first epochs.
_PRIOR = 0.5
# This is added to squared lengths, so that an empty vector has a gradient of an ordinary size.
_TINY = 1e-2
_NEVER = 1e4  # a log_q that takes an entry out of the softmax


@dataclass(frozen=True)
class _History(ops.Movable):
    """Users' items, each weighing `scale` [users], which is one over the root of their number."""

    table: ops.Ragged
    ids: Tensor
    weights: Tensor
    scale: Tensor
    width: int

    @classmethod
    def of(cls, pairs: Interactions, most: int) -> Self:
        """A user who has more than `most` items keeps that many, at even steps."""
        lengths = pairs.degrees()
        if (lengths > most).any():
            place, length = places_in_rows(lengths), lengths[pairs.users]
            pairs, lengths = pairs.select(place * most % length < most), lengths.clip(max=most)
        scale = (lengths.clip(min=1) ** -0.5).astype(np.float32)
        arrays = pairs.items.copy(), scale[pairs.users], scale
        ids, weights, scales = map(torch.from_numpy, arrays)
        table = ops.Ragged.from_sorted(pairs.pairs, pairs.shape)
        return cls(table, ids, weights, scales, int(lengths.max(initial=0)))

    def sums(self, items: Tensor, mean: Tensor, rows: Tensor) -> Tensor:
        """[n, dim]: the weighted sum of `items - mean` over each of `rows`."""
        offsets = self.table.offsets
        total = (offsets[rows + 1] - offsets[rows]) * self.scale[rows]
        sums = sum_bags(items, Bags(self.ids, self.weights, offsets, self.width), rows)
        return torch.addr(sums, total.to(sums.dtype), mean.to(sums.dtype), alpha=-1)


class TwoTower(FeatureRecommender, HistoryRecommender, StoresVectors):
    """Scores a pair by the cosine of its two vectors over `temperature`, plus the item's bias.

    An item's vector is the sum of its id's and its features'. A user's is the sum of their id's,
    their features' and their items'. It trains on `layout="shared"` by `sampled_softmax`, and takes
    histories and features from the DataModule. With no Trainer, call `take_ids(datamodule)` before
    you make the optimiser.

    Args:
        dim: The width of the vectors.
        temperature: What cosines are divided by.
        max_history: The most items that describe a user. 0 leaves histories out.
        id_dropout: How often training hides a user's id, or the id of an item that has features,
            so that the model learns to do without for new ones.
        lr: Adam's learning rate.
        lr_decay: What each epoch multiplies the learning rate by.
        k: The cut-offs of the validation and test metrics.
        top_k: The length of the lists that `trainer.predict` gives.

    Example:
        >>> model = TwoTower(num_users=3, num_items=5)
        >>> model.set_history(scipy.sparse.eye_array(3, 5))
        >>> model.score_all(torch.tensor([0, 2])).shape
        torch.Size([2, 5])
    """

    _SCORES_HISTORIES = True
    popularity: Tensor

    def __init__(
        self,
        num_users: int,
        num_items: int,
        *,
        dim: int = 256,
        temperature: float = 0.1,
        max_history: int = 512,
        id_dropout: float = 0.25,
        lr: float = 0.02,
        lr_decay: float = 0.8,
        k: int | Sequence[int] = (10, 20),
        top_k: int = 10,
    ) -> None:
        super().__init__(num_users, num_items, k=k, top_k=top_k)
        self.dim = options.whole_number("dim", dim, 1)
        self.temperature = options.number("temperature", temperature, 1e-3)
        self.max_history = options.whole_number("max_history", max_history, 0)
        self.id_dropout = options.fraction("id_dropout", id_dropout)
        self._set_learning_rate(lr, lr_decay)
        # An item's last entry is its bias.
        self.users, self.items = Tower(self.num_users, dim), Tower(self.num_items, dim + 1)
        # Each item's training pairs, as a multiple of the mean.
        self.register_buffer("popularity", torch.zeros(self.num_items))
        self._history: _History | None = None
        self._next_counts: NDArray[Any] | None = None

    def user_vectors(self, user: Tensor) -> Tensor:
        return self._user_and_item_vectors(user)[0]

    def item_vectors(self) -> Tensor:
        return self._item_tables()[2]

    def training_step(self, batch: PoolBatch, batch_idx: int) -> Tensor:
        if not isinstance(batch, PoolBatch):
            raise DataError(
                f"{type(self).__name__} trains on shared negatives. Use BPRDataModule or "
                "UserBatchDataModule with layout='shared'."
            )
        history = self._history_on_device()
        self._begin_training()
        (user, row, mask), pos, neg = _distinct_users(batch), batch.pos, batch.neg
        items, bias, mean = self._raw_items()
        users = self._own_part(user) + history.sums(items, mean, user)
        # Neither the users' lengths nor their differences below would survive half precision.
        users, items = (v.to(torch.promote_types(v.dtype, torch.float32)) for v in (users, items))
        lengths, squares = _squared_lengths(items).sqrt(), _squared_lengths(users)

        # A positive is scored by the user's vector without that item, as it would be in use.
        share = history.scale[user[row]] * history.table.contains(user[row], pos)
        with torch.autocast(items.device.type, enabled=False):
            dots = row_dots(lookup(users, row), items, pos[:, None])[:, 0]
        length, own_bias = lookup(torch.cat([lengths, bias], 1), pos).unbind(1)
        removed = share * (length.square() - _TINY)
        rest = lookup(squares, row)[:, 0] - share * (2 * dots - removed)
        cosines = (dots - removed) / (length * rest.clamp(min=_TINY).sqrt())

        queries = users * (squares.rsqrt() / self.temperature)
        pool = lookup(items, neg) / lookup(lengths, neg)
        neg_scores = torch.addmm(lookup(bias, neg).T.to(pool.dtype), queries, pool.T)
        # No user has passed over an item that is still new, so it must not learn from that.
        log_q = batch.log_q.where(self.items.is_trained[neg], _NEVER)
        pos_scores = cosines / self.temperature + own_bias
        loss = sampled_softmax(
            pos_scores, neg_scores, mask, log_q, row=row, weight=weights_of(batch)
        )
        self._log_loss(loss, len(pos))
        return loss

    def _begin_training(self) -> None:
        super()._begin_training()
        if (counts := self._next_counts) is not None:
            relative = (counts / max(counts[counts > 0].mean(), 1)).astype(np.float32)
            self.popularity.copy_(upload(relative, self.device))
            self._next_counts = None

    def _own_part(self, user: Tensor) -> Tensor:
        """[n, dim]: what the ids and the features of `user` give. -1 is a user who has neither."""
        features = self._features("user")
        can_do_without = self.max_history > 0 or features is not None
        vectors: Tensor = self.users(user, features, self.id_dropout * can_do_without)
        return vectors

    def _raw_items(self) -> tuple[Tensor, Tensor, Tensor]:
        """All items' vectors [N, dim] and biases [N, 1], and the mean vector of a training pair.

        Histories leave that mean out. It would otherwise swamp what sets their users apart.
        """
        features = self._features("item")
        whole = self.items(None, features, self.id_dropout * (features is not None))
        items, bias = whole[:, :-1].contiguous(), whole[:, -1:]
        popularity = functional.pad(self.popularity, (0, len(items) - len(self.popularity)))
        # An item of which nothing is known comes last, and one that has features is an average one.
        unknown = 1.0 if features is not None else torch.finfo(torch.float32).tiny
        prior = _PRIOR * popularity.float().where(popularity > 0, unknown).log()
        mean = (popularity / popularity.sum().clamp(min=1)) @ items
        return items, bias + prior[:, None], mean

    def _item_tables(self) -> tuple[Tensor, Tensor, Tensor]:
        """`_raw_items` with the final vectors last. Evaluation reuses them for all its batches."""

        def build() -> tuple[Tensor, Tensor, Tensor]:
            items, bias, mean = self._raw_items()
            units = items * _squared_lengths(items).rsqrt()
            return items, mean, torch.cat([units, bias.to(units.dtype)], 1)

        if self.training or torch.is_grad_enabled():
            return build()
        return self._derived.get("items", self, [self._features("item")], build)

    def _finished(self, users: Tensor) -> Tensor:
        """The final vectors [n, dim + 1], whose last entry picks up the item's bias."""
        users = users * (_squared_lengths(users).rsqrt() / self.temperature)
        return functional.pad(users, (0, 1), value=1)

    def _user_and_item_vectors(self, user: Tensor) -> tuple[Tensor, Tensor]:
        items, mean, vectors = self._item_tables()
        if not self._has_history and (stored := self._vectors_from_checkpoint()) is not None:
            of_history = stored[user]
        else:
            of_history = self._history_on_device().sums(items, mean, user)
        return self._finished(self._own_part(user) + of_history).to(vectors.dtype), vectors

    def _history_on_device(self) -> _History:
        self._require_history()
        assert self._history is not None
        if self._history.ids.device != self.device:
            with torch.inference_mode(False):
                self._history = self._history.to(self.device)
        return self._history

    def _use_history(self, pairs: "scipy.sparse.csr_array[np.float32]") -> None:
        table = np.stack(pairs.nonzero(), axis=1).astype(np.int32)
        self._history = _History.of(Interactions(table, None, pairs.shape), self.max_history)
        self._next_counts = np.bincount(pairs.indices, minlength=self.num_items)

    def _use_data(self, datamodule: Any, *stage: str) -> None:
        super()._use_data(datamodule, *stage)
        if hasattr(datamodule, "matrix"):  # histories may have more, such as held-out users' input
            liked = datamodule.matrix("train") > 0
            self._next_counts = np.bincount(liked.indices, minlength=self.num_items)

    def _vectors_from_graph(self) -> Tensor | None:
        """What each user's history adds to their vector."""
        if not self._has_history:
            return None
        history = self._history_on_device()
        everyone = torch.arange(len(history.table), device=self.device)
        return history.sums(*self._item_tables()[:2], everyone)

    def _has_own_scores(self) -> NDArray[np.bool_]:
        def find() -> NDArray[np.bool_]:
            known = self._served_ids().trained["user"] | self._is_described("user")
            if self._has_history and self.max_history:
                known[: len(self._has_items)] |= self._has_items
            known[len(self.users.ids) :] = False  # `_routes` has another way for newer ones
            return known

        return self._derived.get("known users", None, [self._numbering], find)

    def _item_space(self) -> Tensor:
        return self.item_vectors()[:, :-1].float()

    def _routes(self, users: list[int], num_liked: list[int], has_data: bool) -> list[Route]:
        counts = num_liked if self.max_history else [0] * len(users)
        routes, is_described = super()._routes(users, counts, has_data), self._is_described("user")
        return [
            Route.FROM_HISTORY
            if count or (route is Route.POPULAR and user >= 0 and is_described[user])
            else route
            for route, user, count in zip(routes, users, counts, strict=True)
        ]

    def _scores_by(self, route: Route, users: list[int], seen: Interactions) -> Scores:
        if route is not Route.FROM_HISTORY:
            return super()._scores_by(route, users, seen)
        history = _History.of(seen.liked(), self.max_history).to(self.device)
        (items, mean, vectors), rows = (
            self._item_tables(),
            torch.arange(len(users), device=self.device),
        )
        own = self._own_part(upload(np.array(users), self.device))
        return DotProducts(self._finished(own + history.sums(items, mean, rows)), vectors)


def _squared_lengths(vectors: Tensor) -> Tensor:
    return torch.linalg.vecdot(vectors, vectors)[:, None] + _TINY  # type: ignore[no-any-return]


def _distinct_users(batch: PoolBatch) -> tuple[Tensor, Tensor, Tensor]:
    """The users to score, the row among them of each positive, and their rows of the mask.

    A large batch has a user many times. Only a CPU can drop the repeats without waiting.
    """
    if (row := rows_of(batch)) is not None:
        return batch.user, row, batch.neg_mask
    if not host.is_readable(batch.user):
        return batch.user, torch.arange(len(batch.user), device=batch.user.device), batch.neg_mask
    found = np.unique(batch.user.numpy(), return_index=True, return_inverse=True)
    user, first, row = map(torch.from_numpy, found)
    return user, row, ops.take_rows(batch.neg_mask, first)
