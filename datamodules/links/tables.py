"""The host's tables for link prediction: the edges as they were read, and after splitting.

Link prediction answers queries. A query keeps the relation and one end of an edge, the anchor, and
asks for the entity at the other end, the answer. Its `side` is the end that is asked for, so (head,
relation, ?) is a query for the tail.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..core.ids import Ids
from ..errors import DataError
from ..io.parts import SPLIT_NAMES
from ..ops import Movable
from ..ops.offsets import offsets_of

Triples = NDArray[np.int64]  # [n, 3]: head, relation, tail
Keys = NDArray[np.int64]  # [n]: see `Schema.keys`
QueryKeys = NDArray[np.int64]  # [n]: see `Schema.query_keys`
Side = Literal["head", "tail"]

HEAD, RELATION, TAIL = range(3)
PARTS = (*SPLIT_NAMES, "val_negatives", "test_negatives")
NO_INVERSE = -1

_BLOCK = 1 << 15  # temporary arrays of this many rows fit in the CPU's cache


@dataclass(frozen=True)
class Schema:
    """The entities and relations of a graph.

    Entities are numbered over all node types, one type after another.

    Attributes:
        node_types: The range of entity indices that each node type has.
        end_types: [relations, 2], the node types of each relation's heads and tails, as positions
            in `node_types`.
        is_knowledge_graph: Whether the source had a column of relations.
    """

    entity_ids: Ids
    relation_ids: Ids
    node_types: dict[str, range]
    end_types: NDArray[np.int64]
    is_knowledge_graph: bool

    def types_at(self, side: Side) -> NDArray[np.int64]:
        """Return the node type that each relation has on `side`: [relations]."""
        return self.end_types[:, int(side == "tail")]

    def bounds_at(self, side: Side) -> NDArray[np.int64]:
        """Return the start and stop of the entities that each relation allows on `side`.

        The result is [relations, 2].
        """
        bounds = np.array([[nodes.start, nodes.stop] for nodes in self.node_types.values()])
        return bounds[self.types_at(side)]

    def is_within_type(self) -> NDArray[np.bool_]:
        """Mark the relations whose heads and tails have the same node type."""
        return np.asarray(self.types_at("head") == self.types_at("tail"))

    def excludes_self_loops(self) -> NDArray[np.bool_]:
        """Mark the relations in which a node is not a candidate for itself, as in plain graphs."""
        return self.is_within_type() & (not self.is_knowledge_graph)

    def query_keys(self, anchor: NDArray[np.int64], relation: NDArray[np.int64]) -> QueryKeys:
        """Pack each query into one number, which sorts by relation and then by anchor."""
        return relation * len(self.entity_ids) + anchor

    def keys(self, triples: Triples) -> Keys:
        """Pack each triple into one number, which sorts by relation, then head, then tail."""
        count, keys = len(self.entity_ids), np.empty(len(triples), np.int64)
        for block in blocks(len(keys)):
            head, relation, tail = triples[block].T
            keys[block] = (relation * count + head) * count + tail
        return keys

    def columns(self, keys: Keys) -> tuple[NDArray[np.int64], ...]:
        """Unpack keys into their heads, relations and tails."""
        count = len(self.entity_ids)
        query = keys // count  # NumPy vectorises `//` by one number, but not `divmod`
        relation = query // count
        return query - relation * count, relation, keys - query * count

    def triples(self, keys: Keys) -> Triples:
        triples = np.empty((len(keys), 3), np.int64)
        for block in blocks(len(keys)):
            np.stack(self.columns(keys[block]), axis=1, out=triples[block])
        return triples

    def relations(self, keys: Keys) -> NDArray[np.int64]:
        return keys // len(self.entity_ids) ** 2

    def reversed(self, keys: Keys, inverse: NDArray[np.int64] | None = None) -> Keys:
        """Swap the head and the tail of each key.

        If `inverse` is given, each relation is replaced by its inverse too. The key is then
        negative where the relation has no inverse.
        """
        count, swapped = len(self.entity_ids), np.empty_like(keys)
        for block in blocks(len(keys)):
            head, relation, tail = self.columns(keys[block])
            relation = relation if inverse is None else inverse[relation]
            swapped[block] = (relation * count + tail) * count + head
        return swapped

    def only_relation(self) -> Any:
        """The id of the relation that a query means if it names none."""
        if sum("^-1" not in str(relation) for relation in self.relation_ids.to_numpy()) > 1:
            raise DataError(f"Name the relations, such as {self.relation_ids[0]!r}.")
        return self.relation_ids[0]

    def name(self, entity: int) -> str:
        """Describe an entity by its id in the source, for messages."""
        kind = next(name for name, nodes in self.node_types.items() if entity in nodes)
        return f"{self.entity_ids[entity]!r}" + (f" ({kind})" if len(self.node_types) > 1 else "")


class Candidates(NamedTuple):
    """A split's edges just as the source lists them, each with fixed negatives of its own.

    Attributes:
        tails, heads: [n, K], the entities that replace that end of each edge. One K may be 0.
    """

    edges: Triples
    tails: NDArray[np.int32]
    heads: NDArray[np.int32]

    @classmethod
    def joined(cls, pieces: Sequence[Self]) -> Self:
        return (
            pieces[0] if len(pieces) == 1 else cls(*map(np.concatenate, zip(*pieces, strict=True)))
        )


@dataclass(frozen=True)
class EdgeLog:
    """The edges as they were read: in any order, and possibly with repeats.

    Attributes:
        origin: A description of the source, for messages.
        part: The index in PARTS of each row's part, if the source comes split.
        lists_edges_once: A file or one of OGB's splits lists an undirected edge once, while an
            array lists it in both directions.
        features: [entities, width], if the source has node features.
        directed: What the source declares about its edges, or None if it does not say.
        roles: The lines of the summary that say which column was taken for what.
    """

    origin: str
    schema: Schema
    triples: Triples
    part: NDArray[np.int8] | None = None
    lists_edges_once: bool = False
    features: Tensor | None = None
    directed: bool | None = None
    roles: Sequence[str] = ()
    candidates: dict[str, Candidates] = field(default_factory=dict)


@dataclass(frozen=True)
class QueryEdges(Movable):
    """Edges stored as (query, answer) pairs, which is the form that the sampling kernels read.

    Each distinct query has a row number, under which a `Ragged` table can list its known answers.

    Attributes:
        side: The end of the edges that is the answer.
        pairs: int32 [n, 2], the row of each edge's query, and the edge's answer.
        queries: int32 [rows, 2], the anchor and the relation of each row, sorted by relation first.
            It may be None if there is only one relation, and then the row of a query is its anchor.
    """

    side: Side
    pairs: Tensor
    queries: Tensor | None

    @classmethod
    def of(cls, schema: Schema, keys: Keys, side: Side) -> Self:
        count, relations = len(schema.entity_ids), len(schema.relation_ids)
        keys = keys if side == "tail" else schema.reversed(keys)
        row, queries = keys // count, None
        pairs = np.empty((len(keys), 2), np.int32)
        for block in blocks(len(keys)):
            pairs[block, 1] = keys[block] - row[block] * count
        if relations > 1 or count > 2 * len(keys):
            distinct, row = _unique_with_inverse(row, relations * count)
            anchor_and_relation = np.stack([distinct % count, distinct // count], axis=1)
            queries = torch.from_numpy(anchor_and_relation.astype(np.int32))
        pairs[:, 0] = row
        return cls(side, torch.from_numpy(pairs), queries)

    def __len__(self) -> int:
        return len(self.pairs)

    def rows(self, schema: Schema) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Return the anchor [rows] and the relation [rows] of each row's query."""
        if self.queries is None:
            return np.arange(count := len(schema.entity_ids)), np.zeros(count, np.int64)
        anchor, relation = self.queries.numpy().T.astype(np.int64, order="C")
        return anchor, relation

    def keys(self, schema: Schema) -> Keys:
        """Convert the edges back to the keys of `Schema.keys`."""
        row, entity = self.pairs.numpy().T
        keys = (schema.query_keys(*self.rows(schema)) * len(schema.entity_ids))[row] + entity
        return keys if self.side == "tail" else schema.reversed(keys)


