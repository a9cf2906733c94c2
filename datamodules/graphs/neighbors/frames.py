"""Reads a graph from tables of edges and of nodes, which have the user's own ids."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from ... import options
from ...core.edges.blocks import BIPARTITE, PLAIN, Block
from ...core.edges.columns import EdgeColumns
from ...core.edges.read import EdgeTables
from ...core.features.read import read_features
from ...core.ids import Ids
from ...core.numbering import Numbering
from ...errors import DataError
from ...io.archives import File
from ...io.headers import fold_name
from ...io.roles import Role
from ...io.table_reader import TableReader
from ..attributes import EdgeType
from .node_tables import NodeTable, classes_of
from .settings import MessageOptions, NodeColumns, parse_edge_type
from .tables import EdgeSet, Graph, NodeSet


class GraphTables:
    """Reads the tables of one source.

    Args:
        kept: The numbering whose classes, encodings and ids of featureless nodes to keep.
    """

    def __init__(
        self,
        edge_columns: EdgeColumns,
        node_columns: NodeColumns,
        settings: MessageOptions,
        kept: Numbering | None,
    ) -> None:
        self._edge_columns, self._node_columns = edge_columns, node_columns
        self._settings, self._kept = settings, kept
        self._notes: list[str] = []
        self._roles: list[str] = []

    def read(
        self,
        edges: Mapping[str, list[Any]],
        nodes: Mapping[str, list[Any]],
        origin: str,
        notes: list[str],
    ) -> Graph:
        """Both map a type's name, or "" if there are no types, to the parts of its table."""
        blocks: dict[EdgeType, list[Block]] = {}
        self._notes, self._roles, is_directed = notes, [], False
        for name, parts in edges.items():
            tables = edge_reader(
                parts[0], self._edge_columns, self._node_columns, self._settings, notes
            )
            for block in (block for part in parts for block in tables.read(part, "train")):
                for own in _by_type(block, name):
                    blocks.setdefault(own.edge_type, []).append(own)
            self._roles += tables.reader.summary_lines()
            is_directed |= bool(tables.declared.directed)
        if not any(len(block) for own in blocks.values() for block in own):
            raise DataError(" ".join([f"{origin} holds no edges.", *self._notes]))
        kinds = list(dict.fromkeys(end for kind in blocks for end in kind[::2]))
        nodes = {kinds[0] if len(kinds) == 1 and not k else k: own for k, own in nodes.items()}
        if unknown := [name for name in nodes if name not in kinds]:
            raise DataError(
                f"The edges of {origin} join the node types {kinds}, and not {unknown[0]!r}. Give "
                "the nodes by type, as in {'nodes': {'user': 'users.csv'}}."
            )
        ends = {kind: np.empty((2, sum(map(len, own))), np.int32) for kind, own in blocks.items()}
        tables_by_type: dict[str, NodeTable] = {}
        graph = Graph(origin, {}, {}, list(blocks) != [PLAIN], {}, not is_directed, None, True)
        for name in kinds:
            uses = [(kind, at) for kind in blocks for at in (0, 1) if kind[2 * at] == name]
            columns = [
                pa.chunked_array([c for b in blocks[kind] for c in (b.head, b.tail)[at].chunks])
                for kind, at in uses
            ]
            linked, indices = Ids.encode(columns)
            ids = self._kept_ids(f"node/{name}", linked)
            if name in nodes:
                tables_by_type[name] = table = self._node_table(nodes[name], name, linked)
                ids = ids.followed_by(table.given.ids)[0]
            places = ids.places_of(linked)
            for (kind, at), index in zip(uses, indices, strict=True):
                ends[kind][at] = places[index]
            graph.nodes[name] = NodeSet(ids)
        for kind, own_blocks in blocks.items():
            graph.edges[kind] = EdgeSet(ends[kind], self._edge_values(own_blocks))
        return self._described(graph, tables_by_type)

    def _described(self, graph: Graph, tables: dict[str, NodeTable]) -> Graph:
        classes = classes_of(list(tables.values()), self._notes)
        classes = classes and self._kept_ids("class", classes)
        if self._kept and not any(
            own.label and len(own.cells(own.label)[0]) for own in tables.values()
        ):
            classes = self._kept.ids.get("class") or None  # nodes to predict for need no labels
        for name, table in tables.items():
            stored = self._kept.facts.get(f"encoding/{name}") if self._kept else None
            ids = graph.nodes[name].ids
            graph.nodes[name] = table.node_set(ids, classes, stored, self._roles)
            for split, indices in table.splits(ids).items():
                graph.splits.setdefault(split, {})[name] = indices
        known = {fold_name(name) for table in tables.values() for name in table.given.columns}
        for name in self._node_columns.feature_kinds or ():
            if fold_name(name) not in known:
                raise DataError(f"feature_kinds names {name!r}, which no table of nodes has.")
        if self._node_columns.label_column not in (None, "none") and not graph.labelled_types():
            raise DataError(
                f"label_column names {self._node_columns.label_column!r}, but the nodes' columns "
                f"are {sorted(known)}."
            )
        return replace(graph, classes=classes, roles=self._roles)

    def _kept_ids(self, axis: str, own: Ids) -> Ids:
        earlier = self._kept.ids.get(axis) if self._kept else None
        return own if earlier is None or earlier.labels is None else earlier.followed_by(own)[0]

    def _edge_values(self, blocks: list[Block]) -> dict[str, torch.Tensor]:
        names, values = attribute_names(self._settings), {}
        for role in blocks[0].values:
            own = torch.from_numpy(np.concatenate([block.values[role] for block in blocks]))
            values[str(names[role])] = own.float() if role == "weight" else own
        return values

    def _node_table(self, parts: list[Any], name: str, linked: Ids) -> NodeTable:
        reading = options.keywords(self._node_columns)
        reading[f"{name}_column"] = self._node_columns.node_column
        given = read_features(
            parts if isinstance(parts[0], File) else parts[0], name, linked, reading, self._notes
        )
        if len(lacking := np.flatnonzero(given.ids.places_of(linked) < 0)):
            self._notes.append(
                f"Nodes with no row in {given.origin}, and so no features or label: "
                f"{len(lacking):,}, such as {linked[lacking[0]]!r}."
            )
        return NodeTable(given, self._node_columns, self._settings.time_attr, self._notes)


