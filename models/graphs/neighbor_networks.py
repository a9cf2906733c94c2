"""GraphSAGE and GCN for `NeighborDataModule`."""

from typing import Any

from torch import Tensor, nn

from freshbatch.errors import DataError
from freshbatch.graphs.neighbors.batches import NeighborBatch

from .neighbor_layers import GCNLayer, SAGELayer, in_counts
from .neighbor_model import NeighborModel


class GraphSAGE(NeighborModel):
    """GraphSAGE with the mean of the neighbours (Hamilton et al. 2017), for plain and typed graphs.

    The sizes are those of the DataModule's properties of the same names.

    Args:
        num_classes: 0 for links, for binary tasks and for regression.
        num_targets: The columns of `y`. By default 1 if there are classes, and else 0 for links.
        num_nodes: Needed where a node type has no features, and so learns an embedding.
        edge_types: Needed for a graph with types, whose sizes are dicts by node type.
        num_seeds: The training seeds of an epoch. The fewer they are, the more the model is
            regularised. Without it, the defaults suit about a thousand.
        dropout: Of the hidden vectors and of sparse features.
        self_dropout: How often a node's own vector is left out. By default it is `dropout`, and
            less in proportion where there are more than 500 seeds. For links it is 0.
        l2: The weight of the squared parameters, against the loss summed over `num_seeds`. By
            default 0.35, or 0 for links.

    Example:
        >>> from freshbatch import NeighborDataModule
        >>> dm = NeighborDataModule(batch_size=8)
        >>> model = GraphSAGE(dm.num_features, dm.num_classes)
        >>> model(next(iter(dm.train_dataloader()))).shape
        torch.Size([8, 5])
    """

    def _make_layer(self, widths: list[int], ends: list[Any], out: int) -> nn.Module:
        return SAGELayer(widths, ends, out, self.self_dropout)


class GCN(NeighborModel):
    """The graph convolutional network (Kipf and Welling 2017), with `GraphSAGE`'s arguments.

    Given a batch, it normalises by the whole graph's degrees, so that with all neighbours its
    outputs are the whole graph's. Given `x` and `edge_index`, it can count only those edges.
    """

    def _make_layer(self, widths: list[int], ends: list[Any], out: int) -> nn.Module:
        if self.is_typed:
            raise DataError("GCN takes a graph with no types. Use GraphSAGE (model=sage).")
        return GCNLayer(widths[0], out)

    def _degrees(self, batch: NeighborBatch | None, edge_index: Tensor, rows: int) -> Tensor:
        whole = None if batch is None else batch.in_degrees()
        return in_counts(edge_index, rows) if whole is None else whole.float()