@dataclass(frozen=True)
class LinkGraph:
    """A graph after splitting: its distinct edges, and its evaluation negatives.

    Attributes:
        parts: The edges for each name in PARTS, each stored in one direction only. To save a copy,
            the training edges may be a view of those that epochs are made from.
        inverse: [relations], the relation that holds each relation's edges reversed, or NO_INVERSE.
            An undirected relation is its own inverse.
        candidates: By split, where the source gives negatives for each edge.
    """

    schema: Schema
    parts: dict[str, Keys | QueryEdges]
    inverse: NDArray[np.int64]
    candidates: dict[str, Candidates] = field(default_factory=dict)

    def is_undirected(self) -> NDArray[np.bool_]:
        return np.equal(self.inverse, np.arange(len(self.inverse)))

    def has_negatives(self, split: str) -> bool:
        return split in self.candidates or len(self.parts[f"{split}_negatives"]) > 0

    def keys(self, *names: str) -> Keys:
        """Concatenate the edges of the named parts. The result may be the stored array itself."""
        parts = (self.parts[name] for name in names)
        keys = [part.keys(self.schema) if isinstance(part, QueryEdges) else part for part in parts]
        return keys[0] if len(keys) == 1 else np.concatenate(keys)

    def triples(self, *names: str) -> Triples:
        return self.schema.triples(self.keys(*names))

    def keys_with_inverses(self, *names: str) -> Keys:
        """Return the edges of the named parts, followed by the inverse of each that has one."""
        forward = self.keys(*names)
        if (self.inverse == NO_INVERSE).all():
            return forward
        backward = self.schema.reversed(forward, self.inverse)
        return np.concatenate([forward, backward[(backward >= 0) & (backward != forward)]])

    def sharing_training_edges(self, edges: QueryEdges) -> Self:
        """Return the same graph with its training part as a view of `edges`, to save memory.

        `edges` must hold `keys_with_inverses("train")`, in that order.
        """
        train = replace(edges, pairs=edges.pairs[: len(self.parts["train"])])
        return replace(self, parts=self.parts | {"train": train})


