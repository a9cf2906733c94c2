"""The batches of link prediction."""

from typing import Literal, NamedTuple

import torch
from torch import Tensor

Corrupt = Literal["tail", "head", "both"]


def tail_columns(corrupt: Corrupt, width: int) -> int:
    """How many of an edge's `width` negatives replace its tail. They come first."""
    return {"tail": width, "head": 0, "both": (width + 1) // 2}[corrupt]


class FlatLinkBatch(NamedTuple):
    """B edges and then their negatives, edge after edge. Each field is [B * (1 + K)].

    Attributes:
        label: float32, 1 for an edge and 0 for a negative.
        positive: int64, the row of the edge that a negative was made from. An edge has its own.
    """

    head: Tensor
    relation: Tensor
    tail: Tensor
    label: Tensor
    positive: Tensor


class LinkBatch(NamedTuple):
    """Edges as int64 `head`, `relation` and `tail` [B], with `neg` [B, K] entities.

    The negatives replace the tail, the head, or with `corrupt="both"` the tail in the first
    ceil(K / 2) columns and the head in the rest. `neg_tail` and `neg_head` tell them apart.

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
        """The columns of `neg` that replace the tail; perhaps none."""
        return self.neg[:, : tail_columns(self._corrupt, self.neg.shape[1])]

    @property
    def neg_head(self) -> Tensor:
        """The columns of `neg` that replace the head; perhaps none."""
        return self.neg[:, tail_columns(self._corrupt, self.neg.shape[1]) :]

    def flatten(self) -> FlatLinkBatch:
        """The same edges and negatives, a row for each."""
        edges, width = self.neg.shape
        tails, heads = self.neg_tail, self.neg_head
        head = torch.cat([self.head[:, None].expand_as(tails), heads], dim=1)
        tail = torch.cat([tails, self.tail[:, None].expand_as(heads)], dim=1)
        own = torch.arange(edges, device=self.neg.device)
        positive = torch.cat([own, own[:, None].expand(-1, width).flatten()])
        label = torch.zeros_like(positive, dtype=torch.float32)
        label[:edges] = 1
        return FlatLinkBatch(
            torch.cat([self.head, head.flatten()]),
            self.relation[positive],
            torch.cat([self.tail, tail.flatten()]),
            label,
            positive,
        )


# The side is part of the type, so a batch keeps its four fields and still explains itself after
# Lightning has rebuilt it on another device.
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


class LinkEvalBatch(NamedTuple):
    """Validation or test edges: int64 `head`, `relation` and `tail` [B].

    Attributes:
        head_filter: bool [B, num_entities], true for what is no rival of the head: the heads of
            known edges in any split, this one included, and entities that cannot stand there.
            None with `full_ranking=False`.
        tail_filter: The same for the tail.
        inverse: int64 [B], if all relations have one: rank heads as the tails of (tail, inverse).
        neg: int64 [M, 3], this batch's share of the split's fixed negative triples. M may be 0.
    """

    head: Tensor
    relation: Tensor
    tail: Tensor
    head_filter: Tensor | None
    tail_filter: Tensor | None
    inverse: Tensor | None
    neg: Tensor


class LinkPredictBatch(NamedTuple):
    """Questions (`head`, `relation`, ?), each int64 [B].

    Attributes:
        tail_filter: bool [B, num_entities], true for what is no new answer: the tails that the
            earlier splits have, and entities that cannot stand there.
    """

    head: Tensor
    relation: Tensor
    tail_filter: Tensor
