"""The types of batch that `LinkDataModule` yields."""

from typing import Literal, NamedTuple

import torch
from torch import Tensor

from ..ops import Ragged

Corrupt = Literal["tail", "head", "both"]


def tail_columns(corrupt: Corrupt, width: int) -> int:
    """Count how many of an edge's `width` negatives replace its tail. These come first."""
    return {"tail": width, "head": 0, "both": (width + 1) // 2}[corrupt]


class FlatLinkBatch(NamedTuple):
    """B edges, followed by the K negatives of each edge in turn. Each field is [B * (1 + K)].

    Attributes:
        label: float32, 1 for an edge and 0 for a negative.
        positive: int64, the row of the edge that a negative was made from. For an edge, this is its
            own row.
    """

    head: Tensor
    relation: Tensor
    tail: Tensor
    label: Tensor
    positive: Tensor


class LinkBatch(NamedTuple):
    """Edges as int64 `head`, `relation` and `tail` [B], with K negative entities in `neg` [B, K].

    The negatives replace either the tail or the head. With `corrupt="both"`, the first ceil(K / 2)
    columns replace the tail and the rest replace the head. `neg_tail` and `neg_head` select those
    columns.

    Example:
        >>> edge = torch.tensor([0]), torch.tensor([0]), torch.tensor([1])
        >>> flat = LinkBatch(*edge, neg=torch.tensor([[5, 6]])).flatten()
        >>> flat.tail, flat.label, flat.positive
        (tensor([1, 5, 6]), tensor([1., 0., 0.]), tensor([0, 0, 0]))
    """

    head: Tensor
    relation: Tensor
    tail: Tensor
    neg: Tensor

    @property
    def _corrupt(self) -> Corrupt:
        return "tail"

    @property
    def neg_tail(self) -> Tensor:
        """The columns of `neg` that replace the tail. There may be none."""
        return self.neg[:, : tail_columns(self._corrupt, self.neg.shape[1])]

    @property
    def neg_head(self) -> Tensor:
        """The columns of `neg` that replace the head. There may be none."""
        return self.neg[:, tail_columns(self._corrupt, self.neg.shape[1]) :]

    def flatten(self) -> FlatLinkBatch:
        """Return the same batch with one row for each edge and for each negative."""
        edges, width = self.neg.shape
        tails, heads = self.neg_tail, self.neg_head
        head = torch.cat([self.head[:, None].expand_as(tails), heads], dim=1)
        tail = torch.cat([tails, self.tail[:, None].expand_as(heads)], dim=1)
        edge_rows = torch.arange(edges, device=self.neg.device)
        positive = torch.cat([edge_rows, edge_rows[:, None].expand(-1, width).flatten()])
        label = torch.zeros_like(positive, dtype=torch.float32)
        label[:edges] = 1
        return FlatLinkBatch(
            torch.cat([self.head, head.flatten()]),
            self.relation[positive],
            torch.cat([self.tail, tail.flatten()]),
            label,
            positive,
        )


# The class of a batch records which side its negatives replace. That way a batch unpacks into four
# fields, and still knows its side after Lightning has rebuilt it on another device.
class HeadLinkBatch(LinkBatch):
    __slots__ = ()

    @property
    def _corrupt(self) -> Corrupt:
        return "head"


class BothLinkBatch(LinkBatch):
    __slots__ = ()

    @property
    def _corrupt(self) -> Corrupt:
        return "both"


BATCH_TYPES: dict[Corrupt, type[LinkBatch]] = {
    "tail": LinkBatch,
    "head": HeadLinkBatch,
    "both": BothLinkBatch,
}


class SharedLinkBatch(NamedTuple):
    """Edges as int64 `head`, `relation` and `tail` [B], and one pool of P entities for them all.

    Attributes:
        neg: int64 [P]. With `corrupt="both"`, the first `num_tails` entries replace the tail, and
            the rest replace the head.
        neg_mask: bool [B, P], true where the entity has the right node type, and does not make a
            training edge.
        log_q: float32 [P], the log of how often each entity is expected to be in its side's pool.
    """

    head: Tensor
    relation: Tensor
    tail: Tensor
    neg: Tensor
    neg_mask: Tensor
    log_q: Tensor

    @property
    def _corrupt(self) -> Corrupt:
        return "tail"

    @property
    def num_tails(self) -> int:
        """How many entries of the pool replace the tail."""
        return tail_columns(self._corrupt, len(self.neg))


class HeadSharedLinkBatch(SharedLinkBatch):
    __slots__ = ()
    _corrupt = HeadLinkBatch._corrupt


class BothSharedLinkBatch(SharedLinkBatch):
    __slots__ = ()
    _corrupt = BothLinkBatch._corrupt


SHARED_BATCH_TYPES: dict[Corrupt, type[SharedLinkBatch]] = {
    "tail": SharedLinkBatch,
    "head": HeadSharedLinkBatch,
    "both": BothSharedLinkBatch,
}


class OneToNBatch(NamedTuple):
    """B distinct queries, as int64 `head` and `relation` [B], each with all its training tails.

    Attributes:
        target: bool [B, num_entities], true at the tails. Every row has at least one.
        neg_mask: bool [B, num_entities], true at the other entities that could be the tail.
    """

    head: Tensor
    relation: Tensor
    target: Tensor
    neg_mask: Tensor


class LinkEvalBatch(NamedTuple):
    """Validation or test edges: int64 `head`, `relation` and `tail` [B].

    Attributes:
        head_filter: bool [B, num_entities], true for the entities to leave out when ranking the
            head. These are the heads of known edges in any split, including this edge, and the
            entities that cannot be its head. It is None with `full_ranking=False`.
        tail_filter: The same for the tail.
        inverse: int64 [B], the inverse of each relation, or None unless all relations have one. If
            it is given, rank heads as the answers to (tail, inverse, ?).
        neg: int64 [M, 3], this batch's share of the split's fixed negative triples. M may be 0.
    """

    head: Tensor
    relation: Tensor
    tail: Tensor
    head_filter: Tensor | None
    tail_filter: Tensor | None
    inverse: Tensor | None
    neg: Tensor


class SparseLinkEvalBatch(NamedTuple):
    """A `LinkEvalBatch` whose filters are `Ragged` tables of known answers, a row for each edge.

    Attributes:
        head_range: int64 [B, 2], the start and stop of the entities whose node type can be the
            head. It is None if the graph has one type. `filtered_rank` takes it as `id_range`.
        tail_range: The same for the tail.
    """

    head: Tensor
    relation: Tensor
    tail: Tensor
    head_filter: Ragged
    tail_filter: Ragged
    inverse: Tensor | None
    neg: Tensor
    head_range: Tensor | None
    tail_range: Tensor | None


class LinkCandidateBatch(NamedTuple):
    """Validation or test edges [B], each to be ranked among fixed negatives of its own.

    Attributes:
        neg_tail: int64 [B, K], the entities that replace the tail. K is 0 if the source has none.
        neg_head: The same for the head.
        inverse: As in `LinkEvalBatch`.
    """

    head: Tensor
    relation: Tensor
    tail: Tensor
    neg_tail: Tensor
    neg_head: Tensor
    inverse: Tensor | None


class LinkPredictBatch(NamedTuple):
    """Queries (`head`, `relation`, ?) to predict tails for. Both fields are int64 [B].

    Attributes:
        tail_filter: bool [B, num_entities], true for the entities to leave out. These are the tails
            that earlier splits already have, and the entities that cannot be the tail.
    """

    head: Tensor
    relation: Tensor
    tail_filter: Tensor


class SparseLinkPredictBatch(NamedTuple):
    """A `LinkPredictBatch` with the `tail_filter` and `tail_range` of a `SparseLinkEvalBatch`."""

    head: Tensor
    relation: Tensor
    tail_filter: Ragged
    tail_range: Tensor | None
