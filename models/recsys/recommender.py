"""The base class of all recommenders, which evaluates, predicts and scores negatives for them."""

import warnings
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from freshbatch import options
from freshbatch.compat import attached_trainer
from freshbatch.errors import DataError
from freshbatch.io.parts import HELD_OUT
from freshbatch.ops import Ragged, host
from freshbatch.ops.tiles import DotProducts, ScoredRows, Scores
from freshbatch.ops.top_k import TopK, top_unseen
from freshbatch.recsys.batches import (
    CandidateBatch,
    PredictBatch,
    RankingBatch,
    SparsePredictBatch,
    SparseRankingBatch,
)
from freshbatch.recsys.predictions import Recommendations
from freshbatch.recsys.sequences.batches import SequenceEvalBatch
from freshbatch.recsys.tables import Interactions
from freshbatch.recsys.user_item import UserItemDataModule

from ..common import overrides
from ..common.base import TRAIN_LOSS
from ..common.embedding import lookup, row_dots
from ..common.metrics import RankingMetrics
from ..common.overrides import Method
from .cold_users import ColdUsers, MendedScores
from .coverage import Coverage
from .ranking import evaluated_lists
from .serving import ServesItems
from .window_scores import window_scores

EvalBatch = RankingBatch | SparseRankingBatch | CandidateBatch | SequenceEvalBatch