def joined_types(by_type: Mapping[str, Ids]) -> tuple[Ids, dict[str, range]]:
    """Number the entities of all node types, one type after another, and give each type's range."""
    parts, bounds = (
        list(by_type.values()),
        offsets_of([len(ids) for ids in by_type.values()]).tolist(),
    )
    node_types = dict(zip(by_type, map(range, bounds, bounds[1:]), strict=True))
    if len(parts) == 1:
        return parts[0], node_types
    return Ids(bounds[-1], np.concatenate([ids.to_numpy() for ids in parts])), node_types


def blocks(count: int) -> Iterator[slice]:
    """Cut range(count) into slices that are small enough for the CPU's cache."""
    return (slice(start, start + _BLOCK) for start in range(0, count, _BLOCK))


def _unique_with_inverse(
    values: NDArray[np.int64], limit: int
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Compute `np.unique(values, return_inverse=True)` for values in range(limit).

    If `limit` is small, a table of flags replaces the sort.
    """
    if limit > 8 * len(values):
        return np.unique(values, return_inverse=True)
    is_present = np.zeros(limit, bool)
    is_present[values] = True
    return np.flatnonzero(is_present), is_present.cumsum(dtype=np.int32)[values] - 1


def reverse(triples: Triples, inverse: NDArray[np.int64]) -> Triples:
    """Swap the head and the tail of each triple, and replace its relation by the inverse."""
    return np.stack([triples[:, TAIL], inverse[triples[:, RELATION]], triples[:, HEAD]], axis=1)


def anchors_and_answers(
    triples: Triples, side: Side
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return the entities that a query for `side` keeps, and those that it asks for."""
    anchor, answer = (HEAD, TAIL) if side == "tail" else (TAIL, HEAD)
    return triples[:, anchor], triples[:, answer]
