"""The batch that `NeighborDataModule` hands out."""

import copy
from collections.abc import Callable
from dataclasses import InitVar, dataclass
from typing import Any, Self

from lightning_utilities import apply_to_collection
from torch import Tensor

from ..attributes import AttributeBatch

# A graph's own attribute of one of these names cannot be passed on.
BATCH_NAMES = {
    *("n_id", "e_id", "input_id", "batch", "batch_size", "num_nodes", "seed_time", "edge_index"),
    *("num_sampled_nodes", "num_sampled_edges", "edge_label_index", "edge_label"),
}


class Degrees:
    """How many edges lead to each node of the whole graph. Batches share it, and never copy it."""

    def __init__(self, table: Tensor | None) -> None:
        self.table = table

    def __deepcopy__(self, memo: Any) -> Self:
        return self  # Lightning's precision plugins copy each batch


@dataclass(eq=False, repr=False)
class NeighborBatch(AttributeBatch):
    """The subgraph around B seeds, under the names that PyG's `NeighborLoader` uses.

    - `n_id` [N] has the nodes' indices in the graph: first the seeds, then each hop's new nodes.
    - `x` [N, F], `y` [N] and the nodes' other attributes are in the same order.
    - `edge_index` [2, E] has positions in `n_id`, and points towards the seeds. `e_id` [E] has the
      edges' indices in the graph, and `edge_attr` and the like come in that order.
    - `batch_size` is B. `num_sampled_nodes` and `num_sampled_edges` list the counts by hop.
    - For links, `edge_label_index` [2, M] and `edge_label` [M] have B edges and their negatives.
    - In disjoint subgraphs, `batch` [N] has the number of each node's seed.

    A graph with types has these by type: `batch["paper"].x`, or `batch.x_dict`.

    Attributes:
        input_id: int64 [B], each seed's position in its split.

    Example:
        >>> from freshbatch import NeighborDataModule
        >>> chain = {"edge_index": [[1, 2, 3], [0, 1, 2]], "train_index": [0]}
        >>> batch = next(iter(NeighborDataModule(chain, fanouts=[1, 1]).train_dataloader()))
        >>> batch.n_id.tolist(), batch.edge_index.tolist(), batch.num_sampled_nodes
        ([0, 1, 2], [[1, 2], [0, 1]], [1, 1, 1])
    """

    _USUAL = ("x", "y", "pos", "edge_index", "edge_attr", "edge_weight", "batch")
    _OWN = ("input_id", "attributes", "_degrees")

    # Lightning reads the batch size from the first field.
    input_id: Tensor
    attributes: dict[Any, Any]
    degrees: InitVar[Degrees]

    def __post_init__(self, degrees: Degrees) -> None:
        self._degrees = degrees

    @property
    def num_edges(self) -> int:
        return (
            sum(len(ids) for ids in self.e_id_dict.values()) if self.edge_types else len(self.e_id)
        )

    def in_degrees(self) -> Tensor | None:
        """[N]: how many edges lead to each node in the whole graph, which a GCN normalises by.

        It is None for a graph with types. It is also None with times, where it would tell of the
        future, and for links, where it would give away those that the batch hides.
        """
        table = self._degrees.table
        return None if table is None else table[self.n_id.to(table.device)].to(self.n_id.device)

    def __getitem__(self, name: Any) -> Any:
        return self._named(name)

    def _map(self, function: Callable[[Tensor], Tensor]) -> Self:
        batch = copy.copy(self)
        batch.input_id = function(self.input_id)
        batch.attributes = apply_to_collection(self.attributes, Tensor, function)
        return batch