class Recommender(ServesItems):
    """Subclass this to get ranking metrics, hard negatives, predictions, checkpoints and serving.

    Override `user_vectors` and `item_vectors`, or else `score_all`, and write a `training_step`
    that returns the loss. Its mean over each epoch is logged as `train/loss`, unless the step logs
    that name itself. The constructor's settings are saved for `load_from_checkpoint`. The optimiser
    is Adam at the rate `self.lr` (0.01), which each epoch multiplies by `self.lr_decay` (1).

    Args:
        k: The cut-offs of the `val/` and `test/` metrics.
        top_k: The length of the lists that `trainer.predict` gives.

    Example:
        >>> class TwoTables(Recommender):
        ...     def __init__(self, num_users, num_items, dim=32):
        ...         super().__init__(num_users, num_items)
        ...         self.users = torch.nn.Embedding(num_users, dim)
        ...         self.items = torch.nn.Embedding(num_items, dim)
        ...
        ...     def user_vectors(self, user):
        ...         return self.users(user)
        ...
        ...     def item_vectors(self):
        ...         return self.items.weight
        ...
        ...     def training_step(self, batch, batch_idx):
        ...         user, pos, neg = batch
        ...         scores = self.score_items(user, torch.stack([pos, neg], dim=1))
        ...         return functional.softplus(scores[:, 1] - scores[:, 0]).mean()
        >>> TwoTables(num_users=3, num_items=5).score_all(torch.tensor([0, 2])).shape
        torch.Size([2, 5])
    """

    # Whether `forward(user, item)` gives the scores, so that they must follow an override of it.
    _FORWARD_SCORES_PAIRS: ClassVar[bool] = False
    _logs_own_loss = False

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        parent = overrides.parent_of(cls, Recommender)
        _follow_overrides(cls, parent)
        if overrides.overridden(cls, parent, "training_step"):
            _count_returned_loss(cls)

    def __init__(
        self, num_users: int, num_items: int, *, k: int | Sequence[int] = (10, 20), top_k: int = 10
    ) -> None:
        super().__init__()
        if not _has_vectors(type(self)) and type(self).score_all is Recommender.score_all:
            raise DataError(
                f"{type(self).__name__} cannot score items. Override both user_vectors(user) and "
                "item_vectors(), or else score_all(user)."
            )
        self.num_users = options.whole_number("num_users", num_users, 1)
        self.num_items = options.whole_number("num_items", num_items, 1)
        self.top_k = options.whole_number("top_k", top_k, 1)
        self.ranking_metrics = RankingMetrics(k)
        self.coverage = Coverage(self.num_items, k)

    def user_vectors(self, user: Tensor) -> Tensor:
        """The vectors [B, dim] of `user` [B]. A score is a dot product with an item's vector."""
        raise DataError(f"{type(self).__name__} has no user vectors. Use score_all(user).")

    def item_vectors(self) -> Tensor:
        """The vectors [num_items, dim] of all items."""
        raise DataError(f"{type(self).__name__} has no item vectors. Use score_all(user).")

    def score_all(self, user: Tensor) -> Tensor:
        """Every item's score for each of `user` [B], as [B, num_items]. Higher is better."""
        return functional.linear(*self._user_and_item_vectors(user))

    def score_items(self, user: Tensor, items: Tensor) -> Tensor:
        """The scores [B, M] of `items` [B, M] for `user` [B], for mining and sampled evaluation."""
        if not _has_vectors(type(self)):
            return self.score_all(user).gather(1, items)
        users, table = self._user_and_item_vectors(user)
        # Only a table of weights can take a sparse gradient, not one that was computed from them.
        return row_dots(users, table, items, self.sparse and table.is_leaf)

    def validation_step(self, batch: EvalBatch, batch_idx: int) -> None:
        if isinstance(batch, SequenceEvalBatch) and batch.candidates is not None:
            label = torch.zeros_like(batch.candidates, dtype=torch.float32)
            label[:, 0].fill_(1)
            self._rank_candidates(batch, batch.candidates, label)
        elif isinstance(batch, SparseRankingBatch | SequenceEvalBatch):
            depth = max(*self.ranking_metrics.k, *self.coverage.k)
            target: Any = batch.target
            if isinstance(target, Tensor):
                target = Ragged.of_single_ids(target, self.num_items)
            judged, lists = evaluated_lists(self._tiled_scores(batch), target, batch.seen, depth)
            self.ranking_metrics.update(judged, target)
            self.coverage.update(ids=lists)
        elif batch[1].dtype == torch.bool:
            user, target, seen = batch
            scores = self._dense_scores(user)
            self.ranking_metrics.update(scores, target, seen)
            self.coverage.update(scores, seen)
        else:
            _, candidates, label = batch
            self._rank_candidates(batch, candidates, label)

    def test_step(self, batch: EvalBatch, batch_idx: int) -> None:
        self.validation_step(batch, batch_idx)

    def on_validation_epoch_end(self) -> None:
        self._log_ranking("val")

    def on_test_epoch_end(self) -> None:
        self._log_ranking("test")

    def on_predict_start(self) -> None:
        datamodule = self._trainer_datamodule()
        self._user_ids = getattr(datamodule, "user_ids", np.arange(self.num_users))
        self._item_ids = getattr(datamodule, "item_ids", np.arange(self.num_items))

    def predict_step(
        self, batch: PredictBatch | SparsePredictBatch | SequenceEvalBatch, batch_idx: int
    ) -> Recommendations:
        if isinstance(batch, SparsePredictBatch | SequenceEvalBatch):
            best = TopK.of(self._tiled_scores(batch), self.top_k, batch.seen)
            self._refuse_nan(best.nans)
            score, item = best.result()
        else:
            scores = self._dense_scores(batch[0]).float()
            self._refuse_nan(scores.isnan())
            score, item = top_unseen(scores, batch[1], self.top_k)
        return self._with_source_ids(batch[0], item, score.float())

    def log(self, name: str, *args: Any, **kwargs: Any) -> None:
        """Lightning's method. A subclass that logs `train/loss` replaces the automatic figure."""
        if name == TRAIN_LOSS:
            self._logs_own_loss = True
        super().log(name, *args, **kwargs)

    @host.uncompiled
    def _with_source_ids(self, user: Tensor, item: Tensor, score: Tensor) -> Recommendations:
        on_host = item.cpu().numpy()
        item_id = self._item_ids[on_host].astype(object)
        item_id[on_host < 0] = None
        return Recommendations(user, item, score, self._user_ids[user.cpu().numpy()], item_id)

    @property
    def _can_export(self) -> bool:
        """False if it is certain, even before training, that the scores are no dot products."""
        return overrides.is_unchanged(self, "score_all")

    @property
    def _takes_sparse_batches(self) -> bool:
        """A metric that a subclass has put in place of ours may read dense scores only."""
        return (type(self.ranking_metrics), type(self.coverage)) == (RankingMetrics, Coverage)

    def _rank_candidates(self, batch: Any, candidates: Tensor, label: Tensor) -> None:
        scores = self._candidate_scores(batch, candidates)
        self.ranking_metrics.update(scores, label)
        self.coverage.update(scores, candidates=candidates)

    def _candidate_scores(self, batch: Any, candidates: Tensor) -> Tensor:
        if (cold := self._cold_users()) is not None and isinstance(batch, SequenceEvalBatch):
            parts = torch.arange(len(candidates), device=self.device).split(self._rows_at_once())
            chosen = [
                window_scores(self, batch, rows).gather(1, candidates[rows]) for rows in parts
            ]
            return torch.cat(chosen)
        scores = self.score_items(batch[0], candidates)
        return scores if cold is None else cold.replace_chosen(scores, batch[0], candidates)

    def _check_catalogue(self, seen: Ragged) -> None:
        if seen.num_ids != self.num_items:
            raise DataError(
                f"{type(self).__name__} was built for {self.num_items:,} items, but the data has "
                f"{seen.num_ids:,}."
            )

    def _tiled_scores(self, batch: Any) -> Scores:
        """The scores of `score_all`, in tiles."""
        self._check_catalogue(batch.seen)
        is_evaluation = isinstance(batch, SequenceEvalBatch) and batch.target is not None
        if (cold := self._cold_users()) is not None and is_evaluation:
            rows = torch.arange(len(batch.user), device=self.device)
            score = partial(window_scores, self, batch)
            return ScoredRows(score, rows, self.num_items, self._rows_at_once())
        scores = self._scores_of(batch.user)
        return scores if cold is None else MendedScores(scores, batch.user, cold)

    def _dense_scores(self, user: Tensor) -> Tensor:
        scores, cold = self.score_all(user), self._cold_users()
        return scores if cold is None else cold.replace(scores, user)

    @host.uncompiled
    def _cold_users(self) -> ColdUsers | None:
        """What replaces the scores of the users that training never saw, if there are any."""
        trainer, numbering = attached_trainer(self), self._numbering
        datamodule = trainer and self._trainer_datamodule()
        if trainer is None or numbering is None or not isinstance(datamodule, UserItemDataModule):
            return None
        data, sizes = datamodule._split_log, tuple(map(len, numbering.ids.values()))
        # A user's own scores may come from features, and be good ones for a user with no pairs.
        is_ours = overrides.is_unchanged(self, "score_all", "score_items", "user_vectors")
        if not (is_ours or len(data.inputs)) or {sizes, data.shape} != {
            (self.num_users, self.num_items)
        }:
            return None

        def history() -> Interactions:
            held_out = [data.splits[name] for name in HELD_OUT] if trainer.predicting else []
            return Interactions.joined([data.splits["train"], data.inputs, *held_out])

        sources = data, numbering, trainer.state.stage
        return self._derived.get("cold users", self, sources, lambda: ColdUsers.of(self, history))

    def _as_dot_products(self, user: Tensor) -> DotProducts | None:
        return DotProducts(*self._user_and_item_vectors(user))

    def _user_and_item_vectors(self, user: Tensor) -> tuple[Tensor, Tensor]:
        """The vectors of `user` and those of all items."""
        users, items = vectors = (
            _vectors(self, "user_vectors", user),
            _vectors(self, "item_vectors"),
        )
        are_tensors = all(isinstance(part, Tensor) for part in vectors)
        is_table = are_tensors and items.ndim == 2 and len(items) == self.num_items
        if not is_table or users.shape != (*user.shape, items.shape[1]):
            found = [list(v.shape) if isinstance(v, Tensor) else type(v).__name__ for v in vectors]
            raise DataError(
                f"{type(self).__name__}'s user_vectors and item_vectors must return tensors "
                f"[{user.numel()}, dim] and [{self.num_items}, dim], not {found[0]} and {found[1]}."
            )
        return vectors

    def _overrides_vectors(self, parent: "type[Recommender]") -> bool:
        """Whether a subclass has changed the vectors, so that `parent` can take no shortcut."""
        cls = type(self)
        return (
            cls.user_vectors is not parent.user_vectors
            or cls.item_vectors is not parent.item_vectors
        )

    def _dot_pairs(self, user: Tensor, item: Tensor) -> Tensor:
        """The dot product of each pair's vectors. `user` and `item` broadcast."""
        users, items = self._user_and_item_vectors(user.flatten())
        return (users.reshape(*user.shape, items.shape[1]) * lookup(items, item)).sum(-1)

    def _log_ranking(self, stage: str) -> None:
        self._derived.clear()  # training has better uses for the memory
        shown = f"ndcg@{self.ranking_metrics.k[0]}"
        for metric in (self.ranking_metrics, self.coverage):
            self._log_metrics(metric, shown, f"{stage}/")


