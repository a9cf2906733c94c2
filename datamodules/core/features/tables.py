"""Side features as they were read, and as they are on the device."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ... import ops
from ..ids import Ids


@dataclass(frozen=True, eq=False)
class GivenFeatures:
    """A row of cells for each of `ids`.

    Attributes:
        origin: What messages call the source.
        columns: By name, an Arrow column, or a whole NumPy or SciPy matrix.
        delimiter: That of a text file, which tells how it may write numbers.
        decimal, day_first: The DataModule's options, which the features share with the pairs.
    """

    origin: str
    ids: Ids
    columns: dict[str, Any]
    delimiter: str = ","
    decimal: str | None = None
    day_first: bool | None = None

    def locate(self, column: str, row: int) -> str:
        return f"{self.origin}, column {column!r}, id {self.ids[row]!r}"


class FeatureBatch(NamedTuple):
    """The features of some users or items, in the form that `nn.EmbeddingBag` takes.

    Attributes:
        numbers: float32 [..., F], each with mean 0 and variance 1 in training. A gap is 0.
        tokens: int64 [..., W], the categories and words, padded with 0.
        weights: float32 [..., W], the weight of each token, and 0 in the padding.
    """

    numbers: Tensor
    tokens: Tensor
    weights: Tensor


@dataclass(frozen=True, eq=False, repr=False)
class SideFeatures(ops.Movable):
    """The features of all users or all items. Indexing it gives a `FeatureBatch`.

    Attributes:
        numbers: float32 [ids, F].
        tokens, weights, offsets: Id i has the int32 `tokens[offsets[i]:offsets[i + 1]]`.
        width: The most tokens that an id has. Every batch is padded to it, so nothing has to wait.
        number_names, token_names: What each column of `numbers` and each token stands for.

    Example:
        >>> import pyarrow as pa
        >>> from freshbatch import BPRDataModule
        >>> clicks = pa.table({"user": ["ann", "bob"], "item": ["jam", "tea"]})
        >>> shop = pa.table({"item": ["jam", "tea"], "price": [4, 2], "aisle": ["food", "drink"]})
        >>> features = BPRDataModule(clicks, item_features=shop, split="none").item_features
        >>> features.number_names, features.token_names
        (['price'], ['aisle=drink', 'aisle=food'])
        >>> [field.tolist() for field in features[torch.tensor([1])]]
        [[[-1.0]], [[0]], [[1.0]]]
    """

    numbers: Tensor
    tokens: Tensor
    weights: Tensor
    offsets: Tensor
    width: int
    number_names: list[str]
    token_names: list[str]

    def __len__(self) -> int:
        return len(self.numbers)

    def __repr__(self) -> str:
        sizes = f"{len(self.number_names)} numbers, {len(self.token_names)} tokens"
        return f"SideFeatures({len(self)} rows, {sizes}, {self.numbers.device})"

    def __getitem__(self, index: Any) -> FeatureBatch:
        index = torch.as_tensor(index, device=self.numbers.device)
        rows, shape = index.reshape(-1).long(), (*index.shape, self.width)
        numbers = self.numbers.index_select(0, rows).view(*index.shape, self.numbers.shape[1])
        cells = ops.Padding.of(self.offsets, rows, self.width)
        tokens, weights = cells.gather(self.tokens, 0).long(), cells.gather(self.weights, 0)
        return FeatureBatch(numbers, tokens.view(shape), weights.view(shape))
