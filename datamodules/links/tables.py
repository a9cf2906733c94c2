"""Graphs for link prediction on the host: the edges as they were read, and after splitting."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..core.ids import Ids
from ..io.parts import SPLIT_NAMES

Triples = NDArray[np.int64]  # [n, 3]: head, relation, tail
Keys = NDArray[np.int64]  # [n]: see `Schema.keys`
QueryKeys = NDArray[np.int64]  # [n]: see `Schema.query_keys`
Side = Literal["head", "tail"]

HEAD, RELATION, TAIL = range(3)
PARTS = (*SPLIT_NAMES, "val_negatives", "test_negatives")
NO_INVERSE = -1

_BLOCK = 1 << 15  # temporaries of this many rows stay in the cache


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

    def query_keys(self, anchor: NDArray[np.int64], relation: NDArray[np.int64]) -> QueryKeys:
        """Pack each query into one number, which sorts by relation and then by anchor."""
        return relation * len(self.entity_ids) + anchor

    def keys(self, triples: Triples) -> Keys:
        """[n]: one number for each triple, which sorts by relation, head and then tail."""
        count, keys = len(self.entity_ids), np.empty(len(triples), np.int64)
        for block in blocks(len(keys)):
            head, relation, tail = triples[block].T
            keys[block] = (relation * count + head) * count + tail
        return keys

    def columns(self, keys: Keys) -> tuple[NDArray[np.int64], ...]:
        """Head, relation and tail. NumPy vectorises `//` by one number, but not `divmod`."""
        count = len(self.entity_ids)
        question = keys // count
        relation = question // count
        return question - relation * count, relation, keys - question * count

    def triples(self, keys: Keys) -> Triples:
        triples = np.empty((len(keys), 3), np.int64)
        for block in blocks(len(keys)):
            np.stack(self.columns(keys[block]), axis=1, out=triples[block])
        return triples

    def relations(self, keys: Keys) -> NDArray[np.int64]:
        return keys // len(self.entity_ids) ** 2

    def reversed(self, keys: Keys, inverse: NDArray[np.int64] | None = None) -> Keys:
        """With head and tail swapped, under the `inverse` relation. Negative where it has none."""
        count, swapped = len(self.entity_ids), np.empty_like(keys)
        for block in blocks(len(keys)):
            head, relation, tail = self.columns(keys[block])
            relation = relation if inverse is None else inverse[relation]
            swapped[block] = (relation * count + tail) * count + head
        return swapped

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
class AskedEdges:
    """Edges as answers to questions, (kept entity, relation, ?), in the form that draws gather.

    Attributes:
        pairs: int32 [n, 2], the row of each edge's question, and its entity on `side`.
        questions: int32 [rows, 2], each row's kept entity and relation, sorted by relation first.
            None if there is one relation, and each entity's row is its own index.
    """

    side: Side
    pairs: Tensor
    questions: Tensor | None

    @classmethod
    def of(cls, schema: Schema, keys: Keys, side: Side) -> Self:
        count, relations = len(schema.entity_ids), len(schema.relation_ids)
        keys = keys if side == "tail" else schema.reversed(keys)
        row, questions = keys // count, None
        pairs = np.empty((len(keys), 2), np.int32)
        for block in blocks(len(keys)):
            pairs[block, 1] = keys[block] - row[block] * count
        if relations > 1 or count > 2 * len(keys):
            distinct, row = _numbered(row, relations * count)
            kept_and_relation = np.stack([distinct % count, distinct // count], axis=1)
            questions = torch.from_numpy(kept_and_relation.astype(np.int32))
        pairs[:, 0] = row
        return cls(side, torch.from_numpy(pairs), questions)

    def __len__(self) -> int:
        return len(self.pairs)

    def to(self, device: torch.device) -> Self:
        questions = None if self.questions is None else self.questions.to(device)
        return replace(self, pairs=self.pairs.to(device), questions=questions)

    def rows(self, schema: Schema) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """[rows] each: the kept entity and the relation."""
        if self.questions is None:
            return np.arange(count := len(schema.entity_ids)), np.zeros(count, np.int64)
        kept, relation = self.questions.numpy().T.astype(np.int64, order="C")
        return kept, relation

    def keys(self, schema: Schema) -> Keys:
        row, entity = self.pairs.numpy().T
        keys = (schema.query_keys(*self.rows(schema)) * len(schema.entity_ids))[row] + entity
        return keys if self.side == "tail" else schema.reversed(keys)


@dataclass(frozen=True)
class LinkGraph:
    """Distinct edges and evaluation negatives under the names in PARTS, each in one direction.

    Attributes:
        parts: The training edges may be a view of those that epochs gather, to save a copy.
        inverse: [relations], the relation that holds each one's edges backwards, or NO_INVERSE.
            An undirected relation is its own inverse.
    """

    schema: Schema
    parts: dict[str, Keys | AskedEdges]
    inverse: NDArray[np.int64]

    def is_undirected(self) -> NDArray[np.bool_]:
        return np.equal(self.inverse, np.arange(len(self.inverse)))

    def keys(self, *names: str) -> Keys:
        """Of these parts in turn. Not always a copy."""
        parts = (self.parts[name] for name in names)
        keys = [part.keys(self.schema) if isinstance(part, AskedEdges) else part for part in parts]
        return keys[0] if len(keys) == 1 else np.concatenate(keys)

    def triples(self, *names: str) -> Triples:
        return self.schema.triples(self.keys(*names))

    def both_ways(self, *names: str) -> Keys:
        """The edges of these parts, and then backwards where their relation has an inverse."""
        forward = self.keys(*names)
        if (self.inverse == NO_INVERSE).all():
            return forward
        backward = self.schema.reversed(forward, self.inverse)
        return np.concatenate([forward, backward[(backward >= 0) & (backward != forward)]])

    def viewing(self, edges: AskedEdges) -> Self:
        """The same graph, given `both_ways("train")` as `edges`."""
        train = replace(edges, pairs=edges.pairs[: len(self.parts["train"])])
        return replace(self, parts=self.parts | {"train": train})


def blocks(count: int) -> Iterator[slice]:
    return (slice(start, start + _BLOCK) for start in range(0, count, _BLOCK))


def _numbered(values: NDArray[np.int64], limit: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """The distinct ones of `values` in range(limit), sorted, and each value's place among them."""
    if limit > 8 * len(values):
        return np.unique(values, return_inverse=True)
    is_present = np.zeros(limit, bool)
    is_present[values] = True
    return np.flatnonzero(is_present), is_present.cumsum(dtype=np.int32)[values] - 1


def reverse(triples: Triples, inverse: NDArray[np.int64]) -> Triples:
    return np.stack([triples[:, TAIL], inverse[triples[:, RELATION]], triples[:, HEAD]], axis=1)


def ends(triples: Triples, side: Side) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The entities that stay, and those on `side` that are asked for or replaced."""
    kept, asked = (HEAD, TAIL) if side == "tail" else (TAIL, HEAD)
    return triples[:, kept], triples[:, asked]


def sorted_distinct(keys: NDArray[Any]) -> NDArray[Any]:
    """As np.unique, whose hash table is many times slower on millions of distinct keys."""
    keys = np.sort(keys)
    is_new = np.ones(len(keys), bool)
    np.not_equal(keys[1:], keys[:-1], out=is_new[1:])
    return keys if is_new.all() else keys[is_new]
