"""Turns the features of nodes and edges into vectors, be they numbers or categories."""

import torch
from torch import Tensor, nn

from ..common.embedding import Embedding


class CategorySum(nn.Module):
    """The sum of one vector for each column's category, as in OGB's atom and bond encoders."""

    def __init__(self, columns: int, categories: int, dim: int) -> None:
        super().__init__()
        # One more row in each column stands for all that are out of range, such as padding.
        self._categories, self.table = categories, Embedding(columns * (categories + 1), dim)
        # The vectors start small, so that a category which training never sees says little.
        nn.init.normal_(self.table.weight, std=0.1)

    def forward(self, values: Tensor) -> Tensor:
        """Take integers [..., columns], and give [..., dim]."""
        values, count = values.long(), self._categories
        first = torch.arange(values.shape[-1], device=values.device) * (count + 1)
        rows = values.where((values >= 0) & (values < count), count) + first
        vectors: Tensor = self.table(rows).sum(-2)
        return vectors


class Numbers(nn.Linear):
    """A linear map of features of any dtype."""

    def forward(self, values: Tensor) -> Tensor:
        return super().forward(values.to(self.weight.dtype))


def encoder(columns: int, categories: int, dim: int) -> nn.Module:
    return CategorySum(columns, categories, dim) if categories else Numbers(columns, dim)
