"""Serves held-out claims as flat pairs, in the form that `layout="pairs"` trains on."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from ..core.loader import FixedLoader
from ..ops.offsets import offsets_of
from .batches import FeverBatch
from .tables import Claims

# Pads the texts at some rows of the table of texts, given on the device and on the host.
PadBatch = Callable[[Tensor, NDArray[Any]], Any]


@dataclass(frozen=True)
class HeldOutPairs:
    """Each claim with each of its candidates.

    Attributes:
        offsets: Where each claim's pairs start. A batch has whole claims.
        on_host, pairs: int64 [2, n], the claims and their evidence.
    """

    offsets: NDArray[np.int64]
    on_host: NDArray[np.int64]
    pairs: Tensor
    label: Tensor
    num_evidence: int
    pad: PadBatch

    @classmethod
    def loader(
        cls,
        rows: NDArray[np.int64],
        lists: NDArray[np.int32],
        claims: Claims,
        num_evidence: int,
        one_hot: bool,
        size: int,
        device: torch.device,
        pad: PadBatch,
    ) -> FixedLoader[FeverBatch] | None:
        """`lists` [n, L] are the candidates of the claims `rows` [n], and `size` counts claims."""
        counts = (lists >= 0).sum(1)
        on_host = np.stack([rows.repeat(counts), lists[lists >= 0]])
        gold = claims.gold_pairs().T.astype(np.int64)
        label = torch.from_numpy(np.isin(on_host[0] << 32 | on_host[1], gold[0] << 32 | gold[1]))
        label = functional.one_hot(label.long(), 2) if one_hot else label
        tensors = torch.from_numpy(on_host).to(device), label.float().to(device)
        made = cls(offsets_of(counts[counts > 0]), on_host, *tensors, num_evidence, pad)
        return (
            FixedLoader.of_slices(len(made.offsets) - 1, size, made.batch) if counts.any() else None
        )

    def batch(self, part: slice) -> FeverBatch:
        own = slice(self.offsets[part.start], self.offsets[part.stop])
        (claim, evidence), on_host = (row[own].clone() for row in self.pairs), self.on_host[:, own]
        texts = (
            self.pad(claim + self.num_evidence, on_host[0] + self.num_evidence),
            self.pad(evidence, on_host[1]),
        )
        return FeverBatch(claim, evidence, self.label[own].clone(), *texts)
