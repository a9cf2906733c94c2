"""Converts between a graph's schema and the numbering that a model keeps."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.ids import Ids
from ..core.numbering import Numbering
from ..errors import DataError
from .tables import NO_INVERSE, Candidates, LinkGraph, Schema, Triples, joined_types

TASK = "links"


def numbering_of_graph(graph: LinkGraph, columns: dict[str, Any]) -> Numbering:
    """`columns` are the options by which the source was read, so that later ones are read alike."""
    schema = graph.schema
    facts = {
        "end_types": schema.end_types.tolist(),
        "inverse": graph.inverse.tolist(),
        "is_knowledge_graph": schema.is_knowledge_graph,
        "reading": columns,
    }
    entities = {f"entity/{kind}": ids for kind, ids in ids_by_type(schema).items()}
    return Numbering(TASK, entities | {"relation": schema.relation_ids}, facts=facts)


def schema_of(numbering: Numbering) -> Schema:
    facts = numbering.facts
    ends = np.array(facts["end_types"], np.int64)
    return _schema(
        numbering.parts("entity"), numbering.ids["relation"], ends, facts["is_knowledge_graph"]
    )


def ids_by_type(schema: Schema) -> dict[str, Ids]:
    if len(schema.node_types) == 1:
        return dict.fromkeys(schema.node_types, schema.entity_ids)
    labels = schema.entity_ids.to_numpy()
    return {
        kind: Ids(len(own), labels[own.start : own.stop]) for kind, own in schema.node_types.items()
    }


def places_in(own: Schema, other: Schema) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The index in `own` of each entity and of each relation of `other`, or -1 if it has none."""
    own_ids, entities = ids_by_type(own), []
    for kind, ids in ids_by_type(other).items():
        places = own_ids[kind].places_of(ids) if kind in own_ids else np.full(len(ids), -1)
        first = own.node_types.get(kind, range(0)).start
        entities.append(np.where(places < 0, -1, places + first))
    # Inverses have names even where the relations are indices, so the ids are always compared.
    relations = own.relation_ids.indices_of(other.relation_ids.to_numpy().tolist())
    return np.concatenate(entities), relations


def renumbered(
    triples: Triples, entities: NDArray[np.int64], relations: NDArray[np.int64]
) -> Triples:
    head, relation, tail = triples.T
    return np.stack([entities[head], relations[relation], entities[tail]], axis=1)


def graph_keeping(graph: LinkGraph, kept: Numbering) -> tuple[LinkGraph, NDArray[np.int64]]:
    """The same edges, with the ids of `kept` first in each node type. Also each entity's index."""
    old, new = schema_of(kept), graph.schema
    if (
        old.is_knowledge_graph != new.is_knowledge_graph
        or not old.node_types.keys() & new.node_types
    ):
        raise DataError(
            "ids= gives the ids of another kind of graph. Both must have a column of relations or "
            "lack one, and have the same node types."
        )
    by_type = ids_by_type(old)
    for kind, ids in ids_by_type(new).items():
        by_type[kind] = by_type[kind].followed_by(ids)[0] if kind in by_type else ids
    named = new.relation_ids
    if old.relation_ids.labels is not None:
        named = Ids(len(named), named.to_numpy())
    relation_ids, _ = old.relation_ids.followed_by(named)
    ends = np.zeros((len(relation_ids), 2), np.int64)
    schema = _schema(by_type, relation_ids, ends, new.is_knowledge_graph)
    entities, relations = places_in(schema, new)
    ends[: len(old.end_types)] = old.end_types
    ends[relations] = np.array([[*by_type].index(kind) for kind in new.node_types])[new.end_types]

    inverse = np.full(len(relation_ids), NO_INVERSE)
    inverse[: len(old.end_types)] = kept.facts["inverse"]
    inverse[np.isin(inverse, relations)] = NO_INVERSE  # for these relations, the new data decides
    inverse[relations] = np.where(graph.inverse == NO_INVERSE, NO_INVERSE, relations[graph.inverse])
    parts = {
        name: np.sort(schema.keys(renumbered(graph.triples(name), entities, relations)))
        for name in graph.parts
    }
    candidates = {
        name: Candidates(
            renumbered(edges, entities, relations), *(entities.astype(np.int32)[e] for e in ends)
        )
        for name, (edges, *ends) in graph.candidates.items()
    }
    return LinkGraph(schema, {**parts}, inverse, candidates), entities


def _schema(
    by_type: dict[str, Ids], relations: Ids, end_types: NDArray[np.int64], is_knowledge_graph: bool
) -> Schema:
    entities, node_types = joined_types(by_type)
    return Schema(entities, relations, node_types, end_types, is_knowledge_graph)
