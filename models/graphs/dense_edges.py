"""The edges of a padded batch, in the two forms along which the layers pass messages."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from freshbatch.graphs.batches import DenseGraphBatch

from ..common.embedding import lookup, sum_by_row

# Up to this many nodes, multiplying by a matrix is faster than gathering the edges.
_MOST_DENSE_NODES = 512


@dataclass(frozen=True)
class EdgeMatrix:
    """`adj[b, target, source]` [B, N, N] is an edge's weight."""

    adj: Tensor

    def degrees(self) -> Tensor:
        """[B, N, 1]."""
        return self.adj.sum(2, keepdim=True)

    def add_messages(self, x: Tensor, scale: Tensor | None = None) -> Tensor:
        """Add to each node of `x` [B, N, dim] its neighbours, after multiplying all by `scale`."""
        x = x if scale is None else x * scale
        return torch.baddbmm(x, self.adj, x)

    def matrix(self) -> Tensor:
        return self.adj


@dataclass(frozen=True)
class EdgeList:
    """Edges between the B * N nodes, with `EdgeMatrix`'s methods.

    Attributes:
        source, target: int64 [B * E].
        weight: [B * E, 1], which is 0 in the padding.
        vectors: [B * E, dim], what the edges' features add to their messages (Hu et al. 2020).
    """

    shape: tuple[int, int]
    source: Tensor
    target: Tensor
    weight: Tensor
    vectors: Tensor | None

    @classmethod
    def of(cls, batch: DenseGraphBatch, vectors: Tensor | None, dtype: torch.dtype) -> Self:
        (size, nodes), is_real = batch.node_mask.shape, batch.edge_mask
        first = torch.arange(size, device=is_real.device)[:, None, None] * nodes
        source, target = (batch.edge_index * is_real[:, None] + first).transpose(0, 1).flatten(1)
        is_real = is_real.flatten()
        if vectors is None:  # a repeated edge counts once, as it does in `adj`
            cells, order = (target << 32 | source).where(is_real, -1).sort()
            is_real = (cells != cells.roll(1)) | (
                torch.arange(len(cells), device=cells.device) == 0
            )
            source, target, is_real = source[order], target[order], is_real & (cells >= 0)
        flat = None if vectors is None else vectors.flatten(0, 1)
        return cls((size, nodes), source, target, is_real[:, None].to(dtype), flat)

    def degrees(self) -> Tensor:
        return self.sum_at_targets(self.weight)

    def add_messages(self, x: Tensor, scale: Tensor | None = None) -> Tensor:
        messages, weight = lookup(x.flatten(0, 1), self.source), self.weight
        if self.vectors is not None:
            messages = (messages + self.vectors).relu()
        if scale is not None:
            x, weight = x * scale, weight * scale.flatten(0, 1)[self.source]
        return x + self.sum_at_targets(messages * weight)

    def sum_at_targets(self, values: Tensor) -> Tensor:
        """Sum `values` [B * E, width] into [B, N, width]."""
        size, nodes = self.shape
        return sum_by_row(values, self.target, size * nodes).view(size, nodes, values.shape[1])

    def matrix(self) -> Tensor:
        size, nodes = self.shape
        cells: Tensor = self.target * nodes + self.source % max(1, nodes)
        flat: Tensor = self.weight[:, 0]
        return (
            flat.new_zeros(size * nodes**2)
            .index_add_(0, cells, flat)
            .view(size, nodes, nodes)
            .clamp(max=1)
        )


Edges = EdgeMatrix | EdgeList


def edges_of(batch: DenseGraphBatch, vectors: Tensor | None, dtype: torch.dtype) -> Edges:
    """Use `adj` if the batch has one. Else no matrix is made for large graphs."""
    adj, nodes = batch.attributes.get("adj"), batch.node_mask.shape[1]
    if vectors is None and adj is not None and adj.ndim == 3:
        return EdgeMatrix(adj.to(dtype).mT)
    if batch.edge_index is not None:
        if vectors is None and nodes <= _MOST_DENSE_NODES:
            return EdgeMatrix(batch.adjacency().to(dtype).mT)
        return EdgeList.of(batch, vectors, dtype)
    adj_t = batch.attributes.get("adj_t") if adj is None else adj.transpose(1, 2)
    if adj_t is not None:
        return EdgeMatrix((adj_t if adj_t.ndim == 3 else (adj_t != 0).flatten(3).any(3)).to(dtype))
    none = batch.num_nodes[:0]
    return EdgeList((len(batch), nodes), none, none, none[:, None].to(dtype), None)
