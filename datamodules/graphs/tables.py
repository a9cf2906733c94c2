"""Stores a data set of graphs with one flat tensor for each attribute."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray

from ..ops.offsets import Counts, starts_of
from .columns import Column, Form
from .keys import FIXED, Axis, Key, Store, edges_key, ends
from .settings import DenseOptions


@dataclass(frozen=True)
class Schema:
    """Describes the graphs, apart from their values. It stays on the host.

    Attributes:
        counts: For the nodes and the edges of each type, how many each graph has.
        present: For each store, which graphs have it.
        object_keys: The attributes that are not tensors.
        graph_type: The class to give graphs back as; None leaves the choice open.
    """

    size: int
    counts: dict[Axis, Counts]
    present: dict[Store, NDArray[np.bool_]]
    forms: dict[Key, Form]
    object_keys: tuple[Key, ...]
    graph_type: type | None
    is_hetero: bool

    def axes_of(self, kind: str) -> list[Axis]:
        return [axis for axis in self.counts if axis.kind == kind]

    def total(self, kind: str) -> Counts:
        """[graphs]: how many nodes, or edges, each graph has over all types."""
        return sum((self.counts[a] for a in self.axes_of(kind)), np.zeros(self.size, np.int64))

    def feature_widths(self) -> dict[Store, int]:
        """The width of `x`, for each type that has one."""
        return {key.store: form.width for key, form in self.forms.items() if key.path == ("x",)}


@dataclass(frozen=True)
class PackedGraphs:
    """All the graphs, unpadded, so that memory grows only with the real nodes and edges."""

    schema: Schema
    columns: dict[Key, Column]
    objects: dict[Key, list[Any]]

    def __len__(self) -> int:
        return self.schema.size

    def to(self, device: torch.device) -> Self:
        return replace(self, columns={key: c.to(device) for key, c in self.columns.items()})

    def with_columns(self, changed: dict[Key, Column], **schema_changes: Any) -> Self:
        columns = self.columns | changed
        forms = {key: column.form for key, column in columns.items()}
        schema = replace(self.schema, forms=forms, **schema_changes)
        return replace(self, schema=schema, columns=columns)

    def edge_lists(self) -> dict[Store, tuple[Counts, Counts, Counts]]:
        """The graph, source and target of each edge, from `edge_index`, `adj` or `adj_t`."""
        lists = {}
        for store in self.schema.present:
            if (edges := self.columns.get(edges_key(store))) is not None:
                source, target = edges.values.numpy()
                lists[store] = edges.owners(), source, target
            for name, step in (("adj", 1), ("adj_t", -1)):
                adj = self.columns.get(Key(store, (name,)))
                if store not in lists and adj and adj.form.axes[:2][::step] == ends(store):
                    is_edge = (adj.values != 0).unsqueeze(-1).flatten(1).any(1).numpy()
                    places = adj.places()
                    source, target = (places[0][is_edge], places[1][is_edge])[::step]
                    lists[store] = adj.owners()[is_edge], source, target
        return lists

    def with_features(self, settings: DenseOptions) -> Self:
        """Add an `x` [nodes, 1] of ones, or of in-degrees, to each node type that has no `x`."""
        added = {}
        for axis in self.schema.axes_of("node") if settings.missing_features != "none" else ():
            key, counts = Key(axis.store, ("x",)), self.schema.counts[axis]
            taken = (k.store == key.store and k.path[0] == "x" for k in self.columns | self.objects)
            if any(taken) or key.is_among(settings.excluded):
                continue
            x = np.ones(counts.sum(), np.float32)
            if settings.missing_features == "degree":
                x[:], starts = 0, starts_of(counts)
                for store, (graph, _, target) in self.edge_lists().items():
                    if ends(store)[1] == axis:
                        x += np.bincount(starts[graph] + target, minlength=len(x))
            form = Form((axis, FIXED), np.stack([counts, np.ones_like(counts)], 1), torch.float32)
            added[key] = Column.of(form, torch.from_numpy(x)[:, None])
        return self.with_columns(added) if added else self
