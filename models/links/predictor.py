"""What all link models share: a softmax over each edge and its negatives, and the evaluation."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import torch
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor
from torch.nn import functional

from freshbatch import options
from freshbatch.errors import DataError
from freshbatch.links.batches import FlatLinkBatch, LinkBatch, LinkEvalBatch, LinkPredictBatch
from freshbatch.links.datamodule import LinkDataModule
from freshbatch.links.predictions import LinkPrediction
from freshbatch.ops.top_k import top_unseen

from ..common.base import BaseModel
from ..common.embedding import lookup, row_dots
from ..common.fast_step import replayable
from .metrics import LinkPairMetrics, LinkRankMetrics


class LinkPredictor(BaseModel, ABC):
    """Scores a triple as the dot product of one end's vector with a query made from the rest."""

    def __init__(self, constructor_locals: Mapping[str, Any]) -> None:
        super().__init__(constructor_locals)
        given = options.normalize(constructor_locals)
        self.num_entities = options.whole_number("num_entities", given["num_entities"], 1)
        self.dim = options.whole_number("dim", given["dim"], 1)
        self.lr = options.number("lr", given["lr"], 0)
        self.lr_decay = options.number("lr_decay", given["lr_decay"], 0)
        self.top_k = options.whole_number("top_k", given.get("top_k", 10), 1)
        self.val_ranks, self.val_pairs = (
            LinkRankMetrics(given["k"], "val/"),
            LinkPairMetrics("val/"),
        )
        self.test_ranks = LinkRankMetrics(given["k"], "test/")
        self.test_pairs = LinkPairMetrics("test/")
        self._evaluated_vectors: Tensor | None = None

    @abstractmethod
    def embed(self) -> Tensor:
        """[num_entities, width]: every entity's vector."""

    @abstractmethod
    def _query(self, kept: Tensor, relation: Tensor, for_head: bool) -> Tensor:
        """[..., width]: what to multiply the other end with, given the vectors of one end."""

    def _penalty(self, head: Tensor, relation: Tensor, tail: Tensor) -> Tensor:
        """[B]: the regulariser of each edge, from its ends' vectors."""
        return head.new_zeros(len(head))

    def forward(self, head: Tensor, relation: Tensor, tail: Tensor) -> Tensor:
        """The score of each triple. The three broadcast."""
        return self._score(self.embed(), head, relation, tail)

    def score_tails(self, head: Tensor, relation: Tensor) -> Tensor:
        """[B, num_entities]: each entity's score as the tail of `head` and `relation` [B]."""
        return self._score_all(self.embed(), head, relation, for_head=False)

    def score_heads(self, relation: Tensor, tail: Tensor) -> Tensor:
        """[B, num_entities]. After reciprocal training, ask `score_tails` with the inverse."""
        return self._score_all(self.embed(), tail, relation, for_head=True)

    def setup(self, stage: str) -> None:
        datamodule = self.trainer.datamodule  # type: ignore[attr-defined]
        if not isinstance(datamodule, LinkDataModule):
            return
        for name in ("num_entities", "num_relations"):
            needed = getattr(datamodule, name)
            if (own := self.hparams.get(name, needed)) != needed:
                raise DataError(
                    f"The model has {name}={own}, but the data has {needed}. Build it with "
                    f"datamodule.{name}, or use the source and `reciprocal` that it was made for."
                )
        if (
            stage == "fit"
            and datamodule._options.layout == "flat"
            and datamodule.num_negatives == 0
        ):
            raise DataError(
                f"With layout='flat' and no negatives, {type(self).__name__} has nothing to learn "
                "from. Raise num_negatives, or set layout='grouped' to score all entities."
            )

    @replayable
    def training_step(self, batch: LinkBatch | FlatLinkBatch, batch_idx: int) -> Tensor:
        self._require_edges(batch)
        loss = self._flat_loss(batch) if isinstance(batch, FlatLinkBatch) else self._loss(batch)
        self._log_loss(loss, len(batch.head))
        return loss

    def validation_step(self, batch: LinkEvalBatch, batch_idx: int) -> None:
        self._evaluate(self.val_ranks, self.val_pairs, batch, batch_idx)

    def test_step(self, batch: LinkEvalBatch, batch_idx: int) -> None:
        self._evaluate(self.test_ranks, self.test_pairs, batch, batch_idx)

    def predict_step(self, batch: LinkPredictBatch, batch_idx: int) -> LinkPrediction:
        """The `top_k` tails for each head and relation, less the known ones."""
        if batch_idx == 0 or self._evaluated_vectors is None:
            self._evaluated_vectors = self.embed().detach()
        scores = self._score_all(self._evaluated_vectors, batch.head, batch.relation, False)
        if scores.isnan().any():
            raise DataError(f"{type(self).__name__} gives NaN scores. Train it with a lower lr.")
        score, tail = top_unseen(scores, batch.tail_filter, self.top_k)
        return LinkPrediction(batch.head, batch.relation, tail, score)

    def on_validation_epoch_end(self) -> None:
        self._report(self.val_ranks, self.val_pairs)

    def on_test_epoch_end(self) -> None:
        self._report(self.test_ranks, self.test_pairs)

    def configure_optimizers(self) -> OptimizerLRScheduler:
        return self._adam(self.parameters(), self.lr, self.lr_decay)

    def _require_edges(self, batch: Any) -> None:
        if not isinstance(batch, LinkBatch | FlatLinkBatch | LinkEvalBatch):
            raise DataError(
                f"{type(self).__name__} trains on edges. Use LinkDataModule (datamodule=link)."
            )

    def _score(self, vectors: Tensor, head: Tensor, relation: Tensor, tail: Tensor) -> Tensor:
        query = self._query(functional.embedding(head, vectors), relation, for_head=False)
        return (query * functional.embedding(tail, vectors)).sum(-1)

    def _score_all(self, vectors: Tensor, kept: Tensor, relation: Tensor, for_head: bool) -> Tensor:
        return self._query(functional.embedding(kept, vectors), relation, for_head) @ vectors.T

    def _loss(self, batch: LinkBatch) -> Tensor:
        """With no negatives at all, each edge competes with every entity."""
        vectors, relation = self.embed(), batch.relation
        head, tail = lookup(vectors, torch.stack([batch.head, batch.tail]), self.sparse)
        losses = []
        if batch._corrupt != "head":
            query = self._query(head, relation, for_head=False)
            losses.append(self._softmax_loss(query, vectors, batch.tail, batch.neg_tail))
        if batch._corrupt != "tail":
            query = self._query(tail, relation, for_head=True)
            losses.append(self._softmax_loss(query, vectors, batch.head, batch.neg_head))
        return torch.stack(losses).mean() + self._penalty(head, relation, tail).mean()

    def _softmax_loss(
        self, query: Tensor, vectors: Tensor, answer: Tensor, negatives: Tensor
    ) -> Tensor:
        if negatives.shape[1] == 0:
            if self.sparse:
                raise DataError(
                    "With no negatives for one end, every entity has a gradient. Raise "
                    "num_negatives, or set sparse=False."
                )
            return functional.cross_entropy(query @ vectors.T, answer)
        candidates = torch.cat([answer[:, None], negatives], dim=1)
        scores = row_dots(query, vectors, candidates, self.sparse)
        return functional.cross_entropy(scores, torch.zeros_like(answer))

    def _flat_loss(self, batch: FlatLinkBatch) -> Tensor:
        """The softmax of each edge with its negatives, found without asking how many there are."""
        vectors, group, label = self.embed(), batch.positive, batch.label.float()
        head, tail = lookup(vectors, torch.stack([batch.head, batch.tail]), self.sparse)
        score = (self._query(head, batch.relation, for_head=False) * tail).sum(-1).float()
        top = score.detach().scatter_reduce(0, group, score.detach(), "amax")
        total = (1 - label).index_add(0, group, (score - top[group]).exp())
        each: Tensor = total.log() + top - score + self._penalty(head, batch.relation, tail)
        return (each * label).sum() / label.sum()

    def _evaluate(
        self, ranks: LinkRankMetrics, pairs: LinkPairMetrics, batch: LinkEvalBatch, batch_idx: int
    ) -> None:
        self._require_edges(batch)
        if batch_idx == 0 or self._evaluated_vectors is None:
            self._evaluated_vectors = self.embed().detach()
        vectors, (head, relation, tail) = self._evaluated_vectors, batch[:3]
        pairs.update(self._score(vectors, *batch[:3]), self._score(vectors, *batch.neg.unbind(1)))
        if batch.tail_filter is None:
            return
        ranks.update(self._score_all(vectors, head, relation, False), tail, batch.tail_filter)
        asked = relation if batch.inverse is None else batch.inverse
        heads = self._score_all(vectors, tail, asked, for_head=batch.inverse is None)
        ranks.update(heads, head, batch.head_filter)

    def _report(self, *metrics: LinkRankMetrics | LinkPairMetrics) -> None:
        self._evaluated_vectors = None
        for metric in metrics:
            if metric.update_called:
                self._log_metrics(metric, "val/mrr")
