"""The softmax loss of link models, for each layout of their batches."""

import torch
from torch import Tensor
from torch.nn import functional

from freshbatch.errors import DataError
from freshbatch.links.batches import FlatLinkBatch, LinkBatch, OneToNBatch, SharedLinkBatch

from ..common.embedding import lookup, row_dots
from ..common.softmax_loss import log_sum_of_negatives, sampled_softmax
from .serving import ServesLinks

TrainingBatch = LinkBatch | FlatLinkBatch | SharedLinkBatch | OneToNBatch


class LinkLosses(ServesLinks):
    """The part of `LinkPredictor` that trains."""

    def _entity_penalty(self, vectors: Tensor) -> Tensor:
        """What each of `vectors` [n, width] adds to the regulariser of an edge that it is in."""
        return vectors.new_zeros(len(vectors))

    def _penalty(self, head: Tensor, relation: Tensor, tail: Tensor) -> Tensor:
        """Compute the regulariser [B] of each edge from the vectors of its ends."""
        return self._entity_penalty(head) + self._entity_penalty(tail)

    def _training_loss(self, batch: TrainingBatch) -> Tensor:
        if isinstance(batch, SharedLinkBatch):
            return self._shared_loss(batch)
        if isinstance(batch, OneToNBatch):
            return self._one_to_n_loss(batch)
        return self._flat_loss(batch) if isinstance(batch, FlatLinkBatch) else self._loss(batch)

    def _loss(self, batch: LinkBatch) -> Tensor:
        """The softmax loss. If the batch has no negatives, each edge competes with every entity."""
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
        """The softmax loss of a flat batch. Counting its edges would wait for the device."""
        vectors, group, label = self.embed(), batch.positive, batch.label.float()
        head, tail = lookup(vectors, torch.stack([batch.head, batch.tail]), self.sparse)
        score = (self._query(head, batch.relation, for_head=False) * tail).sum(-1).float()
        top = score.detach().scatter_reduce(0, group, score.detach(), "amax")
        total = (1 - label).index_add(0, group, (score - top[group]).exp())
        each: Tensor = total.log() + top - score + self._penalty(head, batch.relation, tail)
        return (each * label).sum() / label.sum()

    def _shared_loss(self, batch: SharedLinkBatch) -> Tensor:
        index, edges = torch.cat([batch.head, batch.tail, batch.neg]), len(batch.head)
        vectors = lookup(self.embed(), index, self.sparse)
        head, tail, pool = vectors.split([edges, edges, len(batch.neg)])
        losses = []
        for kept, answer, part, for_head in (
            (head, tail, slice(batch.num_tails), False),
            (tail, head, slice(batch.num_tails, None), True),
        ):
            if len(pool[part]):
                query = self._query(kept, batch.relation, for_head)
                scores = (query * answer).sum(-1), query @ pool[part].T
                losses.append(sampled_softmax(*scores, batch.neg_mask[:, part], batch.log_q[part]))
        return torch.stack(losses).mean() + self._penalty(head, batch.relation, tail).mean()

    def _one_to_n_loss(self, batch: OneToNBatch) -> Tensor:
        """Each tail competes with all that could be the tail, and the mean is over the edges.

        That is the loss of `num_negatives=0`, for the cost of one row for each query.
        """
        if self.sparse:
            raise DataError("With layout='one_to_n' every entity has a gradient. Set sparse=False.")
        vectors, target = self.embed(), batch.target.float()
        head, tails = lookup(vectors, batch.head), target.sum(1)
        scores = self._query(head, batch.relation, for_head=False) @ vectors.T
        each = log_sum_of_negatives(scores, batch.target | batch.neg_mask, None)
        each = each + self._penalty(head, batch.relation, torch.zeros_like(head))
        of_tails = (target.sum(0) * self._entity_penalty(vectors)).sum()
        return ((tails * each).sum() - (target * scores).sum() + of_tails) / tails.sum()
