"""Gathers the training edges of an epoch, and draws the negatives for each."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .. import ops
from ..core.epochs import Chunk
from ..core.samplers import NegativeSampler, sample_checked
from ..core.storage import Placement
from ..errors import DataError
from .answers import answer_pairs
from .tables import LinkGraph, QueryEdges, Schema, Side

# A table's bitmap gets half of its usual size, because we store the edges as well as the table.
_BITS_PER_PAIR = 16
# A bitmap with one bit for every (row, entity) makes binary searches unnecessary. That is worth
# more memory for each pair, as long as the whole bitmap stays small.
_EXACT_BITS_PER_PAIR, _MOST_EXACT_BITS = 64, 1 << 27


@dataclass(frozen=True)
class Corrupter:
    """Draws negatives that replace one side of the training edges, from that side's node type.

    Attributes:
        tables: One entry for each node type that is drawn from: the type's first entity, and a
            table of the entities that each query must avoid, numbered from that first entity.
        table_of_row: int32 [rows], the index in `tables` for each query. It is None if there is
            only one table.
    """

    edges: QueryEdges
    tables: list[tuple[int, ops.Ragged]]
    table_of_row: Tensor | None

    @classmethod
    def of(cls, schema: Schema, edges: QueryEdges, known: NDArray[np.int32] | None) -> Self:
        """Build the tables. `known` holds the (query row, entity) pairs that draws must avoid."""
        node_types = schema.types_at(edges.side)
        drawn_types, table_index = np.unique(node_types, return_inverse=True)
        table_of_row = table_index[edges.rows(schema)[1]].astype(np.int32)
        rows, tables = len(table_of_row), []
        for node_type in drawn_types:
            nodes, pairs = list(schema.node_types.values())[node_type], np.empty((0, 2), np.int32)
            if known is not None and len(nodes) == len(schema.entity_ids):
                pairs = known
            elif known is not None:
                pairs = known[(known[:, 1] >= nodes.start) & (known[:, 1] < nodes.stop)]
                pairs[:, 1] -= nodes.start
            is_exact = rows * len(nodes) <= min(_EXACT_BITS_PER_PAIR * len(pairs), _MOST_EXACT_BITS)
            bits = _EXACT_BITS_PER_PAIR if is_exact else _BITS_PER_PAIR
            table = ops.Ragged.from_sorted(pairs, (rows, len(nodes)), bits_per_pair=bits)
            tables.append((nodes.start, table))
        return cls(edges, tables, torch.from_numpy(table_of_row) if len(tables) > 1 else None)

    def select(self, mask: Tensor) -> Self:
        """Keep only the edges that `mask` marks. The tables stay as they are."""
        return replace(self, edges=replace(self.edges, pairs=self.edges.pairs[mask]))

    def to(self, placement: Placement) -> Self:
        edges = self.edges.to(placement.table_device)
        tables = [(first_entity, placement.moved(table)) for first_entity, table in self.tables]
        table_of_row = None if self.table_of_row is None else placement.moved(self.table_of_row)
        return replace(self, edges=edges, tables=tables, table_of_row=table_of_row)

    def sample(
        self, chunk: Chunk, draws: ops.Draws, sampler: NegativeSampler | None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the int64 query rows [n], answers [n] and negatives [n, K] of a chunk's edges.

        With several node types, this waits for the device once for each type.
        """
        recipe = ops.Recipe(
            "grouped", chunk.epoch.order(len(self.edges)), draws, pairs=self.edges.pairs
        )
        if self.table_of_row is None and draws.per_pair:
            return self._sample(chunk, 0, recipe, sampler)
        edge = chunk.index
        row, entity = _int64_columns(ops.take_rows(self.edges.pairs, edge))
        drawn = edge.new_empty(len(edge), draws.per_pair)
        if self.table_of_row is not None and draws.per_pair:
            table_indices = ops.take_rows(self.table_of_row, row)
            for table_index in range(len(self.tables)):
                if len(selected := ops.where_equal(table_indices, table_index)):
                    chosen = replace(recipe, order=ops.take_rows(edge, selected))
                    _, _, negatives = self._sample(chunk, table_index, chosen, sampler)
                    ops.put_rows(drawn, selected, negatives)
        return row, entity, drawn

    def _sample(
        self, chunk: Chunk, table_index: int, recipe: ops.Recipe, sampler: NegativeSampler | None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Draw from one node type, for the edges in `recipe.order` or else for the whole chunk."""
        first_entity, table = self.tables[table_index]
        if sampler is None:
            positions = chunk.positions if recipe.order is None else range(len(recipe.order))
            row, entity, drawn = chunk.backend.sample(table, recipe, positions)
        else:

            def negatives(rows: Tensor, entities: Tensor, counters: Tensor) -> Tensor:
                key = ops.Key(recipe.draws.key, counters, chunk.epoch.drawn_in)
                return sample_checked(sampler, table, rows, entities - first_entity, key)

            edges = chunk.index if recipe.order is None else recipe.order
            row, entity, drawn = ops.assemble(table, recipe, edges, negatives)
        if first_entity:
            ops.serial(drawn)[...] += first_entity
        return row, entity, drawn


@dataclass(frozen=True)
class TrainingEdges:
    """The training edges, stored once for each side that negatives replace.

    Attributes:
        corrupters: One for each such side, in the order in which their negatives appear in a batch.
        skipped: How many edges were left out because no negative exists for them.
    """

    corrupters: list[Corrupter]
    skipped: int

    @classmethod
    def of(
        cls,
        graph: LinkGraph,
        sides: Sequence[Side],
        exclude_known: bool,
        skip_full_nodes: bool,
        notes: list[str],
    ) -> Self:
        schema, keys = graph.schema, graph.keys_with_inverses("train")
        corrupters, is_full, full_nodes = [], np.zeros(len(keys), bool), []
        for side in sides:
            edges = QueryEdges.of(schema, keys, side)
            (anchor, relation), (row, entity) = edges.rows(schema), edges.pairs.numpy().T
            queries = schema.query_keys(anchor, relation)
            known = answer_pairs(schema, queries, row, entity) if exclude_known else None
            corrupters.append(corrupter := Corrupter.of(schema, edges, known))
            if (is_full_row := _full_rows(corrupter)).any():
                is_full |= (flags := is_full_row[row])
                full_nodes.append(anchor[row[flags]])
        if is_full.any():
            _note_skipped(schema, np.concatenate(full_nodes), is_full, skip_full_nodes, notes)
            keep = torch.from_numpy(~is_full)
            corrupters = [corrupter.select(keep) for corrupter in corrupters]
        return cls(corrupters, int(np.count_nonzero(is_full)))

    def __len__(self) -> int:
        return len(self.corrupters[0].edges)

    def to(self, placement: Placement) -> Self:
        return replace(self, corrupters=[corrupter.to(placement) for corrupter in self.corrupters])

    def columns(
        self, chunk: Chunk, draws: dict[Side, ops.Draws], sampler: NegativeSampler | None
    ) -> list[Tensor]:
        """Return the int64 heads [n], relations [n], tails [n] and negatives [n, K] of a chunk.

        A side that `draws` does not name gets no negatives.
        """
        (row, entity, neg), *others = (
            corrupter.sample(chunk, draws.get(corrupter.edges.side, ops.Draws(0, 0)), sampler)
            for corrupter in self.corrupters
        )
        edges = self.corrupters[0].edges
        if edges.queries is None:
            anchor, relation = row, torch.empty_like(row)
            ops.serial(relation)[...] = 0
        else:
            anchor, relation = _int64_columns(ops.take_rows(edges.queries, row))
        head, tail = (anchor, entity) if edges.side == "tail" else (entity, anchor)
        return [head, relation, tail, ops.join_columns([neg, *(other[2] for other in others)])]


def _int64_columns(pairs: Tensor) -> list[Tensor]:
    columns = [pairs.new_empty(len(pairs), dtype=torch.int64) for _ in range(2)]
    for at, column in enumerate(columns):
        ops.serial(column)[...] = ops.serial(pairs)[:, at]
    return columns


def _full_rows(corrupter: Corrupter) -> NDArray[np.bool_]:
    """Mark the queries that must avoid every candidate, and so have no negative: bool [rows]."""
    tables = (table for _, table in corrupter.tables if table.num_ids)
    is_full = [np.diff(table.offsets.numpy()) == table.num_ids for table in tables]
    return np.asarray(np.any(is_full, axis=0))


def _note_skipped(
    schema: Schema,
    full_nodes: NDArray[np.int64],
    is_full: NDArray[np.bool_],
    is_allowed: bool,
    notes: list[str],
) -> None:
    """Report the edges that have no negative, as a note if they may be skipped, or as an error.

    `is_full` marks the edges whose anchor is linked to every candidate.
    """
    first, nodes = schema.name(int(full_nodes[0])), len(np.unique(full_nodes))
    cause = f"Node {first} is linked to every candidate in training, which leaves no negative"
    if is_full.all():
        raise DataError(
            f"{cause}, and so it is for every edge. The graph needs pairs that are not linked, "
            "or set exclude_known=False."
        )
    if not is_allowed:
        raise DataError(
            f"{cause} (nodes affected: {nodes:,}). To train without the edges that need one from "
            "such nodes, set skip_full_nodes=True."
        )
    notes.append(
        f"Nodes left out of training for lack of negatives: {nodes:,}, with "
        f"{np.count_nonzero(is_full):,} edges (the first is {first})."
    )
