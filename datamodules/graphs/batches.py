"""The dense batch, and the way back from it to single graphs."""

import copy
import importlib.util
import operator
from collections.abc import Callable
from dataclasses import InitVar, dataclass
from functools import reduce
from typing import Any, Self

import torch
from lightning_utilities import apply_to_collection
from torch import Tensor

from ..ops.offsets import Counts
from .attributes import AttributeBatch
from .keys import FIXED, AxisKind, Key, Store, nest
from .tables import Schema


class Origin:
    """Records which graphs of which data set a batch holds."""

    def __init__(self, schema: Schema, rows: Counts) -> None:
        self.schema, self.rows = schema, rows
        self.num_skipped = self.num_cut = 0

    def __deepcopy__(self, memo: Any) -> Self:
        return self  # Lightning's precision plugins copy each batch


@dataclass(eq=False, repr=False)
class DenseGraphBatch(AttributeBatch):
    """B graphs, padded to N nodes and E edges. Read and set attributes by name: `batch.x`.

    The usual ones are `x` [B, N, F], `node_mask` [B, N], `edge_index` [B, 2, E], `edge_attr`
    [B, E, D], `edge_mask` [B, E], `adj` [B, N, N] and `y`; they are None where the graphs lack
    them. Heterogeneous graphs have them by type: `batch["paper"].x`, or `batch.x_dict`.

    Attributes:
        num_nodes: int64 [B], each graph's nodes, of all types.
        attributes: Everything by name, or by type and then name.
        mask_dict: For each tensor, a bool mask of its shape, true at real entries. Masks are
            broadcast views of one another, so clone one before writing to it.

    Example:
        >>> from freshbatch import DensePaddingCollater
        >>> graphs = [{"x": torch.ones(n, 4), "edge_index": [[0], [n - 1]]} for n in (2, 3)]
        >>> batch = DensePaddingCollater()(graphs)
        >>> batch.num_graphs, batch.adj.shape, batch.node_mask[0].tolist()
        (2, torch.Size([2, 3, 3]), [True, True, False])
        >>> batch[0]["x"].shape
        torch.Size([2, 4])
    """

    _USUAL = ("x", "y", "pos", "adj", "edge_index", "edge_attr", "edge_mask")
    _OWN = ("num_nodes", "attributes", "mask_dict", "_origin")

    # Every field must have B rows, because Lightning reads the batch size from the fields.
    num_nodes: Tensor
    attributes: dict[Any, Any]
    mask_dict: dict[Any, Any]
    origin: InitVar[Origin]

    def __post_init__(self, origin: Origin) -> None:
        self._origin = origin

    @property
    def num_graphs(self) -> int:
        return self.num_nodes.shape[0]

    @property
    def num_skipped(self) -> int:
        """The oversize samples that a DensePaddingDataLoader left out of this batch."""
        return self._origin.num_skipped

    @property
    def num_cut(self) -> int:
        """The graphs of this batch that a DensePaddingDataLoader cut."""
        return self._origin.num_cut

    @property
    def source_index(self) -> Tensor:
        """int64 [B] on the host: each graph's number in a DataModule's source.

        From a DensePaddingDataLoader, it is the place among the samples collated together.
        """
        return torch.tensor(self._origin.rows)

    def axes_of(self, name: str, store: Store = None) -> tuple[AxisKind, ...]:
        """What each axis after the first runs over: ("node", "graph") for `x`."""
        return tuple(axis.kind for axis in self._origin.schema.forms[Key(store, (name,))].axes)

    def to_data_list(self) -> list[Any]:
        """The graphs without padding and in their original class, as `batch[i]` gives them."""
        return [self[place] for place in range(len(self))]

    def to_sparse_batch(self) -> Any:
        """The same graphs as a `torch_geometric.data.Batch`."""
        if importlib.util.find_spec("torch_geometric") is None:
            raise ImportError("to_sparse_batch needs PyG: pip install 'freshbatch[graph]'.")
        from torch_geometric.data import Batch

        graphs = [self._as_pyg(self._stores(place, True)) for place in range(len(self))]
        return Batch.from_data_list(graphs)

    def __len__(self) -> int:
        return self.num_graphs

    def __getitem__(self, which: Any) -> Any:
        """A name or type gives an attribute, and a number gives a graph without its padding."""
        if isinstance(which, str | tuple):
            return self._named(which)
        place = operator.index(which)
        if not -len(self) <= place < len(self):
            raise IndexError(f"There is no graph {place} in a batch of {len(self)}.")
        stores, graph_type = self._stores(place, False), self._origin.schema.graph_type
        if graph_type is dict or not (graph_type or importlib.util.find_spec("torch_geometric")):
            return stores.pop(None, {}) | stores
        return self._as_pyg(stores)

    def _map(self, function: Callable[[Tensor], Tensor]) -> Self:
        batch = copy.copy(self)
        batch.num_nodes = function(self.num_nodes)
        batch.attributes = apply_to_collection(self.attributes, Tensor, function)
        batch.mask_dict = apply_to_collection(self.mask_dict, Tensor, function)
        return batch

    def _stores(self, place: int, every_type: bool) -> dict[Store, dict[Any, Any]]:
        """One graph's attributes by store. The host has the sizes, so this never has to wait."""
        schema, row = self._origin.schema, self._origin.rows[place]
        entries: dict[Store, list[Any]] = {
            store: [] for store, flags in schema.present.items() if every_type or flags[row]
        }
        for key in (key for key in (*schema.forms, *schema.object_keys) if key.store in entries):
            try:
                value = reduce(operator.getitem, key.route, self.attributes)[place]
            except (KeyError, TypeError):  # excluded, or set to None since
                continue
            if form := schema.forms.get(key):
                sizes = zip(form.axes, form.shapes[row].tolist(), strict=True)
                value = value[tuple(slice(None if axis == FIXED else n) for axis, n in sizes)]
            entries[key.store].append((key.path, value))
        stores = {store: nest(pairs) for store, pairs in entries.items()}
        for axis in schema.axes_of("node"):
            if axis.store in stores and "x" not in stores[axis.store]:
                stores[axis.store]["num_nodes"] = int(schema.counts[axis][row])
        return stores

    def _as_pyg(self, stores: dict[Store, dict[Any, Any]]) -> Any:
        from torch_geometric.data import Data, HeteroData

        schema = self._origin.schema
        base: Any = HeteroData if schema.is_hetero else Data
        own: Any = schema.graph_type if schema.graph_type not in (dict, None) else base
        graph = own.__new__(own)  # a subclass keeps its batching rules, whatever its __init__ takes
        base.__init__(graph)
        for store, attributes in stores.items():
            for name, value in attributes.items():
                (graph if store is None else graph[store])[name] = value
        return graph
