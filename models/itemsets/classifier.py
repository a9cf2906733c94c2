"""A small classifier for item sets with the columns "features" and "labels"."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from freshbatch import options
from freshbatch.core.predictions import Prediction
from freshbatch.errors import DataError

from ..common import overrides
from ..common.base import BaseModel
from ..common.mean import Mean

_NEEDED_COLUMNS = (
    "ItemClassifier needs an item set with the columns 'features' and 'labels'. For other columns, "
    "use your own model."
)


class ItemClassifier(BaseModel):
    """A network with one hidden layer, which logs `val/accuracy` and `test/accuracy`.

    If the item set has several types of item, they all share the weights.

    Example:
        >>> ItemClassifier(num_features=3, num_classes=2)(torch.zeros(5, 3)).shape
        torch.Size([5, 2])
    """

    def __init__(
        self,
        num_features: int | None = None,
        num_classes: int | None = None,
        *,
        hidden: int = 64,
        lr: float = 0.01,
    ) -> None:
        super().__init__()
        if num_features is None or num_classes is None:
            raise DataError(f"num_features or num_classes is not known. {_NEEDED_COLUMNS}")
        hidden = options.whole_number("hidden", hidden, 1)
        self._set_learning_rate(lr)
        self.num_features = options.whole_number("num_features", num_features, 1)
        self.num_classes = options.whole_number("num_classes", num_classes, 1)
        self.layers = nn.Sequential(
            nn.Linear(self.num_features, hidden),
            nn.ReLU(),
            nn.Linear(hidden, self.num_classes),
        )
        self._accuracy_means = nn.ModuleDict({split: Mean() for split in ("val", "test")})

    def forward(self, features: Tensor) -> Tensor:
        """Give logits [B, num_classes] for `features` [B, ...]."""
        if (width := features.shape[1:].numel()) != self.num_features:
            raise DataError(
                f"The model has num_features={self.num_features}, but these items have "
                f"{width}. Give all splits features of that size."
            )
        logits: Tensor = self.layers(features.reshape(len(features), width).to(self.dtype))
        return logits

    def setup(self, stage: str) -> None:
        super().setup(stage)
        own = self.num_classes
        needed = getattr(self._trainer_datamodule(), "num_classes", own)
        if needed > own:
            raise DataError(f"The labels need num_classes={needed}, but the model has {own}.")

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        features, labels = _columns(batch)
        loss = functional.cross_entropy(self(features), labels)
        self._log_loss(loss, len(labels))
        return loss

    def validation_step(self, batch: Any, batch_idx: int) -> None:
        self._evaluate("val", batch)

    def test_step(self, batch: Any, batch_idx: int) -> None:
        self._evaluate("test", batch)

    def predict_step(self, batch: Any, batch_idx: int) -> Prediction:
        """Predict each item's most likely class, with its probability."""
        score, best = self(_columns(batch)[0]).float().softmax(1).max(1)
        return Prediction(best, score)

    def _evaluate(self, split: str, batch: Any) -> None:
        features, labels = _columns(batch)
        is_right = self(features).argmax(1) == labels
        # A subclass's step may serve several loaders, which one metric would mix up.
        if overrides.is_unchanged(self, "validation_step", "test_step"):
            accuracy: Any = self._accuracy_means[split]
            accuracy.update(is_right, torch.ones_like(is_right))
        else:
            accuracy = is_right.float().mean()
        self.log(f"{split}/accuracy", accuracy, True, batch_size=len(labels), sync_dist=True)


def _columns(batch: Any) -> tuple[Tensor, Tensor]:
    is_typed = isinstance(batch, Mapping) and all(isinstance(v, Mapping) for v in batch.values())
    parts = list(batch.values()) if is_typed else [batch]
    if not all(isinstance(p, Mapping) and {"features", "labels"} <= p.keys() for p in parts):
        raise DataError(_NEEDED_COLUMNS)
    return torch.cat([p["features"] for p in parts]), torch.cat([p["labels"] for p in parts]).long()
