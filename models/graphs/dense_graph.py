"""The base class of models on dense graph batches, with their read-out, losses and metrics."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from freshbatch import options
from freshbatch.core.predictions import Prediction
from freshbatch.errors import DataError
from freshbatch.graphs.batches import DenseGraphBatch

from ..common.base import BaseModel
from ..common.known_ids import ids_attribute
from .dense_edges import edges_of
from .dense_inputs import CategorySum, encoder
from .dense_layers import MaskedBatchNorm
from .supervision import Supervision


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
        num_binary_tasks: int | None = None,
        num_categories: int = 0,
        num_edge_features: int = 0,
        num_edge_categories: int = 0,
        num_walk_steps: int = 0,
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

        self.num_edge_features = options.whole_number("num_edge_features", num_edge_features, 0)
        self.num_walk_steps = options.whole_number("num_walk_steps", num_walk_steps, 0)
        self.num_categories = options.whole_number("num_categories", num_categories, 0)
        options.whole_number("num_edge_categories", num_edge_categories, 0)
        self._set_task(num_binary_tasks)

        numbers = (0 if num_categories else self.num_features) + 1 + self.num_walk_steps
        # The large eps keeps a rare one-hot column, whose variance is about 0, from blowing up.
        self.input_norm = MaskedBatchNorm(numbers, eps=0.1)
        self.embed = nn.Linear(numbers, dim)
        self.layers = nn.ModuleList(self._make_layer(dim) for _ in range(depth))
        self.head = nn.Sequential(
            nn.Linear(dim * (depth + 1), dim),
            nn.ReLU(),
            nn.Linear(dim, self.supervision.width),
        )
        if num_categories:
            self.embed_categories = CategorySum(self.num_features, num_categories, dim)
        if num_edge_features:
            self.embed_edges = encoder(num_edge_features, num_edge_categories, dim * depth)

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if self._num_binary_tasks is None and not self.num_classes:
            found = getattr(self._trainer_datamodule(), "num_binary_tasks", 0)
            self._set_task(found * (found == self.num_targets))

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint["freshbatch_binary_tasks"] = self._num_binary_tasks or 0

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        self._set_task(checkpoint.get("freshbatch_binary_tasks", 0))  # what the weights mean

    def _set_task(self, num_binary_tasks: int | None) -> None:
        self._num_binary_tasks = num_binary_tasks
        sizes = self.num_classes, self.num_targets, num_binary_tasks or 0
        self.supervision = Supervision(*sizes, logs_mae=True).to(self.device)
        self.monitor = "val/loss" if self.num_classes else f"val/{self.supervision.suited}"

    @abstractmethod
    def _make_layer(self, dim: int) -> nn.Module:
        """Build one layer of the network, as `dense_layers` describes them."""

    def forward(self, batch: DenseGraphBatch) -> Tensor:
        """Give logits [B, C] for graphs, or [B, N, C] for nodes.

        If `y` has several columns, they are [..., targets, C].
        Regression gives [B, targets] or [B, N, targets].
        """
        x, mask, dtype = self._features(batch), batch.node_mask[:, :, None], self.embed.weight.dtype
        size = mask.sum(1).clamp(min=1).to(dtype)
        # Each node is told its graph's size, which centred features would otherwise hide.
        numbers = [
            *([] if self.num_categories else [x.to(dtype)]),
            size.log()[:, None].expand_as(mask),
        ]
        if self.num_walk_steps:
            numbers.append(_rows(batch, "random_walk_pe", mask, self.num_walk_steps).to(dtype))
        first = self.embed(self.input_norm(torch.cat(numbers, 2), mask))
        states = [(first + self.embed_categories(x) if self.num_categories else first) * mask]
        for layer, edges in zip(self.layers, self._edges(batch), strict=True):
            states.append(layer(states[-1], edges, mask))
        if self._is_per_node(batch):
            return self.supervision.shaped(self.head(torch.cat(states, 2)) * mask)
        # This read-out lies between a sum and a mean, so large graphs do not swamp a batch.
        pooled = torch.cat([state.sum(1) for state in states], 1) * size.rsqrt()
        return self.supervision.shaped(self.head(pooled))

    def training_step(self, batch: DenseGraphBatch, batch_idx: int) -> Tensor:
        loss = self.supervision.loss(self(batch), *_targets(batch))
        self._log_loss(loss, batch.num_graphs)
        return loss

    def validation_step(self, batch: DenseGraphBatch, batch_idx: int) -> None:
        self._evaluate("val", batch)

    def test_step(self, batch: DenseGraphBatch, batch_idx: int) -> None:
        self._evaluate("test", batch)

    def predict_step(self, batch: DenseGraphBatch, batch_idx: int) -> Prediction:
        """Predict the most likely classes with their probabilities, or the regressed values."""
        mask = batch.node_mask if self._is_per_node(batch) else None
        return Prediction(*self.supervision.prediction(self(batch)), mask)

    def _evaluate(self, split: str, batch: DenseGraphBatch) -> None:
        for name, metric in self.supervision.update(split, self(batch), *_targets(batch)).items():
            self.log(name, metric, batch_size=batch.num_graphs)

    def _is_per_node(self, batch: DenseGraphBatch) -> bool:
        if self.node_level is not None:
            return bool(self.node_level)
        return _targets(batch)[1] is not None and batch.axes_of("y")[:1] == ("node",)

    def _features(self, batch: DenseGraphBatch) -> Tensor:
        if not isinstance(batch, DenseGraphBatch) or batch.x is None:
            raise DataError(
                f"{type(self).__name__} takes dense batches of homogeneous graphs with x. "
                "Use DenseGraphDataModule (datamodule=graph) or DensePaddingDataLoader."
            )
        return _rows(batch, "x", batch.node_mask[:, :, None], self.num_features)

    def _edges(self, batch: DenseGraphBatch) -> list[Any]:
        """The edges for each layer, which has vectors of its own for their features."""
        dtype, depth = self.embed.weight.dtype, len(self.layers)
        if not self.num_edge_features:
            return [edges_of(batch, None, dtype)] * depth
        mask: Any = batch.edge_mask if batch.edge_mask is None else batch.edge_mask[:, :, None]
        vectors = self.embed_edges(_rows(batch, "edge_attr", mask, self.num_edge_features))
        edges: Any = edges_of(batch, vectors, dtype)
        return [replace(edges, vectors=own) for own in edges.vectors.chunk(depth, 1)]


def _rows(batch: DenseGraphBatch, name: str, mask: Tensor, width: int) -> Tensor:
    """An attribute as [B, N or E, width], with zeros in place of the batch's pad values."""
    values: Tensor | None = batch.attributes.get(name)
    found = 0 if values is None else values.shape[2:].numel()
    if values is None or found != width:
        raise DataError(f"{name} has {found} features, and the model {width}.")
    return values.unsqueeze(-1).flatten(2).masked_fill(~mask, 0)


def _targets(batch: DenseGraphBatch) -> tuple[Tensor | None, Tensor | None]:
    """`y` and its mask. A `y` that was set on the batch has none."""
    try:
        return batch.y, batch.mask_of("y")
    except KeyError:
        return batch.y, None
