"""NeuMF and its two halves (He et al. 2017, Neural Collaborative Filtering)."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import Any, Literal

import torch
from lightning.pytorch.utilities.types import STEP_OUTPUT, OptimizerLRScheduler
from torch import Tensor, nn
from torch.nn import functional

from freshbatch import options
from freshbatch.errors import DataError
from freshbatch.ops.tiles import DotProducts
from freshbatch.recsys.batches import ObservationBatch, WeightedObservationBatch

from ..common.embedding import Embedding
from ..common.fast_step import replayable
from ..common.labels import LabelRangeCheck
from ..common.mean import weighted_mean
from .recommender import Recommender

Variant = Literal["neumf", "gmf", "mlp"]

# Ranking holds this many hidden activations at once. On a CPU they then stay in the cache.
_CPU_ACTIVATIONS = 1 << 19
_ACCELERATOR_ACTIVATIONS = 1 << 26


class NeuMF(Recommender):
    """Gives each pair a logit. It trains with binary cross-entropy on `ObservationDataModule`.

    Args:
        variant: "gmf" is a weighted dot product, "mlp" a network on both embeddings, and "neumf"
            the sum of the two.
        dim: The width of the GMF embeddings.
        layers: The MLP's widths. The first is that of its two embeddings side by side.
        lr: AdamW's learning rate.
        lr_decay: What each epoch multiplies the learning rate by.
        weight_decay: AdamW's decay, on the embeddings only.
        k: The cut-offs of the validation and test metrics.
        top_k: The length of the lists that `trainer.predict` gives.
        sparse: Update only the embeddings that a batch uses, which is faster for large tables.
        fast_step: On CUDA, replay each step from a captured graph. See docs/training-speed.md.

    Example:
        >>> model = NeuMF(num_users=3, num_items=5, variant="gmf")
        >>> model(torch.tensor([0, 2]), torch.tensor([4, 1])).shape
        torch.Size([2])
        >>> model.score_all(torch.tensor([0, 2])).shape
        torch.Size([2, 5])
    """

    _FORWARD_SCORES_PAIRS = True

    def __init__(
        self,
        num_users: int,
        num_items: int,
        *,
        variant: Variant = "neumf",
        dim: int = 64,
        layers: Sequence[int] = (32, 16, 8),
        lr: float = 0.03,
        lr_decay: float = 0.8,
        weight_decay: float = 0.4,
        k: int | Sequence[int] = (10, 20),
        top_k: int = 10,
        sparse: bool = False,
        fast_step: bool = False,
    ) -> None:
        super().__init__(num_users, num_items, k=k, top_k=top_k)
        self._set_step_options(sparse, fast_step)
        options.one_of("variant", variant, Variant)
        self._set_learning_rate(lr, lr_decay)
        self.weight_decay = options.number("weight_decay", weight_decay, 0)
        self.halves = nn.ModuleDict()
        if variant != "mlp":
            self.halves["gmf"] = _GMF(self.num_users, self.num_items, dim, self.sparse)
        if variant != "gmf":
            self.halves["mlp"] = _MLP(self.num_users, self.num_items, layers, self.sparse)
        self.bias = nn.Parameter(torch.zeros(()))
        self._labels = LabelRangeCheck(type(self).__name__)

    def forward(self, user: Tensor, item: Tensor) -> Tensor:
        """The logit of each pair. `user` and `item` broadcast."""
        return sum((half(user, item) for half in self.halves.values()), start=self.bias)

    def score_all(self, user: Tensor) -> Tensor:
        return sum((half.score_all(user) for half in self.halves.values()), start=self.bias)  # type: ignore[operator]

    def score_items(self, user: Tensor, items: Tensor) -> Tensor:
        return self.forward(user[:, None], items)

    @property
    def _can_export(self) -> bool:
        return super()._can_export and [*map(type, self.halves.values())] == [_GMF]

    def _as_dot_products(self, user: Tensor) -> DotProducts | None:
        gmf, *others = self.halves.values()
        if others or type(gmf) is not _GMF:
            return None
        bias = self.bias.expand(self.num_items)
        return DotProducts(gmf.users(user) * gmf.weight, gmf.items.weight, bias)

    @replayable
    def training_step(
        self, batch: ObservationBatch | WeightedObservationBatch, batch_idx: int
    ) -> Tensor:
        weight = batch.weight if isinstance(batch, WeightedObservationBatch) else None
        if len(batch) != 3 + (weight is not None) or not batch[2].is_floating_point():
            raise DataError(
                f"{type(self).__name__} trains on (user, item, label) rows with float labels. "
                "Use ObservationDataModule (datamodule=observation)."
            )
        user, item, label = batch[:3]
        self._labels.watch(label)
        cross_entropy = partial(
            functional.binary_cross_entropy_with_logits, self(user, item), label
        )
        loss = (
            cross_entropy()
            if weight is None
            else weighted_mean(cross_entropy(reduction="none"), weight)
        )
        self._log_loss(loss, len(user))
        return loss

    def on_train_batch_end(self, outputs: STEP_OUTPUT, batch: Any, batch_idx: int) -> None:
        if batch_idx == 0:
            self._labels.check()
        super().on_train_batch_end(outputs, batch, batch_idx)

    def on_train_epoch_end(self) -> None:
        self._labels.check()
        super().on_train_epoch_end()

    def configure_optimizers(self) -> OptimizerLRScheduler:
        embeddings = [m.weight for m in self.modules() if isinstance(m, nn.Embedding)]
        others = [p for p in self.parameters() if all(p is not e for e in embeddings)]
        groups = [{"params": embeddings, "weight_decay": self.weight_decay}, {"params": others}]
        return self._adam(groups)  # type: ignore[arg-type]


class _Half(nn.Module):
    def __init__(self, num_users: int, num_items: int, dim: int, sparse: bool) -> None:
        super().__init__()
        self.users = Embedding(num_users, dim, sparse)
        self.items = Embedding(num_items, dim, sparse)
        for embedding in (self.users, self.items):
            nn.init.normal_(embedding.weight, std=0.01)


class _GMF(_Half):
    def __init__(self, num_users: int, num_items: int, dim: int, sparse: bool) -> None:
        super().__init__(num_users, num_items, options.whole_number("dim", dim, 1), sparse)
        self.weight = nn.Parameter(torch.ones(dim))  # starts as a plain dot product

    def forward(self, user: Tensor, item: Tensor) -> Tensor:
        return torch.matmul(self.users(user) * self.items(item), self.weight)

    def score_all(self, user: Tensor) -> Tensor:
        return functional.linear(self.users(user) * self.weight, self.items.weight)


class _MLP(_Half):
    def __init__(self, num_users: int, num_items: int, layers: Sequence[int], sparse: bool) -> None:
        given = layers if isinstance(layers, Sequence) else [layers]
        widths = [options.whole_number("Each of layers", width, 1) for width in given]
        if len(widths) < 2 or widths[0] % 2:
            raise DataError(f"layers must be two or more widths, the first even, not {widths}.")
        super().__init__(num_users, num_items, widths[0] // 2, sparse)
        # The first layer is split, so ranking applies it to each user and item, not to each pair.
        self.from_user = nn.Linear(widths[0] // 2, widths[1])
        self.from_item = nn.Linear(widths[0] // 2, widths[1], bias=False)
        self.rest = nn.Sequential()
        for inputs, outputs in pairwise([*widths[1:], 1]):
            self.rest.extend([nn.ReLU(inplace=True), nn.Linear(inputs, outputs)])
        self._widest = max(widths[1:])

    def forward(self, user: Tensor, item: Tensor) -> Tensor:
        return self._remaining_layers(
            self.from_user(self.users(user)) + self.from_item(self.items(item))
        )

    def score_all(self, user: Tensor) -> Tensor:
        users, items = self.from_user(self.users(user)), self.from_item(self.items.weight)
        budget = _CPU_ACTIVATIONS if user.device.type == "cpu" else _ACCELERATOR_ACTIVATIONS
        per_block = max(1, budget // (len(items) * self._widest))
        return torch.cat(
            [self._remaining_layers(block[:, None] + items) for block in users.split(per_block)]
        )

    def _remaining_layers(self, hidden: Tensor) -> Tensor:
        logits: Tensor = self.rest(hidden.flatten(0, -2) if hidden.ndim > 1 else hidden)
        return logits.view(hidden.shape[:-1])
