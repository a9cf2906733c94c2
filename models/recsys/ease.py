"""EASE (Steck 2019): a linear auto-encoder from items to items, which has a closed form."""

import math
import os
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from freshbatch import options
from freshbatch.core.storage import free_bytes
from freshbatch.errors import DataError
from freshbatch.limits import EVAL_CELLS
from freshbatch.ops import host
from freshbatch.ops.runs import upload
from freshbatch.recsys.user_item import UserItemDataModule

from ..common import overrides
from .history import AutoEncoder, PaddedHistory
from .solved import SolvedRecommender

# Solving holds three float32 matrices of items by items: the weights, a factor and an inverse.
_BYTES_PER_CELL = 3 * 4


class EASE(SolvedRecommender, AutoEncoder):
    """Scores an item by the sum of its weights from the items that the user has.

    It takes any user-item DataModule. Every value above 0 counts as 1.

    Args:
        l2: The weight of the squared weights, which the paper calls lambda.
        max_bytes: The most memory that solving may take. The default allows 26,754 items.
        k: The cut-offs of the validation and test metrics.
        top_k: The length of the lists that `trainer.predict` gives.

    Example:
        >>> from freshbatch import BPRDataModule
        >>> dm = BPRDataModule()
        >>> model = EASE(dm.num_users, dm.num_items).solve(dm)
        >>> model.recommend(["new"], k=3, data={"new": dm.item_ids[:5]}).shape
        (3, 4)
    """

    _can_export = False

    def __init__(
        self,
        num_users: int,
        num_items: int,
        *,
        l2: float = 50.0,
        max_bytes: float = 1 << 33,
        k: int | Sequence[int] = (10, 20),
        top_k: int = 10,
    ) -> None:
        super().__init__(num_users, num_items, k=k, top_k=top_k)
        self.automatic_optimization = False
        self.l2 = options.number("l2", l2, 0)
        limit = int(options.number("max_bytes", max_bytes, 1))
        self._check_memory(limit, f"max_bytes={limit}", ", raise max_bytes")
        if (memory := _physical_memory()) is not None:
            self._check_memory(memory, f"this machine's {memory / 1e9:,.1f} GB")
        self.weight = nn.Parameter(torch.zeros(self.num_items, self.num_items), requires_grad=False)

    def forward(self, items: Tensor) -> Tensor:
        """Give scores [B, num_items] for users whose items are the cells of `items` above 0."""
        return (items.to_dense() > 0).to(self.weight.dtype) @ self.weight

    def _score_rows(self, history: PaddedHistory, rows: Tensor) -> Tensor:
        if not (host.is_readable(rows) and overrides.is_unchanged(self, "forward")):
            return super()._score_rows(history, rows)
        # A CPU adds up the few rows of a user's items much faster than it multiplies by all rows.
        ids, is_real = history.pad(rows)
        sizes = is_real.sum(1)
        return functional.embedding_bag(
            ids[is_real], self.weight, sizes.cumsum(0) - sizes, mode="sum"
        )

    def _item_space(self) -> Tensor:
        return self.weight.float()

    def _solve(self, datamodule: UserItemDataModule[Any]) -> None:
        if (free := free_bytes(self.device)) is not None:
            self._check_memory(free + self.weight.nbytes, f"what is free on {self.device}")
        pairs = datamodule._split_log.splits["train"].liked().to_scipy()
        pairs.data[:] = 1
        by_item, step = pairs.T.tocsr(), max(1, EVAL_CELLS // self.num_items)
        # MPS cannot invert from a factor, and shares its memory with the host anyway.
        gram = self.weight.detach().to(
            "cpu" if self.device.type == "mps" else self.device, torch.float32
        )
        for first in range(0, self.num_items, step):
            block = (by_item[first : first + step] @ pairs).toarray()
            gram[first : first + step] = upload(block, gram.device)
        gram.diagonal().add_(self.l2)
        factor, failure = torch.linalg.cholesky_ex(gram)
        if failure:
            raise DataError(f"l2={self.l2:g} leaves EASE's equations with no solution. Raise it.")
        inverse = torch.cholesky_inverse(factor)
        inverse /= -inverse.diagonal().clone()
        inverse.diagonal().zero_()
        self.weight.copy_(inverse)
        self._tie_to(datamodule._numbering)

    def _check_memory(self, available: int, limit: str, more_advice: str = "") -> None:
        if (needed := _BYTES_PER_CELL * self.num_items**2) > available:
            raise DataError(
                f"EASE needs {needed / 1e9:,.3g} GB for its matrices of {self.num_items:,} by "
                f"{self.num_items:,} items, which is above {limit}. "
                f"{math.isqrt(available // _BYTES_PER_CELL):,} items would fit. Drop the rarest "
                f"with the DataModule's k_core{more_advice}, or use ALS (model=als)."
            )


def _physical_memory() -> int | None:
    """In bytes, where the system tells."""
    if not hasattr(os, "sysconf"):
        return None
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
