"""Builds the tables that neighbours are drawn from: the edges that may carry a message."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...errors import DataError
from ...ops.neighbours import InEdges
from ..attributes import EdgeType
from .links import HELD, places_in, reverses_of
from .settings import REVERSED
from .tables import Graph, Indices, cells_of
from .times import Times


@dataclass(frozen=True)
class Messages:
    """One edge type of the batches. `origin` is the graph's type whose ids and values it has."""

    kind: EdgeType
    origin: EdgeType
    edges: InEdges


def message_tables(
    graph: Graph,
    undirected: bool,
    weight_attr: str | None,
    times: Times | None,
    hidden: dict[EdgeType, Indices],
    notes: list[str],
) -> list[Messages]:
    """`hidden` is from `LinkSplit`. If `undirected`, the reverses that are missing are added."""
    if weight_attr and not any(weight_attr in edges.values for edges in graph.edges.values()):
        names = sorted({name for edges in graph.edges.values() for name in edges.values})
        raise DataError(f"weight_attr names {weight_attr!r}, but the edges have only {names}.")
    tables = []
    for origin, edges in graph.edges.items():
        weights, links = _weights(edges.values.get(weight_attr or ""), notes), hidden.get(origin)
        ends, ids = edges.ends, np.arange(len(edges), dtype=np.int32)
        if weights is not None or links is not None:
            is_kept = np.ones(len(ids), bool) if links is None else links != HELD
            is_kept &= True if weights is None else weights > 0
            ends, ids = ends[:, is_kept], ids[is_kept]
        when = times.by_type.get(origin) if times else None
        for kind, rows in _directions(graph, origin, (ends[0], ends[1], ids), when, undirected):
            table = InEdges.of(
                (graph.number_of(kind[0]), graph.number_of(kind[2])),
                graph.sizes_of(kind),
                rows,
                times.of_messages(origin, kind[0], rows[0], rows[2]) if times else None,
                None if weights is None else weights[rows[2]],
                links,
            )
            tables.append(Messages(kind, origin, table))
    return sorted(tables, key=lambda table: table.kind != table.origin)


def _directions(
    graph: Graph, kind: EdgeType, rows: tuple[Indices, ...], times: Indices | None, undirected: bool
) -> Iterator[tuple[EdgeType, tuple[Indices, ...]]]:
    """Yield the sources, targets and ids of `kind`, and of a reverse type if it needs one."""
    source, target, ids = rows
    if not undirected or reverses_of(graph, kind):
        yield kind, rows
    elif kind[0] != kind[2]:
        yield kind, rows
        yield (kind[2], REVERSED + kind[1], kind[0]), (target, source, ids)
    else:
        cells = np.stack([cells_of(source, target), cells_of(target, source)])
        if times is not None:  # an edge at another time is another edge
            pairs, moments = (np.unique(own, return_inverse=True)[1] for own in (cells, times[ids]))
            cells = pairs.reshape(2, -1).astype(np.int64) << 32 | moments
        lacks = places_in(np.sort(cells[0]), cells[1]) < 0
        added = target[lacks], source[lacks], ids[lacks]
        yield kind, tuple(map(np.concatenate, zip(rows, added, strict=True)))


def _weights(given: Any, notes: list[str]) -> Indices | None:
    if given is None:
        return None
    weights: Indices = given.double().numpy().reshape(-1)
    if len(weights) != len(given) or not (np.isfinite(weights) & (weights >= 0)).all():
        raise DataError("weight_attr must name one number for each edge, finite and not below 0.")
    if zeros := np.count_nonzero(weights == 0):
        notes.append(f"Edges of weight 0, which are never drawn: {zeros:,}.")
    return weights
