"""One large graph on the host, as it was read."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from ...core.ids import Ids
from ..attributes import EdgeType

NODE = "node"  # the one node type of a graph that has no types
Indices = NDArray[Any]


@dataclass(frozen=True)
class NodeSet:
    """The nodes of one type.

    Attributes:
        values: Their attributes, such as "x" and "y", each with a row for each node.
        encoding: If `x` was made from a table's columns, that `Encoding` as bytes.
        casts_x: Whether `x` came as an array. Batches then have float32, whatever is stored.
    """

    ids: Ids
    values: dict[str, Tensor] = field(default_factory=dict)
    encoding: NDArray[np.uint8] | None = None
    casts_x: bool = False

    def __len__(self) -> int:
        return len(self.ids)


@dataclass(frozen=True)
class EdgeSet:
    """The edges of one type: int32 `ends` [2, n], and attributes that have a row for each."""

    ends: Indices
    values: dict[str, Tensor] = field(default_factory=dict)

    def __len__(self) -> int:
        return int(self.ends.shape[1])


@dataclass(frozen=True)
class Graph:
    """Nodes and edges by type.

    Attributes:
        splits: The source's own split: for "train" and the others, by node type the nodes'
            indices, or by edge type the edges'. Masks of several splits have a column for each.
        is_undirected: Whether the source's format lists an edge once for both directions.
        classes: The label that each class of `y` has in the source, if those are no indices.
        has_parsed_times: Whether its times were read from a table, and so are microseconds.
        roles: The lines of the summary that say which column was taken for what.
    """

    origin: str
    nodes: dict[str, NodeSet]
    edges: dict[EdgeType, EdgeSet]
    is_typed: bool
    splits: dict[str, dict[Any, Indices]] = field(default_factory=dict)
    is_undirected: bool = False
    classes: Ids | None = None
    has_parsed_times: bool = False
    roles: list[str] = field(default_factory=list)

    def sizes_of(self, kind: EdgeType) -> tuple[int, int]:
        return len(self.nodes[kind[0]]), len(self.nodes[kind[2]])

    def number_of(self, node_type: str) -> int:
        return list(self.nodes).index(node_type)

    def labelled_types(self) -> list[str]:
        return [name for name, nodes in self.nodes.items() if "y" in nodes.values]


def cells_of(first: Indices, second: Indices) -> NDArray[np.int64]:
    """Pack pairs of nodes into one number each, which sorts by `first`."""
    return np.asarray(first.astype(np.int64) << 32 | second)


def ends_of(cells: NDArray[np.int64]) -> NDArray[np.int64]:
    """Undo `cells_of`: [2, n]."""
    return np.stack([cells >> 32, cells & 0xFFFFFFFF])
