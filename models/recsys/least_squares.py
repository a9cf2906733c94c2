"""The weighted least squares of Hu et al. (2008): the vector of each user, given all the items'.

ALS trains with it, from both sides in turn, and models use it to score users that they never saw.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

import numpy as np
import scipy.sparse
import torch
from torch import Tensor
from torch.nn import functional

from freshbatch.ops import host
from freshbatch.ops.offsets import rows_of_entries
from freshbatch.ops.runs import upload
from freshbatch.ops.threads import run_in_parts

# The torch version gathers a vector for each pair of a block of rows. This many numbers are 256 MB.
_GATHERED = 1 << 26
# A row is solved once its residual has shrunk to this share of its target, squared.
_SOLVED = 1e-12


@dataclass(frozen=True)
class WeightedRows:
    """Each row's ids, and how much more than an absent id each one counts.

    Attributes:
        offsets: On the host. The other two are on the device.
    """

    offsets: Any
    ids: Tensor
    extra: Tensor

    @classmethod
    def of(cls, extra: "scipy.sparse.csr_array[np.float32]", device: torch.device) -> Self:
        columns = extra.indices.astype(np.int32), extra.data.astype(np.float32)
        return cls(extra.indptr.astype(np.int64), *(upload(c, device) for c in columns))

    def __len__(self) -> int:
        return len(self.offsets) - 1


class LeastSquares:
    """Finds for each row the x that minimises `sum(c * (p - vectors @ x)**2) + l2 * sum(x**2)`.

    p is 1 at the row's ids and 0 elsewhere, and c is 1 plus the row's `extra`. The work is done in
    a basis in which the part that all rows share is the identity. A step of conjugate gradients
    then touches the row's own vectors only, and few steps are needed.

    Args:
        vectors: [N, d].
        relative: Take `l2` in units of the mean eigenvalue of `vectors.T @ vectors`.
    """

    def __init__(self, vectors: Tensor, l2: float, relative: bool = False) -> None:
        self.vectors = vectors = vectors.detach().float()
        with torch.autocast(vectors.device.type, enabled=False):
            shared = (vectors.T @ vectors).cpu().double()  # it is small, and MPS has no float64
            scale = float(shared.diagonal().mean())
            # The floor covers the rounding of a product that is singular, or is all zeros.
            shared.diagonal().add_(max(l2 * scale if relative else l2, 1e-5 * scale, 1e-12))
            root = torch.linalg.cholesky_ex(shared).L  # NaN weights are reported with the scores
            identity = torch.eye(len(root), dtype=root.dtype)
            inverse = torch.linalg.solve_triangular(root, identity, upper=False)
            self._into, self._back = (part.float().to(vectors.device) for part in (root, inverse))
            self._whitened = vectors @ self._back.T

    def solve(self, rows: WeightedRows, steps: int, start: Tensor | None = None) -> Tensor:
        """float32 [rows, d], after `steps` of conjugate gradients from `start`, or from zeros."""
        table = self._whitened
        with torch.autocast(table.device.type, enabled=False):
            x = table.new_zeros(len(rows), table.shape[1]) if start is None else start @ self._into
            improve = _improve_by_kernel if host.suits_kernels(table) else _improve_by_torch
            improve(table, rows, steps, x)
            return torch.mm(x, self._back)


def _improve_by_kernel(table: Tensor, rows: WeightedRows, steps: int, x: Tensor) -> None:
    from .least_squares_kernel import improve  # Numba is slow to import, and a GPU needs none

    arrays = host.arrays(table, rows.ids, rows.extra, x)
    work = rows.offsets + np.arange(len(rows.offsets))  # each row counts as one more pair

    def improve_part(part: slice) -> None:
        first, stop = np.searchsorted(work, [part.start, part.stop]).tolist()
        improve(first, stop, steps, np.float32(_SOLVED), rows.offsets, *arrays)

    run_in_parts(improve_part, int(work[-1]), steps * table.shape[1])


def _improve_by_torch(table: Tensor, rows: WeightedRows, steps: int, x: Tensor) -> None:
    cuts = np.searchsorted(rows.offsets, np.arange(0, rows.offsets[-1], _GATHERED // x.shape[1]))
    for first, stop in pairwise(np.unique([0, *cuts, len(rows)]).tolist()):
        pairs = slice(rows.offsets[first], rows.offsets[stop])
        offsets = rows.offsets[first : stop + 1] - pairs.start
        block = WeightedRows(offsets, rows.ids[pairs].long(), rows.extra[pairs])
        x[first:stop] = _conjugate_gradients(table, block, steps, x[first:stop])


def _conjugate_gradients(table: Tensor, rows: WeightedRows, steps: int, x: Tensor) -> Tensor:
    """Solve `(I + sum(extra * v v')) x = sum((1 + extra) * v)` over each row's vectors v."""
    starts, owner = (
        upload(a, x.device) for a in (rows.offsets[:-1], rows_of_entries(rows.offsets))
    )
    own = table[rows.ids]

    def weighted_sums(weights: Tensor) -> Tensor:
        return functional.embedding_bag(
            rows.ids, table, starts, mode="sum", per_sample_weights=weights
        )

    def times(direction: Tensor) -> Tensor:
        return direction + weighted_sums(rows.extra * (own * direction[owner]).sum(1))

    def dot(left: Tensor, right: Tensor) -> Tensor:
        return (left * right).sum(1, keepdim=True)

    direction = residual = weighted_sums(1 + rows.extra) - times(x)
    size = dot(residual, residual)
    enough = _SOLVED * size
    for _ in range(steps):
        is_open, image = size > enough, times(direction)
        length = (size / dot(direction, image)).where(is_open, 0)
        x, residual = x + length * direction, residual - length * image
        size, last = dot(residual, residual), size
        direction = residual + (size / last).where(is_open, 0) * direction
    return x