def _count_returned_loss(cls: type[Recommender]) -> None:
    """Make the `training_step` of `cls` count its loss towards `train/loss`.

    A hook after the batch would be too late, because callbacks save their checkpoints before it.
    """
    steps = [vars(base)["training_step"] for base in cls.__mro__ if "training_step" in vars(base)]
    if any(map(overrides.is_ours, steps)):  # the steps of our models count their own losses
        return
    step = cls.training_step

    @overrides.wrapping(step)
    def counting(model: Recommender, /, *args: Any, **kwargs: Any) -> Any:
        output = step(model, *args, **kwargs)
        loss = output.get("loss") if isinstance(output, Mapping) else output
        is_outermost = type(model).training_step is counting
        is_mean = isinstance(loss, Tensor) and loss.numel() == 1
        if loss is not None and is_mean and is_outermost and not model._logs_own_loss:
            model._log_loss(loss.reshape(()), _batch_size(args[0] if args else None))
        return output

    cls.training_step = counting  # type: ignore[method-assign]


def _batch_size(batch: Any) -> int:
    """The length of a batch's first column. Batches of other forms all weigh the same."""
    first = batch[0] if isinstance(batch, tuple | list) and batch else None
    return len(first) if isinstance(first, Tensor) and first.ndim else 1


def _has_vectors(cls: type[Recommender]) -> bool:
    """Whether the scores are dot products. For a subclass of our models, the parent decides."""
    ours = _our_ancestor(cls)
    owner = cls if ours is Recommender else ours
    return (
        owner.user_vectors is not Recommender.user_vectors
        and owner.item_vectors is not Recommender.item_vectors
    )


