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

from ..errors import DataError
from ..limits import Limits
from ..ops.dense_edges import cells_at, without_cells, without_edges
from ..ops.offsets import Counts
from .attributes import AttributeBatch, unless_given
from .keys import FIXED, Axis, AxisKind, Key, Store, nest
from .settings import DenseOptions
from .tables import Schema


class Origin:
    """Records which graphs of which data set a batch holds."""

    def __init__(
        self, schema: Schema, rows: Counts, settings: DenseOptions, limits: Limits
    ) -> None:
        self.schema, self.rows, self.settings = schema, rows, settings
        self.num_skipped = self.num_cut = 0
        self.limits = limits
        self.is_training = self.has_dropped_edges = False
        self.adj_refusal: str | None = None  # why the batch has no `adj`, if it was too large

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
        mask_dict: For each tensor, a bool mask of its shape, true at real entries. They are
            made when they are first read, and share no memory, so a write changes only its own.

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
    _OWN = ("num_nodes", "attributes", "mask_dict", "_masks", "_origin")

    # Every field must have B rows, because Lightning reads the batch size from the fields.
    num_nodes: Tensor
    attributes: dict[Any, Any]
    mask_dict: dict[Any, Any]
    origin: InitVar[Origin]

    def __post_init__(self, origin: Origin) -> None:
        self._origin = origin
        # Until somebody asks for `mask_dict`, the masks are broadcast views of a few small ones.
        self._masks = vars(self).pop("mask_dict")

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

    @unless_given  # type: ignore[prop-decorator]
    @property
    def is_training(self) -> bool:
        """Whether a DataModule made the batch for training, which an augmentation asks."""
        return self._origin.is_training

    @property
    def source_index(self) -> Tensor:
        """int64 [B] on the host: each graph's number in a DataModule's source.

        From a DensePaddingDataLoader, it is the place among the samples collated together.
        """
        return torch.tensor(self._origin.rows)

    def axes_of(self, name: str, store: Store = None) -> tuple[AxisKind, ...]:
        """What each axis after the first runs over: ("node", "graph") for `x`."""
        return tuple(axis.kind for axis in self._origin.schema.forms[Key(store, (name,))].axes)

    def mask_of(self, name: str, store: Store = None) -> Tensor:
        """`mask_dict[name]` at no cost, as a view that must not be written to."""
        masks = vars(self).get("mask_dict", self._masks)
        return (masks if store is None else masks[store])[name]  # type: ignore[no-any-return]

    def check_size(self, size: int, what: str) -> None:
        """Refuse to make something of `size` bytes from the batch, if that is too large."""
        self._origin.limits.check_batch(
            size,
            f"{what} of {len(self):,} graphs of {self.node_mask.shape[1]:,} nodes",
            "Lower batch_size, or skip or cut large graphs with max_nodes and oversize",
        )

    def adjacency(self) -> Tensor:
        """float32 [B, N, N] of homogeneous graphs, with 1 at each edge, whatever `adj` is."""
        size, nodes = self.node_mask.shape
        if self.edge_index is None:
            raise DataError("The graphs have no edge_index.")
        self.check_size(4 * size * nodes**2, "The adjacency")
        return cells_at(self.edge_index, self.edge_mask, nodes, nodes, torch.float32)

    def drop_edges(self, is_dropped: Tensor, store: Store = None) -> None:
        """Turn the edges that `is_dropped` [B, E] marks into padding, in all their attributes."""
        origin, own = self._origin, self.attributes if store is None else self.attributes[store]
        is_dropped, origin.has_dropped_edges = is_dropped & own["edge_mask"], True
        if (adj := own.get("adj")) is not None:
            own["adj"] = without_cells(adj, own["edge_index"], is_dropped)
        own["edge_mask"] = own["edge_mask"] & ~is_dropped
        masks = vars(self).get("mask_dict", self._masks)
        masks = masks if store is None else masks[store]
        for key, form in origin.schema.forms.items():
            name, edges = key.path[0], Axis("edge", store)
            if key.store == store and edges in form.axes and isinstance(own.get(name), Tensor):
                axis = form.axes.index(edges)
                shape = [
                    len(self),
                    *[1] * axis,
                    is_dropped.shape[1],
                    *[1] * (len(form.axes) - axis - 1),
                ]
                flags, fill = is_dropped.view(shape), origin.settings.fill(own[name].dtype)
                masks[name] = masks[name] & ~flags
                if name == "edge_index":
                    own[name] = without_edges(own[name], is_dropped, fill)
                else:
                    own[name] = own[name].masked_fill(flags, fill)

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
            if which == "adj" and self._origin.adj_refusal:
                raise DataError(self._origin.adj_refusal)
            return self._named(which)
        place = operator.index(which)
        if not -len(self) <= place < len(self):
            raise IndexError(f"There is no graph {place} in a batch of {len(self)}.")
        stores, graph_type = self._stores(place, False), self._origin.schema.graph_type
        if graph_type is dict or not (graph_type or importlib.util.find_spec("torch_geometric")):
            return stores.pop(None, {}) | stores
        return self._as_pyg(stores)

    def __getattr__(self, name: str) -> Any:
        if name == "mask_dict" and "_masks" in vars(self):
            self.mask_dict = apply_to_collection(self._masks, Tensor, _own_copy)
            self._masks = {}
            return self.mask_dict
        if name in ("adj", "adj_dict") and name not in self.attributes and self._origin.adj_refusal:
            raise DataError(self._origin.adj_refusal)
        return super().__getattr__(name)

    def _map(self, function: Callable[[Tensor], Tensor]) -> Self:
        batch = copy.copy(self)
        batch.num_nodes = function(self.num_nodes)
        batch.attributes = apply_to_collection(self.attributes, Tensor, function)
        masks = "mask_dict" if "mask_dict" in vars(self) else "_masks"
        setattr(batch, masks, apply_to_collection(getattr(self, masks), Tensor, function))
        return batch

    def _stores(self, place: int, every_type: bool) -> dict[Store, dict[Any, Any]]:
        """One graph's attributes by store. This waits for the device only if edges were dropped."""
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
                if (
                    self._origin.has_dropped_edges
                    and (edges := Axis("edge", key.store)) in form.axes
                ):
                    own = self.attributes if key.store is None else self.attributes[key.store]
                    value = value.index_select(
                        form.axes.index(edges), own["edge_mask"][place].nonzero()[:, 0]
                    )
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


def _own_copy(mask: Tensor) -> Tensor:
    return mask.clone(memory_format=torch.contiguous_format)
