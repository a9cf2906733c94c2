"""GIN, GCN and a graph transformer for `DenseGraphDataModule`."""

from typing import Any

from torch import nn

from freshbatch import options
from freshbatch.errors import DataError
from freshbatch.graphs.batches import DenseGraphBatch

from .dense_graph import DenseGraphModel
from .dense_layers import AttentionLayer, GCNLayer, GINLayer


class DenseGIN(DenseGraphModel):
    """The graph isomorphism network (Xu et al. 2019). No output depends on the padding.

    Args:
        num_classes: The number of classes, or 0 for regression.
        num_targets: The number of columns in `y`.
        node_level: Whether to predict per node. By default, it does if the batch's `y` is per node.
        lr_decay: What each epoch multiplies Adam's learning rate by.
        num_binary_tasks: `num_targets` if `y` holds 0, 1 and NaN. By default the DataModule says.
        num_categories: Above 0, each column of `x` holds one of so many categories.
        num_edge_features: The columns of `edge_attr` to use, with `num_edge_categories` likewise.
        num_walk_steps: The columns of `random_walk_pe` to use.

    Example:
        >>> import torch
        >>> from freshbatch import DensePaddingCollater
        >>> graphs = [{"x": torch.ones(n, 4), "edge_index": [[0], [1]]} for n in (2, 5)]
        >>> DenseGIN(num_features=4, num_classes=3)(DensePaddingCollater()(graphs)).shape
        torch.Size([2, 3])
    """

    def _make_layer(self, dim: int) -> nn.Module:
        return GINLayer(dim)


class DenseGCN(DenseGraphModel):
    """The graph convolutional network (Kipf and Welling 2017), with `DenseGIN`'s arguments."""

    def _make_layer(self, dim: int) -> nn.Module:
        return GCNLayer(dim)


class GraphTransformer(DenseGraphModel):
    """Attention over each graph's nodes, which also sees the edges and the degrees.

    It takes the arguments of `DenseGIN`, and one more.

    Args:
        num_heads: The number of attention heads, which must divide `dim`.
    """

    def __init__(
        self,
        num_features: int,
        num_classes: int,
        num_targets: int = 1,
        *,
        dim: int = 32,
        num_layers: int = 2,
        num_heads: int = 4,
        node_level: bool | None = None,
        lr: float = 0.002,
        lr_decay: float = 0.97,
        num_binary_tasks: int | None = None,
        num_categories: int = 0,
        num_edge_features: int = 0,
        num_edge_categories: int = 0,
        num_walk_steps: int = 0,
    ) -> None:
        if options.whole_number("dim", dim, 1) % options.whole_number("num_heads", num_heads, 1):
            raise DataError(f"num_heads={num_heads} must divide dim={dim}.")
        self._num_heads = num_heads
        super().__init__(
            num_features,
            num_classes,
            num_targets,
            dim=dim,
            num_layers=num_layers,
            node_level=node_level,
            lr=lr,
            lr_decay=lr_decay,
            num_binary_tasks=num_binary_tasks,
            num_categories=num_categories,
            num_edge_features=num_edge_features,
            num_edge_categories=num_edge_categories,
            num_walk_steps=num_walk_steps,
        )

    def _edges(self, batch: DenseGraphBatch) -> list[Any]:
        size, nodes = batch.node_mask.shape
        batch.check_size(4 * size * self._num_heads * nodes**2, "The attention")
        return super()._edges(batch)

    def _make_layer(self, dim: int) -> nn.Module:
        return AttentionLayer(dim, self._num_heads)