def _our_ancestor(cls: type[Recommender]) -> type[Recommender]:
    return next(base for base in cls.__mro__ if overrides.is_ours(base))


def _vectors(model: Recommender, name: str, *user: Tensor) -> Any:
    """Call the model's method `name`, unless a subclass of ours has given the name to a helper.

    A helper that exports vectors returns arrays, or tensors that training could not learn through.
    """
    own, ours = getattr(type(model), name), getattr(_our_ancestor(type(model)), name)
    if own is ours or ours is getattr(Recommender, name):
        return own(model, *user)
    vectors = own(model, *user) if overrides.takes(own, *["user"] * len(user)) else None
    if isinstance(vectors, Tensor) and (vectors.requires_grad or not torch.is_grad_enabled()):
        return vectors
    inherited = ours(model, *user)
    if isinstance(vectors, Tensor) and not inherited.requires_grad:
        return vectors
    warnings.warn(
        f"{type(model).__name__}.{name} does not give a tensor with a gradient, so the model uses "
        "its parent's vectors. To freeze weights, call requires_grad_(False) on them.",
        stacklevel=1,
    )
    return inherited


def _follow_overrides(cls: type[Recommender], parent: type[Recommender]) -> None:
    """Make the scoring methods that `cls` inherits agree with those that it overrides."""
    own = overrides.overridden(cls, parent, "forward", "score_all", "score_items")
    already_gathers = cls.score_items is Recommender.score_items and not _has_vectors(cls)
    if "score_all" in own and "score_items" not in own and not already_gathers:
        overrides.follow(cls, "score_all", {"score_items": _items_from_all})
    is_pair_scorer = parent._FORWARD_SCORES_PAIRS and overrides.takes(cls.forward, "user", "item")
    if "forward" in own and is_pair_scorer:
        derivations: dict[str, overrides.Derivation] = {
            "score_all": _all_from_pairs,
            "score_items": _items_from_pairs,
        }
        overrides.follow(cls, "forward", derivations, keep=own)


def _items_from_all(model: Recommender, score_all: Method, user: Tensor, items: Tensor) -> Tensor:
    scores: Tensor = score_all(user)
    return scores.gather(1, items)


def _items_from_pairs(
    model: Recommender, forward: Method, user: Tensor, items: Tensor
) -> Tensor | None:
    return overrides.score_each(forward, user[:, None], items)


def _all_from_pairs(model: Recommender, forward: Method, user: Tensor) -> Tensor | None:
    return _items_from_pairs(
        model, forward, user, torch.arange(model.num_items, device=user.device)
    )
