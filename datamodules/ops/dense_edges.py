"""Operations on the padded edges [B, 2, E] of B graphs, which transforms are made of.

On a CPU, Numba's kernels do the work. Elsewhere torch takes whole tensors, and never waits.
"""

import math

import numpy as np
import torch
from torch import Tensor

from .key import STRIDE, Key, fractions

_NODE_BITS = 28
_LANES = 32  # floats, which is what one turn of a vectorised loop takes


def cells_at(
    edge_index: Tensor, flags: Tensor, height: int, width: int, dtype: torch.dtype
) -> Tensor:
    """[B, height, width], with 1 at those of the edges that `flags` [B, E] marks."""
    source, target = edge_index.unbind(1)
    # The other edges go to one spare cell, which is then cut off.
    cell = (source * width + target).where(flags, height * width)
    cells = flags.new_zeros(len(flags), height * width + 1, dtype=dtype).scatter_(1, cell, 1)
    return cells[:, :-1].view(len(flags), height, width)


def without_cells(adj: Tensor, edge_index: Tensor, flags: Tensor) -> Tensor:
    """A copy of `adj` [B, N, M, ...] with 0 at those of the edges that `flags` [B, E] marks."""
    is_plain = adj.dtype == torch.float32 and adj.ndim == 3 and not adj.requires_grad
    if not is_plain or not _suit_kernels(edge_index, flags) or len(adj) != len(flags):
        return without_cells_in_torch(adj, edge_index, flags)
    from .dense_edge_kernels import clear_cells

    cells = adj.clone(memory_format=torch.contiguous_format)
    clear_cells(edge_index.contiguous().numpy(), flags.contiguous().numpy(), cells.numpy())
    return cells


def without_cells_in_torch(adj: Tensor, edge_index: Tensor, flags: Tensor) -> Tensor:
    cells = cells_at(edge_index, flags, adj.size(1), adj.size(2), torch.bool)
    return adj.masked_fill(cells.view(*cells.shape, *[1] * (adj.ndim - 3)), 0)


def without_edges(edge_index: Tensor, flags: Tensor, fill: float) -> Tensor:
    """A copy of `edge_index` with `fill` at both ends of the edges that `flags` [B, E] marks."""
    if not _suit_kernels(edge_index, flags):
        return edge_index.masked_fill(flags[:, None], fill)
    from .dense_edge_kernels import fill_pairs

    pairs = edge_index.clone(memory_format=torch.contiguous_format)
    fill_pairs(flags.contiguous().numpy(), int(fill), pairs.numpy())
    return pairs


def pair_fractions(key: Key, edge_index: Tensor, is_unordered: bool) -> Tensor:
    """float32 [B, E] from 0 to below 1. A graph's edges between the same nodes get the same one."""
    if not edge_index.is_cpu or len(key.examples) != len(edge_index):
        return pair_fractions_in_torch(key, edge_index, is_unordered)
    from .dense_edge_kernels import draw_for_pairs

    out = np.empty((len(edge_index), edge_index.shape[2]), np.float32)
    pairs, starts = edge_index.long().contiguous().numpy(), key.examples.numpy() * STRIDE
    draw_for_pairs(key.value, starts, pairs, _NODE_BITS, is_unordered, out)
    return torch.from_numpy(out)


def pair_fractions_in_torch(key: Key, edge_index: Tensor, is_unordered: bool) -> Tensor:
    pairs = edge_index.long()
    first, second = pairs.aminmax(dim=1) if is_unordered else pairs.unbind(1)
    return fractions(key.value, key.examples[:, None] * STRIDE + (first << _NODE_BITS) + second)


def return_chances(adj: Tensor, steps: int) -> Tensor:
    """float32 [B, N, steps]: how likely random walks on `adj` [B, N, N] end where they began."""
    if not adj.is_cpu:
        return return_chances_in_torch(adj, steps)
    from .dense_edge_kernels import walk

    out = np.zeros((*adj.shape[:2], steps), np.float32)
    walk(adj.contiguous().numpy(), _LANES, out)
    return torch.from_numpy(out)


def walk_matrices(steps: int) -> int:
    """How many matrices of the size of `adj` `return_chances` holds at most."""
    return 4 * _stride(steps)


def return_chances_in_torch(adj: Tensor, steps: int) -> Tensor:
    # A walk of i * stride + j steps joins two shorter ones, so few products are needed.
    stride, short = _stride(steps), [adj / adj.sum(2, keepdim=True).clamp(min=1)]
    while len(short) < stride:
        short.append(short[-1] @ short[0])
    returns = [torch.stack([walk.diagonal(0, 1, 2) for walk in short], 2)]
    back, long = torch.stack([walk.mT for walk in short], 2), short[-1]
    for done in range(stride, steps, stride):
        long = long @ short[-1] if done > stride else long
        returns.append((back * long[:, :, None]).sum(3))
    return torch.cat(returns, 2)[..., :steps]


def _suit_kernels(edge_index: Tensor, flags: Tensor) -> bool:
    """Kernels check no shapes, and a user's transform may have replaced any tensor of a batch."""
    size, edges = flags.shape
    is_usual = edge_index.dtype == torch.int64 and edge_index.shape == (size, 2, edges)
    return edge_index.is_cpu and is_usual


def _stride(steps: int) -> int:
    return math.isqrt(steps - 1) + 1
