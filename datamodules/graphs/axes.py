"""Decides, over a whole data set, what each axis of an attribute runs over."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from ..errors import DataError
from ..ops.offsets import Counts
from .columns import Column, Form
from .keys import FIXED, RAGGED, Axis, AxisKind, Key, ends
from .settings import Axes

# The leading axes of PyG's usual names. Their other axes are widths.
_USUAL: dict[str, tuple[AxisKind, ...]] = {
    "x": ("node",),
    "pos": ("node",),
    "adj": ("node", "node"),
    "adj_t": ("node", "node"),
    "edge_index": ("graph", "edge"),
    "edge_attr": ("edge",),
    "edge_weight": ("edge",),
}


def names_nodes(key: Key, form: Form) -> bool:
    """Whether the attribute holds node numbers [k, n]. PyG goes by "index" or "face"."""
    name = str(key.path[-1])
    is_whole = not form.dtype.is_floating_point and form.dtype != torch.bool
    return ("index" in name or name == "face") and form.shapes.shape[1] == 2 and is_whole


def describes(key: Key, index: Key) -> bool:
    """Whether `key` is named after `index`.

    For example, edge_label describes edge_label_index, and edge_attr_2 describes edge_index_2.
    """
    stem, _, suffix = index.name.partition("_index")
    is_namesake = f"{key.name}_".startswith(f"{stem}_") and key.name.endswith(suffix)
    return is_namesake and key.store == index.store and key != index and index.name != "edge_index"


def node_rows(key: Key, column: Column) -> Counts:
    """The rows of a [k, n] list that hold node numbers. A hypergraph's second holds hyperedges."""
    rows: Counts = column.values.numpy()
    return rows[:1] if key.name.endswith("hyperedge_index") else rows


def is_width(key: Key, before: Sequence[Axis]) -> bool:
    """Whether the axis after `before`, if it runs over neither nodes nor edges, has one size."""
    follows_rows = any(axis.kind in ("node", "edge") for axis in before)
    return (key.path[-1] == "y" or follows_rows) and RAGGED not in before


def declared(key: Key, axes: Axes) -> AxisKind | Sequence[AxisKind] | None:
    """The axes that the user gave for `key` in the option `axes`, if any."""
    return next((axes[name] for name in key.spellings() if axes and name in axes), None)


@dataclass
class AxisFinder:
    """Finds an attribute's axes. It asks the user, the usual names, earlier graphs, then sizes.

    Attributes:
        counts: The nodes and edges of each graph.
        graphs: The numbers of the graphs that `form` has a row for.
        earlier: The attribute's axes in other graphs of the data set.
        is_listed: Whether its first axis runs along an attribute such as edge_label_index.
    """

    key: Key
    form: Form
    graphs: Counts
    counts: Mapping[Axis, Counts]
    earlier: tuple[Axis, ...] | None
    is_listed: bool
    notes: list[str]

    def find(self, axes: Axes) -> tuple[Axis, ...]:
        rank, said = self.form.shapes.shape[1], declared(self.key, axes)
        if self.key.name == "edge_index" and said not in (None, "edge", ["graph", "edge"]):
            raise DataError("edge_index is always [2, edges]. Take it out of axes.")
        kinds: list[AxisKind | None] = [None] * rank
        if isinstance(said, str) and said != "graph":
            self._need_rank(1, said)
            kinds[-1 if names_nodes(self.key, self.form) else 0] = said
        elif leading := [] if said == "graph" else said or self._usual():
            self._need_rank(len(leading), leading)
            kinds = [*leading, *(["graph"] * (rank - len(leading)))]  # type: ignore[list-item]
        elif said is not None:
            kinds = ["graph"] * rank
        found: list[Axis] = []
        for place, kind in enumerate(kinds):
            axis = self._guess(place, found, said is not None) if kind is None else None
            found.append(axis or self._checked(place, kind or "graph", found))
        return tuple(found)

    def _usual(self) -> tuple[AxisKind, ...]:
        usual = _USUAL.get(self.key.name, ())
        is_possible = all(kind == "graph" or self._axis(kind, []) in self.counts for kind in usual)
        return usual if is_possible else ()

    def _axis(self, kind: AxisKind, before: list[Axis]) -> Axis:
        if kind != "node":
            return Axis(kind, self.key.store if kind == "edge" else None)
        is_second = any(axis.kind == "node" for axis in before)
        return ends(self.key.store)[is_second != (self.key.name == "adj_t")]

    def _fits(self, place: int, axis: Axis) -> bool:
        sizes = self.form.shapes[:, place]
        if axis in (FIXED, RAGGED):
            return axis == RAGGED or bool((sizes == sizes[0]).all())
        return axis in self.counts and np.array_equal(sizes, self.counts[axis][self.graphs])

    def _guess(self, place: int, before: list[Axis], is_declared: bool) -> Axis | None:
        """Guess an axis from its sizes. None means that it has to have one size in all graphs."""
        is_even = self._fits(place, FIXED)
        if names_nodes(self.key, self.form):
            return RAGGED if place == 1 else None
        if self.is_listed and place == 0:
            return RAGGED
        if self.earlier and self._fits(place, self.earlier[place]):
            return self.earlier[place]
        name = str(self.key.path[-1])
        kinds: list[AxisKind] = ["edge", "node"] if "edge" in name else ["node", "edge"]
        matches = [axis for k in kinds if self._fits(place, axis := self._axis(k, before))]
        if is_even:
            # Equal sizes prove nothing. They count only where nodes or edges are usual.
            is_square = place == 1 and before[0].kind == "node" and name != "y"
            is_single = self.form.shapes[0, place] == 1 and not name.startswith(("node", "edge"))
            if is_declared or is_single or not (place == 0 or is_square):
                return FIXED
            matches = [axis for axis in matches if place == 0 or axis.kind == "node"]
        if matches:
            if (is_even or len(matches) > 1) and not name.startswith(matches[0].kind):
                self.notes.append(
                    f"The sizes cannot tell what axis {place} of {str(self.key)!r} runs over. It "
                    f"is taken as per {matches[0].kind}; say otherwise with axes."
                )
            return matches[0]
        return None if is_even or is_width(self.key, before) else RAGGED

    def _checked(self, place: int, kind: AxisKind, before: list[Axis]) -> Axis:
        axis, name = self._axis(kind, before), repr(str(self.key))
        if self._fits(place, axis):
            return axis
        shapes = self.form.shapes
        if axis == FIXED:
            row = int(np.argmax(shapes[:, place] != shapes[0, place]))
            against = f"it is {shapes[0].tolist()} in graph {self.graphs[0]}"
        elif axis in self.counts:
            wanted = self.counts[axis][self.graphs]
            row = int(np.argmax(shapes[:, place] != wanted))
            against = f"the graph has {wanted[row]:,} {kind}s"
        else:
            raise DataError(f"axes makes {name} per {kind}, but there are no {kind}s beside it.")
        raise DataError(
            f"Graph {self.graphs[row]}: {name} is {shapes[row].tolist()}, but {against}. Make axis "
            f"{place} agree, or if it may differ, call it 'ragged' in axes."
        )

    def _need_rank(self, rank: int, kinds: object) -> None:
        if self.form.shapes.shape[1] < rank:
            raise DataError(
                f"Graph {self.graphs[0]}: {str(self.key)!r} is {self.form.shapes[0].tolist()}, "
                f"too few axes for {kinds}. Reshape it, or say what it is with axes."
            )
