"""Puts the times of nodes, edges and seeds on one scale of whole numbers."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ...errors import DataError
from ..attributes import EdgeType
from .node_tables import ALWAYS
from .seeds import SeedSet
from .tables import Graph, Indices


@dataclass(frozen=True)
class Times:
    """The int64 times of each node type and each edge type that has any."""

    name: str
    by_type: dict[Any, NDArray[np.int64]]
    are_fractions: bool

    @classmethod
    def of(cls, graph: Graph, name: str) -> Self:
        sets: dict[Any, Any] = {**graph.nodes, **graph.edges}
        found = {kind: own.values[name] for kind, own in sets.items() if name in own.values}
        if not found:
            names = sorted({name for own in sets.values() for name in own.values})
            raise DataError(f"time_attr names {name!r}, but the graph has only {names}.")
        times = cls(name, {}, any(own.is_floating_point() for own in found.values()))
        times.by_type.update({kind: times.scaled(own) for kind, own in found.items()})
        return times

    def scaled(self, times: Tensor) -> NDArray[np.int64]:
        """Whole numbers in the same order as `times`."""
        if times.numel() != len(times) or times.isnan().any():
            raise DataError(f"{self.name} must have one time for each row, and no gaps.")
        if not self.are_fractions:
            return (times.floor() if times.is_floating_point() else times).long().view(-1).numpy()
        # The bits of positive floats sort as they do, and those of negative ones the other way.
        bits = (times.double().reshape(-1) + 0.0).numpy().view(np.int64)
        return np.where(bits < 0, bits ^ np.iinfo(np.int64).max, bits)

    def of_messages(self, kind: EdgeType, source_type: str, sources: Indices, ids: Indices) -> Any:
        """From when on messages can pass: once both their edge and their source node exist."""
        own = [
            self.by_type[key][rows]
            for key, rows in ((kind, ids), (source_type, sources))
            if key in self.by_type
        ]
        return np.maximum.reduce(own) if own else None

    def of_nodes(self, graph: Graph, seeds: SeedSet) -> SeedSet:
        """Give the seeds their own times on this scale, or else those of their nodes."""
        if seeds.times is not None:
            return replace(seeds, times=torch.from_numpy(self.scaled(seeds.times)))
        times, types = np.full(len(seeds), ALWAYS), seeds.type_numbers().numpy()
        for at, kind in enumerate(graph.nodes):
            if (is_own := types == at).any() and kind not in self.by_type:
                raise DataError(
                    f"The seeds need times, and their nodes have no {self.name!r}. Give seeds= an "
                    "ItemSet with the columns 'seeds' and 'time'."
                )
            if is_own.any():
                times[is_own] = self.by_type[kind][seeds.nodes.numpy()[is_own]]
        return replace(seeds, times=torch.from_numpy(times))

    def of_links(self, kind: EdgeType, links: SeedSet, edges: Indices) -> SeedSet:
        """The same for links. `edges` has each one's earliest edge, or -1 if the graph has none."""
        if links.times is not None:
            return replace(links, times=torch.from_numpy(self.scaled(links.times)))
        ends = zip(kind[::2], links.nodes.numpy().T, strict=True)
        own = [self.by_type[end][nodes] for end, nodes in ends if end in self.by_type]
        if kind in self.by_type and (edges >= 0).all():
            own.append(self.by_type[kind][edges])
        elif kind in self.by_type or not own:
            raise DataError(
                f"Some links have no {self.name!r}. Add that column to their table, or give "
                "them as an ItemSet with the columns 'seeds' and 'time'."
            )
        return replace(links, times=torch.from_numpy(np.maximum.reduce(own)))
