"""Layers for sampled neighbourhoods. Each computes only the rows that the next one needs.

A layer takes a list of inputs [N, width] by node type, a list of `edge_index` by edge type, and for
each node type how many `rows` to compute. The edges must lead to those rows.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..common.embedding import lookup, sum_by_row

# Features of which no more than this share is other than 0 count words, or mark categories.
_SPARSE_SHARE = 0.25
_SPARSE_NORM = 4.0


class InputScale(nn.Module):
    """Brings features of any unit to one scale, going by the first batch that is trained on.

    Dense columns are standardised. Sparse ones stay sparse, and are only scaled as a whole, because
    a rare word would otherwise outweigh all the others.
    """

    shift: Tensor
    scale: Tensor
    is_sparse: Tensor
    is_fitted: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("shift", torch.zeros(width))
        self.register_buffer("scale", torch.ones(width))
        self.register_buffer("is_sparse", torch.zeros(width, dtype=torch.bool))
        self.register_buffer("is_fitted", torch.zeros((), dtype=torch.bool))
        self._has_sparse = False

    @torch.no_grad()
    def fit(self, x: Tensor) -> None:
        """Do nothing if it is fitted already. This waits for the device."""
        if len(x) > 1 and not self.is_fitted:
            deviation, mean = torch.std_mean(x := x.float(), 0)
            is_rare = (x != 0).float().mean(0) <= _SPARSE_SHARE
            # A bag of words has a few common ones too.
            is_share = (x.amax(0) <= 1) & (x.amin(0) >= 0)
            self.is_sparse.copy_(is_rare | (is_share & (is_rare.float().mean() > 0.5)))
            norm = (x * self.is_sparse).norm(dim=1).mean() / _SPARSE_NORM
            unit = torch.where(self.is_sparse, norm, deviation)
            self.scale.copy_(torch.where(unit > 0, 1 / unit, 1))
            self.shift.copy_(-mean * self.scale * ~self.is_sparse)
            self.is_fitted.fill_(True)
        self._has_sparse = bool(self.is_sparse.any())

    def forward(self, x: Tensor, dropout: float = 0.0) -> Tensor:
        """`dropout` is for the sparse columns, of which others can stand in for a dropped one."""
        x = torch.addcmul(self.shift, x.to(self.scale.dtype), self.scale)
        if not (dropout and self._has_sparse):
            return x
        return functional.dropout(x, dropout).where(self.is_sparse, x)

    def _load_from_state_dict(self, *arguments: Any) -> None:
        super()._load_from_state_dict(*arguments)
        self._has_sparse = bool(self.is_sparse.any())


def _summed(x: Tensor, linear: nn.Linear, edge_index: Tensor, rows: int) -> Tensor:
    """`linear` of the sum over each row's neighbours, in whichever order is less work."""
    source, target = edge_index.unbind()
    if linear.in_features > 2 * linear.out_features:
        return sum_by_row(lookup(linear(x), source), target, rows)
    return linear(sum_by_row(lookup(x, source), target, rows))  # type: ignore[no-any-return]


def in_counts(edge_index: Tensor, rows: int) -> Tensor:
    """float32 [rows]: how many of the edges lead to each row."""
    ones = torch.ones_like(edge_index[1], dtype=torch.float32)
    return ones.new_zeros(rows).index_add_(0, edge_index[1], ones)


class SAGELayer(nn.Module):
    """A node's own vector, plus the mean of its neighbours of each type (Hamilton et al. 2017).

    Args:
        widths: The width of each node type's input.
        ends: For each edge type, the numbers of its two node types.
        dropout: How often a node's own vector is left out, so that its neighbours' must do.
    """

    def __init__(
        self, widths: Sequence[int], ends: Sequence[tuple[int, int]], out: int, dropout: float
    ) -> None:
        super().__init__()
        self._ends, self._dropout = list(ends), dropout
        self.own = nn.ModuleList(nn.Linear(width, out) for width in widths)
        self.neighbours = nn.ModuleList(nn.Linear(widths[s], out, bias=False) for s, _ in ends)

    def forward(
        self, xs: list[Tensor], edges: list[Tensor], rows: list[int], degrees: Tensor | None
    ) -> list[Tensor]:
        outs = [linear(x[:count]) for linear, x, count in zip(self.own, xs, rows, strict=True)]
        if self.training and self._dropout:
            outs = [
                out * functional.dropout(out.new_ones(len(out), 1), self._dropout) for out in outs
            ]
        for linear, (source, target), own in zip(self.neighbours, self._ends, edges, strict=True):
            if own.shape[1]:
                sums = _summed(xs[source], linear, own, rows[target])  # type: ignore[arg-type]
                counts = in_counts(own, rows[target]).clamp_(min=1)
                outs[target] = outs[target] + sums / counts[:, None].to(sums.dtype)
        return outs


class GCNLayer(nn.Module):
    """A sum over a node and its neighbours, scaled by both degrees (Kipf and Welling 2017).

    The drawn neighbours stand for all of a node's, so the expected sum is the whole graph's.
    """

    def __init__(self, width: int, out: int) -> None:
        super().__init__()
        self.linear, self.bias = nn.Linear(width, out, bias=False), nn.Parameter(torch.zeros(out))

    def forward(
        self, xs: list[Tensor], edges: list[Tensor], rows: list[int], degrees: Tensor
    ) -> list[Tensor]:
        (x,), (edge_index,), (count,) = xs, edges, rows
        scale = (degrees[: len(x), None] + 1).rsqrt().to(x.dtype)
        share = degrees[:count] / in_counts(edge_index, count).clamp_(min=1)
        sums = _summed(x := x * scale, self.linear, edge_index, count) * share[:, None].to(x.dtype)
        return [(self.linear(x[:count]) + sums) * scale[:count] + self.bias]
