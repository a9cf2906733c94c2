"""Graphs for link prediction on the host: the edges as they were read, and after splitting."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from freshbatch.tables.ids import Ids

Triples = NDArray[np.int64]  # [n, 3]: head, relation, tail
Side = Literal["head", "tail"]

HEAD, RELATION, TAIL = range(3)
PARTS = ("train", "val", "test", "val_negatives", "test_negatives")
NO_INVERSE = -1


@dataclass(frozen=True)
class Schema:
    """The entities and relations. Entities are numbered over all node types, type after type.

    Attributes:
        end_types: [relations, 2], the place in `node_types` of each relation's heads and tails.
        is_knowledge_graph: Whether the source had a column of relations.
    """

    entity_ids: Ids
    relation_ids: Ids
    node_types: dict[str, range]
    end_types: NDArray[np.int64]
    is_knowledge_graph: bool

    def types_at(self, side: Side) -> NDArray[np.int64]:
        """[relations]: the node type on that side of each."""
        return self.end_types[:, int(side == "tail")]

    def bounds_at(self, side: Side) -> NDArray[np.int64]:
        """[relations, 2]: where the entities that may stand on that side start and stop."""
        bounds = np.array([[nodes.start, nodes.stop] for nodes in self.node_types.values()])
        return bounds[self.types_at(side)]

    def is_within_type(self) -> NDArray[np.bool_]:
        """[relations]: whether its heads and tails are of one type."""
        return np.asarray(self.types_at("head") == self.types_at("tail"))

    def bars_self(self) -> NDArray[np.bool_]:
        """[relations]: whether a node is no candidate for itself, as in plain graphs."""
        return self.is_within_type() & (not self.is_knowledge_graph)

    def keys(self, triples: Triples) -> NDArray[np.int64]:
        """[n]: one number for each triple, which sorts by relation, head and then tail."""
        count = len(self.entity_ids)
        return (triples[:, RELATION] * count + triples[:, HEAD]) * count + triples[:, TAIL]

    def triples(self, keys: NDArray[np.int64]) -> Triples:
        rest, tail = np.divmod(keys, len(self.entity_ids))
        relation, head = np.divmod(rest, len(self.entity_ids))
        return np.stack([head, relation, tail], axis=1)

    def name(self, entity: int) -> str:
        """The entity as its source calls it, for messages."""
        kind = next(name for name, nodes in self.node_types.items() if entity in nodes)
        return f"{self.entity_ids[entity]!r}" + (f" ({kind})" if len(self.node_types) > 1 else "")


@dataclass(frozen=True)
class EdgeLog:
    """Edges in any order, perhaps repeated.

    Attributes:
        part: Each row's place in PARTS, if the source comes split.
        is_from_files: Files list an undirected edge once, and arrays in both directions.
        features: [entities, width], if the source has any.
    """

    origin: str
    schema: Schema
    triples: Triples
    part: NDArray[np.int8] | None = None
    is_from_files: bool = False
    features: Tensor | None = None


@dataclass(frozen=True)
class LinkGraph:
    """Distinct edges and evaluation negatives under the names in PARTS, each in one direction.

    Attributes:
        inverse: [relations], the relation that holds each one's edges backwards, or NO_INVERSE.
            An undirected relation is its own inverse.
    """

    schema: Schema
    parts: dict[str, Triples]
    inverse: NDArray[np.int64]

    def is_undirected(self) -> NDArray[np.bool_]:
        return np.equal(self.inverse, np.arange(len(self.inverse)))

    def both_ways(self, *names: str) -> Triples:
        """The edges of these parts, and backwards too where their relation has an inverse."""
        forward = np.concatenate([self.parts[name] for name in names])
        backward = reverse(forward, self.inverse)
        is_new = (backward[:, RELATION] != NO_INVERSE) & (backward != forward).any(axis=1)
        return np.concatenate([forward, backward[is_new]])


def reverse(triples: Triples, inverse: NDArray[np.int64]) -> Triples:
    return np.stack([triples[:, TAIL], inverse[triples[:, RELATION]], triples[:, HEAD]], axis=1)


def ends(triples: Triples, side: Side) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The entities that stay, and those on `side` that are asked for or replaced."""
    kept, asked = (HEAD, TAIL) if side == "tail" else (TAIL, HEAD)
    return triples[:, kept], triples[:, asked]


def sorted_distinct(keys: NDArray[Any]) -> NDArray[Any]:
    """As np.unique, whose hash table is many times slower on millions of distinct keys."""
    keys = np.sort(keys)
    return keys.compress(np.diff(keys, prepend=-1) != 0)
