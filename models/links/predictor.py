"""The base class of link models, with their scores and their evaluation."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from freshbatch import options
from freshbatch.errors import DataError
from freshbatch.limits import EVAL_CELLS
from freshbatch.links.batches import (
    LinkCandidateBatch,
    LinkEvalBatch,
    LinkPredictBatch,
    SparseLinkEvalBatch,
    SparseLinkPredictBatch,
)
from freshbatch.links.datamodule import LinkDataModule
from freshbatch.links.predictions import LinkPrediction
from freshbatch.ops.filtered_rank import filtered_rank
from freshbatch.ops.tiles import DotProducts, check_filters
from freshbatch.ops.top_k import TopK, top_unseen

from ..common import overrides
from ..common.fast_step import replayable
from ..common.overrides import Method
from .losses import LinkLosses, TrainingBatch
from .metrics import LinkPairMetrics, LinkRankMetrics

EvalBatch = LinkEvalBatch | SparseLinkEvalBatch | LinkCandidateBatch

_OGB_CUTOFFS = (20, 50, 100)  # those of ogbl-ddi, ogbl-collab and ogbl-ppa


class LinkPredictor(LinkLosses, ABC):
    """Scores a triple as the dot product of one end's vector with a query made from the rest.

    Evaluation and predictions follow a subclass's `embed`, `forward`, `score_tails` or
    `score_heads`. Of these, training reads `embed` only.
    """

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        parent = overrides.parent_of(cls, LinkPredictor)
        own = overrides.overridden(cls, parent, "forward", "score_tails", "score_heads")
        if "score_tails" in own:
            overrides.follow(cls, "score_tails", {"_score_triples": _triples_from_tails})
        if "forward" in own and overrides.takes(cls.forward, "head", "relation", "tail"):
            derivations: dict[str, overrides.Derivation] = {
                "_score_triples": _triples_from_forward,
                "score_tails": _tails_from_forward,
                "score_heads": _heads_from_forward,
            }
            overrides.follow(cls, "forward", derivations, keep=own)

    def __init__(
        self,
        num_entities: int,
        *,
        dim: int,
        lr: float,
        lr_decay: float,
        k: int | Sequence[int],
        top_k: int,
    ) -> None:
        super().__init__()
        self.num_entities = options.whole_number("num_entities", num_entities, 1)
        self.dim = options.whole_number("dim", dim, 1)
        self._set_learning_rate(lr, lr_decay)
        self.top_k = options.whole_number("top_k", top_k, 1)
        self.val_ranks = LinkRankMetrics(k, "val/")
        self.val_pairs = LinkPairMetrics("val/")
        self.test_ranks = LinkRankMetrics(k, "test/")
        self.test_pairs = LinkPairMetrics("test/")
        self._evaluated_vectors: Tensor | None = None
        self._is_evaluating = False

    @abstractmethod
    def embed(self) -> Tensor:
        """Give every entity's vector, as [num_entities, width]."""

    @abstractmethod
    def _query(self, kept: Tensor, relation: Tensor, for_head: bool) -> Tensor:
        """Turn the vectors of the `kept` end into queries [..., width] for the other end."""

    def forward(self, head: Tensor, relation: Tensor, tail: Tensor) -> Tensor:
        """The score of each triple. `head`, `relation` and `tail` broadcast."""
        return self._dot_triples(head, relation, tail)

    def score_tails(self, head: Tensor, relation: Tensor) -> Tensor:
        """Score each entity as the tail of `head` and `relation` [B], as [B, num_entities]."""
        return self._dot_all(head, relation, for_head=False)

    def score_heads(self, relation: Tensor, tail: Tensor) -> Tensor:
        """Score each entity as the head of `relation` and `tail` [B], as [B, num_entities].

        After reciprocal training, call `score_tails` with the inverse relation instead.
        """
        return self._dot_all(tail, relation, for_head=True)

    def setup(self, stage: str) -> None:
        super().setup(stage)
        datamodule = self._trainer_datamodule()
        if not isinstance(datamodule, LinkDataModule):
            return
        self._check_sizes(datamodule)
        # Without a full ranking, Hits@k is free to mean OGB's, against the fixed negatives.
        cutoffs = sorted({*getattr(self.val_ranks, "k", ()), *_OGB_CUTOFFS})
        self.val_pairs.k = self.test_pairs.k = (
            [] if datamodule._link_options.full_ranking else cutoffs
        )
        is_flat = datamodule._link_options.layout == "flat"
        if stage == "fit" and is_flat and datamodule.num_negatives == 0:
            raise DataError(
                f"With layout='flat' and no negatives, {type(self).__name__} has nothing to learn "
                "from. Raise num_negatives, or set layout='grouped' to score all entities."
            )

    @replayable
    def training_step(self, batch: TrainingBatch, batch_idx: int) -> Tensor:
        self._require_edges(batch)
        self._log_loss(loss := self._training_loss(batch), len(batch.head))
        return loss

    def validation_step(self, batch: EvalBatch, batch_idx: int) -> None:
        self._evaluate(self.val_ranks, self.val_pairs, batch, batch_idx)

    def test_step(self, batch: EvalBatch, batch_idx: int) -> None:
        self._evaluate(self.test_ranks, self.test_pairs, batch, batch_idx)

    def predict_step(
        self, batch: LinkPredictBatch | SparseLinkPredictBatch, batch_idx: int
    ) -> LinkPrediction:
        """Predict the best `top_k` tails of each head and relation, leaving out the known ones."""
        with self._reusing_vectors(batch_idx):
            if isinstance(batch, SparseLinkPredictBatch):
                products = DotProducts(
                    *self._ranking_operands(batch.head, batch.relation, for_head=False)
                )
                check_filters(products, batch.tail_filter, batch.tail_range)
                best = TopK.of(products, self.top_k, batch.tail_filter, batch.tail_range)
                self._refuse_nan(best.nans)
                score, tail = best.result()
            else:
                scores = self.score_tails(batch.head, batch.relation)
                self._refuse_nan(scores.isnan())
                score, tail = top_unseen(scores, batch.tail_filter, self.top_k)
        return LinkPrediction(batch.head, batch.relation, tail, score.float())

    def on_validation_epoch_end(self) -> None:
        self._log_evaluation(self.val_ranks, self.val_pairs)

    def on_test_epoch_end(self) -> None:
        self._log_evaluation(self.test_ranks, self.test_pairs)

    def _require_edges(self, batch: Any) -> None:
        if not isinstance(batch, TrainingBatch | EvalBatch):
            raise DataError(
                f"{type(self).__name__} trains on edges. Use LinkDataModule (datamodule=link)."
            )

    def _check_sizes(self, datamodule: LinkDataModule) -> None:
        check_size("num_entities", self.num_entities, datamodule.num_entities)

    @contextmanager
    def _reusing_vectors(self, batch_idx: int) -> Iterator[None]:
        """Embed the entities once for a whole evaluation, because `embed` may run a GCN."""
        if batch_idx == 0 or self._evaluated_vectors is None:
            self._evaluated_vectors = self.embed().detach()
        self._is_evaluating = True
        try:
            yield
        finally:
            self._is_evaluating = False

    def _entity_vectors(self) -> Tensor:
        if self._is_evaluating and self._evaluated_vectors is not None:
            return self._evaluated_vectors
        return self.embed()

    def _score_triples(self, head: Tensor, relation: Tensor, tail: Tensor) -> Tensor:
        """The scores [n] for AUC. They follow a subclass's `forward` or `score_tails`."""
        return self._dot_triples(head, relation, tail)

    def _dot_triples(self, head: Tensor, relation: Tensor, tail: Tensor) -> Tensor:
        vectors = self._entity_vectors()
        query = self._query(functional.embedding(head, vectors), relation, for_head=False)
        return (query * functional.embedding(tail, vectors)).sum(-1)

    def _dot_all(self, kept: Tensor, relation: Tensor, for_head: bool) -> Tensor:
        vectors = self._entity_vectors()
        return self._query(functional.embedding(kept, vectors), relation, for_head) @ vectors.T

    def _evaluate(
        self, ranks: LinkRankMetrics, pairs: LinkPairMetrics, batch: EvalBatch, batch_idx: int
    ) -> None:
        self._require_edges(batch)
        head, relation, tail = batch[:3]
        with self._reusing_vectors(batch_idx):
            if isinstance(batch, LinkCandidateBatch):
                for scores in self._candidate_scores(batch):
                    ranks.update(scores, torch.zeros_like(head))
                return
            negatives = self._score_triples(*batch.neg.unbind(1))
            pairs.update(self._score_triples(head, relation, tail), negatives)
            if batch.tail_filter is None:
                return
            if isinstance(batch, SparseLinkEvalBatch):
                ranks.update(ranks=self._filtered_ranks(batch))
                return
            ranks.update(self.score_tails(head, relation), tail, batch.tail_filter)
            if batch.inverse is None:
                ranks.update(self.score_heads(relation, tail), head, batch.head_filter)
            else:
                ranks.update(self.score_tails(tail, batch.inverse), head, batch.head_filter)

    def _candidate_scores(self, batch: LinkCandidateBatch) -> Iterator[Tensor]:
        """For each end that has negatives, the scores [B, 1 + K] with the true entity's first."""
        head, relation, tail, neg_tail, neg_head, inverse = batch
        if neg_tail.shape[1]:
            yield self._score_among(head, relation, torch.column_stack([tail, neg_tail]), False)
        if neg_head.shape[1]:
            answers, relation = (
                torch.column_stack([head, neg_head]),
                relation if inverse is None else inverse,
            )
            yield self._score_among(tail, relation, answers, inverse is None)

    def _score_among(
        self, kept: Tensor, relation: Tensor, answers: Tensor, for_head: bool
    ) -> Tensor:
        if overrides.is_unchanged(self, "score_tails", "score_heads"):
            vectors = self._entity_vectors()
            query = self._query(functional.embedding(kept, vectors), relation, for_head)
            return (functional.embedding(answers, vectors) * query[:, None]).sum(-1)
        rows = max(1, EVAL_CELLS // self.num_entities)
        blocks = zip(kept.split(rows), relation.split(rows), answers.split(rows), strict=True)
        return torch.cat(
            [
                (self.score_heads(r, end) if for_head else self.score_tails(end, r)).gather(
                    1, among
                )
                for end, r, among in blocks
            ]
        )

    def _filtered_ranks(self, batch: SparseLinkEvalBatch) -> Tensor:
        """The ranks [2 * B] of the tails, and then of the heads."""
        head, relation, tail, head_filter, tail_filter, inverse = batch[:6]
        tails = self._ranking_operands(head, relation, for_head=False)
        heads = self._ranking_operands(
            tail, relation if inverse is None else inverse, inverse is None
        )
        return torch.cat(
            [
                filtered_rank(*tails, tail, tail_filter, id_range=batch.tail_range),
                filtered_rank(*heads, head, head_filter, id_range=batch.head_range),
            ]
        )

    @property
    def _takes_sparse_batches(self) -> bool:
        """Sparse batches are ranked by dot products, which a subclass's own scores need not be."""
        has_our_metrics = type(self.val_ranks) is type(self.test_ranks) is LinkRankMetrics
        return has_our_metrics and overrides.is_unchanged(self, "score_tails", "score_heads")

    def _ranking_operands(
        self, kept: Tensor, relation: Tensor, for_head: bool
    ) -> tuple[Tensor, Tensor]:
        """The queries and the entities' vectors, whose dot products rank a sparse batch."""
        if not self._takes_sparse_batches:
            raise DataError(
                f"{type(self).__name__} has scores or metrics of its own, which need dense "
                "batches. Leave eval_layout out."
            )
        vectors = self._entity_vectors()
        return self._query(functional.embedding(kept, vectors), relation, for_head), vectors

    def _log_evaluation(self, *metrics: LinkRankMetrics | LinkPairMetrics) -> None:
        self._evaluated_vectors = None
        for metric in metrics:
            if metric.update_called:
                self._log_metrics(metric, "val/mrr")


def check_size(name: str, own: int, needed: int) -> None:
    if own != needed:
        raise DataError(
            f"The model has {name}={own}, but the data has {needed}. Build it with "
            f"datamodule.{name}, or use the source and `reciprocal` that it was made for."
        )


def _triples_from_forward(model: LinkPredictor, forward: Method, *triples: Tensor) -> Tensor | None:
    return overrides.score_each(forward, *triples)


def _tails_from_forward(
    model: LinkPredictor, forward: Method, head: Tensor, relation: Tensor
) -> Tensor | None:
    everyone = torch.arange(model.num_entities, device=head.device)
    return overrides.score_each(forward, head[:, None], relation[:, None], everyone)


def _heads_from_forward(
    model: LinkPredictor, forward: Method, relation: Tensor, tail: Tensor
) -> Tensor | None:
    everyone = torch.arange(model.num_entities, device=tail.device)
    return overrides.score_each(forward, everyone, relation[:, None], tail[:, None])


def _triples_from_tails(
    model: LinkPredictor, score_tails: Method, head: Tensor, relation: Tensor, tail: Tensor
) -> Tensor | None:
    if len(head) == 0:  # a batch may have no share of the negatives
        return None
    rows = max(1, EVAL_CELLS // model.num_entities)
    blocks = zip(head.split(rows), relation.split(rows), tail.split(rows), strict=True)
    return torch.cat([score_tails(h, r).gather(1, t[:, None])[:, 0] for h, r, t in blocks])