def edge_reader(
    first: Any, edges: EdgeColumns, nodes: NodeColumns, settings: MessageOptions, notes: list[str]
) -> EdgeTables:
    """Reads tables like `first`. The weights and times may be in another table than this one."""
    roles = (
        Role("weight", "number", [], settings.weight_attr),
        Role("time", "time", [], settings.time_attr),
    )
    extra = [role for role in roles if role.choice is not None]
    if any(isinstance(role.choice, str) for role in extra):
        names = TableReader(edges.spec(), []).open(first).names or ()
        extra = [role for role in extra if isinstance(role.choice, int) or role.named(names)]
    return EdgeTables(edges, notes, extra, decimal=nodes.decimal, day_first=nodes.day_first)


def attribute_names(settings: MessageOptions) -> dict[str, str | None]:
    """The attributes that hold the weights and the times. A column's position names none."""
    chosen = {"weight": settings.weight_attr, "time": settings.time_attr}
    return {role: role if isinstance(own, int) else own for role, own in chosen.items()}


def _by_type(block: Block, name: str) -> list[Block]:
    """Give the edges the type that their table's `name`, or their column of relations, says."""
    kind = parse_edge_type(name) if name else block.edge_type
    if kind is None:
        raise DataError(f"An edge type must be like 'user:likes:item', not {name!r}.")
    kind = (kind[0], "to", kind[2]) if kind == BIPARTITE else kind
    if block.relation is None:
        return [replace(block, edge_type=kind)]
    if name:
        raise DataError(f"{block.origin} is of one type, but has relations. Set relation_column.")
    relations, (codes,) = Ids.encode([block.relation])
    return [
        replace(block.select(codes == at, block.part), edge_type=(kind[0], str(own), kind[2]))
        for at, own in enumerate(relations.to_numpy())
    ]
