"""The base class of models on dense graph batches, with their read-out, losses and metrics."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from freshbatch import options
from freshbatch.core.predictions import Prediction
from freshbatch.errors import DataError
from freshbatch.graphs.batches import DenseGraphBatch

from ..common.base import BaseModel
from ..common.known_ids import ids_attribute
from ..common.mean import Mean
from .dense_layers import MaskedBatchNorm


class DenseGraphModel(BaseModel, ABC):
    """Predicts a class, or a value if `num_classes=0`, for each graph or each node as `y` does."""

    class_labels = ids_attribute(
        lambda own: [ids.to_numpy().tolist() for ids in own.ids.values()],
        "For each column of `y`, the label that each class has in the source.",
    )

    def __init__(
        self,
        num_features: int,
        num_classes: int,
        num_targets: int = 1,
        *,
        dim: int = 32,
        num_layers: int = 3,
        node_level: bool | None = None,
        lr: float = 0.005,
        lr_decay: float = 0.97,
    ) -> None:
        super().__init__()
        if isinstance(num_features, Mapping):
            raise DataError(f"{type(self).__name__} takes homogeneous graphs, with one node type.")
        if num_targets == 0:
            raise DataError(f"{type(self).__name__} needs graphs with a target, y.")
        self.num_features = options.whole_number("num_features", num_features, 1)
        self.num_classes = options.whole_number("num_classes", num_classes, 0)
        self.num_targets = options.whole_number("num_targets", num_targets, 1)
        dim = options.whole_number("dim", dim, 1)
        depth = options.whole_number("num_layers", num_layers, 1)
        self._set_learning_rate(lr, lr_decay)
        self.node_level = bool(node_level) if isinstance(node_level, np.bool_) else node_level
        if self.node_level is not None:
            options.flag("node_level", self.node_level)

        # The large eps keeps a rare one-hot column, whose variance is about 0, from blowing up.
        self.input_norm = MaskedBatchNorm(self.num_features + 1, eps=0.1)
        self.embed = nn.Linear(self.num_features + 1, dim)
        self.layers = nn.ModuleList(self._make_layer(dim) for _ in range(depth))
        self.head = nn.Sequential(
            nn.Linear(dim * (depth + 1), dim),
            nn.ReLU(),
            nn.Linear(dim, self.num_targets * max(self.num_classes, 1)),
        )
        self._score = "accuracy" if self.num_classes else "mae"
        names = [f"{split}/{name}" for split in ("val", "test") for name in ("loss", self._score)]
        self.means = nn.ModuleDict({name: Mean() for name in names})

    @abstractmethod
    def _make_layer(self, dim: int) -> nn.Module:
        """Build one layer of the network, as `dense_layers` describes them."""

    def forward(self, batch: DenseGraphBatch) -> Tensor:
        """Give logits [B, C] for graphs, or [B, N, C] for nodes.

        If `y` has several columns, they are [..., targets, C].
        Regression gives [B, targets] or [B, N, targets].
        """
        x, adj, mask = self._inputs(batch)
        size = mask.sum(1).clamp(min=1).to(x.dtype)
        # Each node is told its graph's size, which centred features would otherwise hide.
        x = torch.cat([x, size.log()[:, None].expand_as(mask)], 2)
        states = [self.embed(self.input_norm(x, mask)) * mask]
        for layer in self.layers:
            states.append(layer(states[-1], adj, mask))
        if self._is_per_node(batch):
            out: Tensor = self.head(torch.cat(states, 2)) * mask
        else:
            # This read-out lies between a sum and a mean, so large graphs do not swamp a batch.
            out = self.head(torch.cat([state.sum(1) for state in states], 1) * size.rsqrt())
        has_columns = self.num_classes and self.num_targets > 1
        return out.unflatten(-1, (self.num_targets, -1)) if has_columns else out

    def training_step(self, batch: DenseGraphBatch, batch_idx: int) -> Tensor:
        losses, _, is_labelled = self._compare(batch)
        loss = (losses * is_labelled).sum() / is_labelled.sum().clamp(min=1)
        self._log_loss(loss, batch.num_graphs)
        return loss

    def validation_step(self, batch: DenseGraphBatch, batch_idx: int) -> None:
        self._evaluate("val", batch)

    def test_step(self, batch: DenseGraphBatch, batch_idx: int) -> None:
        self._evaluate("test", batch)

    def predict_step(self, batch: DenseGraphBatch, batch_idx: int) -> Prediction:
        """Predict the most likely classes with their probabilities, or the regressed values."""
        out, mask = self(batch).float(), batch.node_mask if self._is_per_node(batch) else None
        if not self.num_classes:
            return Prediction(out, None, mask)
        score, best = out.softmax(-1).max(-1)
        return Prediction(best, score, mask)

    def _evaluate(self, split: str, batch: DenseGraphBatch) -> None:
        losses, scores, is_labelled = self._compare(batch)
        for name, values in ((f"{split}/loss", losses), (f"{split}/{self._score}", scores)):
            mean: Any = self.means[name]
            mean.update(values, is_labelled)
            self.log(name, mean, batch_size=batch.num_graphs)

    def _compare(self, batch: DenseGraphBatch) -> tuple[Tensor, Tensor, Tensor]:
        """Give each target's loss, its hit or absolute error, and whether it has a label."""
        out = self(batch).float().reshape(-1, max(self.num_classes, 1))
        y = batch.y
        if y is None or y.numel() != len(out) or y.is_floating_point() == bool(self.num_classes):
            found = "no y" if y is None else f"y of {y.dtype} {list(y.shape)}"
            raise DataError(
                f"The batch has {found}, but the model has num_classes={self.num_classes} and "
                f"num_targets={self.num_targets}. Classes must be integers and regression targets "
                "floats, per graph or per node."
            )
        y = y.reshape(-1).long() if self.num_classes else y.reshape(-1).float()
        is_labelled = batch.mask_dict["y"].reshape(-1) & (
            y >= 0 if self.num_classes else ~y.isnan()
        )
        y = y.where(is_labelled, 0)
        if self.num_classes:
            return (
                functional.cross_entropy(out, y, reduction="none"),
                out.argmax(1) == y,
                is_labelled,
            )
        error = out[:, 0] - y
        return error.square(), error.abs(), is_labelled

    def _is_per_node(self, batch: DenseGraphBatch) -> bool:
        if self.node_level is not None:
            return bool(self.node_level)
        return "y" in batch.mask_dict and batch.axes_of("y")[:1] == ("node",)

    def _inputs(self, batch: DenseGraphBatch) -> tuple[Tensor, Tensor, Tensor]:
        """Give the layers' `x`, `adj` and `mask`, with zeros in place of the batch's pad values."""
        if not isinstance(batch, DenseGraphBatch) or batch.x is None:
            raise DataError(
                f"{type(self).__name__} takes dense batches of homogeneous graphs with x. "
                "Use DenseGraphDataModule (datamodule=graph) or DensePaddingDataLoader."
            )
        dtype, mask = self.embed.weight.dtype, batch.node_mask[:, :, None]
        x = batch.x.unsqueeze(-1).flatten(2).to(dtype).where(mask, 0)
        if x.shape[2] != self.num_features:
            raise DataError(f"x has {x.shape[2]} features, and the model {self.num_features}.")
        size, nodes = x.shape[:2]
        if batch.adj is not None and batch.adj.ndim == 3:
            return x, batch.adj.to(dtype).mT, mask
        if batch.edge_index is None:
            adj_t = (
                batch.attributes.get("adj_t") if batch.adj is None else batch.adj.transpose(1, 2)
            )
            if adj_t is None:
                return x, x.new_zeros(size, nodes, nodes), mask
            return x, (adj_t if adj_t.ndim == 3 else (adj_t != 0).flatten(3).any(3)).to(dtype), mask
        source, target = batch.edge_index.unbind(1)
        # Padded edges go to one spare cell, which is then cut off.
        cell = (target * nodes + source).where(batch.edge_mask, nodes * nodes)
        adj = x.new_zeros(size, nodes * nodes + 1).scatter_(1, cell, 1)
        return x, adj[:, :-1].view(size, nodes, nodes), mask
