"""Layers for padded graphs. Padding is zero going in and coming out, and never enters a statistic.

Each takes `x` [B, N, dim], the `Edges` between those nodes, and `mask` [B, N, 1].
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from .dense_edges import EdgeList, Edges


class MaskedBatchNorm(nn.Module):
    """Batch normalisation over the real nodes.

    It weights the nodes by the mask, because selecting them would wait for the device.

    The momentum is high because a small data set has few steps an epoch, and statistics that lag
    behind the weights make validation pick the wrong epoch.
    """

    running_mean: Tensor
    running_var: Tensor

    def __init__(self, dim: int, momentum: float = 0.5, eps: float = 1e-5) -> None:
        super().__init__()
        self.momentum, self.eps = momentum, eps
        self.weight, self.bias = nn.Parameter(torch.ones(dim)), nn.Parameter(torch.zeros(dim))
        self.register_buffer("running_mean", torch.zeros(dim))
        self.register_buffer("running_var", torch.ones(dim))

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        mean, var = self.running_mean, self.running_var
        if self.training:
            exact = torch.promote_types(x.dtype, torch.float32)  # half precision rounds counts
            count = mask.sum().to(exact)
            share, rows = mask.flatten() / count.clamp(min=1), x.flatten(0, 1).to(exact)
            with torch.autocast(x.device.type, enabled=False):
                mean = share @ rows
                var = share @ (rows - mean).square()
            with torch.no_grad():
                step = self.momentum * (count > 1)
                self.running_mean += step * (mean - self.running_mean)
                unbiased = var * count / (count - 1).clamp(min=1)
                self.running_var += step * (unbiased - self.running_var)
        scale = self.weight * (var + self.eps).rsqrt()
        return (torch.addcmul(self.bias - mean * scale, x, scale) * mask).to(x.dtype)


class GINLayer(nn.Module):
    """A two-layer perceptron on the sum of a node and its neighbours (Xu et al. 2019)."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.first, self.second = (nn.Linear(dim, dim, bias=False) for _ in range(2))
        self.first_norm, self.second_norm = MaskedBatchNorm(dim), MaskedBatchNorm(dim)

    def forward(self, x: Tensor, edges: Edges, mask: Tensor) -> Tensor:
        x = self.first_norm(self.first(edges.add_messages(x)), mask).relu()
        return functional.relu(self.second_norm(self.second(x), mask))


class GCNLayer(nn.Module):
    """A mean over a node and its neighbours, scaled by both degrees (Kipf and Welling 2017)."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.linear, self.norm = nn.Linear(dim, dim, bias=False), MaskedBatchNorm(dim)

    def forward(self, x: Tensor, edges: Edges, mask: Tensor) -> Tensor:
        scale = (edges.degrees() + 1).clamp(min=1).rsqrt()
        return functional.relu(self.norm(self.linear(edges.add_messages(x, scale) * scale), mask))


class AttentionLayer(nn.Module):
    """Attention over all of a graph's nodes, in which each head learns how much an edge counts."""

    def __init__(self, dim: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        # The first heads start by attending mostly to neighbours, and the last to the whole graph.
        self.edge_bias = nn.Parameter(torch.linspace(6, 0, heads).view(heads, 1, 1))
        self.degree = nn.Linear(1, dim)
        self.norm, self.project = nn.LayerNorm(dim), nn.Linear(dim, 3 * dim)
        self.merge = nn.Linear(dim, dim)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(dim), nn.Linear(dim, 2 * dim), nn.GELU(), nn.Linear(2 * dim, dim)
        )

    def forward(self, x: Tensor, edges: Edges, mask: Tensor) -> Tensor:
        adj = edges.matrix()
        if isinstance(edges, EdgeList) and edges.vectors is not None:
            x = edges.add_messages(x)  # attention has no place for an edge's features
        x = x + self.degree(adj.abs().sum(2, keepdim=True).log1p())
        projected = self.project(self.norm(x)).unflatten(2, (3, self.heads, -1))
        query, key, value = projected.permute(2, 0, 3, 1, 4)
        # Padded nodes may attend to any node, as a row with nothing to attend to would give NaN.
        is_hidden = (mask & ~mask.mT)[:, None]
        bias = (adj[:, None] * self.edge_bias).masked_fill(is_hidden, -torch.inf)
        mixed = functional.scaled_dot_product_attention(query, key, value, bias.to(query.dtype))
        x = x + self.merge(mixed.transpose(1, 2).flatten(2))
        out: Tensor = (x + self.feed_forward(x)) * mask
        return out
