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
        tables: The tables of the entities that each query must avoid, each with the entity from
            which it numbers them. Our own draws take one table, whose rows know their node type.
            A user's sampler gets a table for each node type that is drawn from.
        table_of_row: int32 [rows], the index in `tables` for each query. It is None if there is
            only one table.
    """

    edges: QueryEdges
    tables: list[tuple[int, ops.Ragged]]
    table_of_row: Tensor | None

    @classmethod
    def of(
        cls, schema: Schema, edges: QueryEdges, known: NDArray[np.int32] | None, by_type: bool
    ) -> Self:
        """Build the tables. `known` holds the (query row, entity) pairs that draws must avoid."""
        known = np.empty((0, 2), np.int32) if known is None else known
        relation, count = edges.rows(schema)[1], len(schema.entity_ids)
        drawn_types, table_index = np.unique(schema.types_at(edges.side), return_inverse=True)
        if len(drawn_types) > 1 and not by_type:
            id_ranges = np.diff(schema.bounds_at(edges.side), prepend=0).astype(np.int32)
            table = _table(known, len(relation), range(count), count)
            table = replace(table, id_ranges=torch.from_numpy(id_ranges[relation]))
            return cls(edges, [(0, table)], None)
        node_types = list(schema.node_types.values())
        drawn = [node_types[at] for at in drawn_types]
        tables = [(nodes.start, _table(known, len(relation), nodes, count)) for nodes in drawn]
        if len(tables) == 1:
            return cls(edges, tables, None)
        return cls(edges, tables, torch.from_numpy(table_index[relation].astype(np.int32)))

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

        With a table for each node type, this waits for the device once for each of them.
        """
        recipe = ops.Recipe(
            "grouped", chunk.epoch.order(len(self.edges)), draws, pairs=self.edges.pairs
        )
        if self.table_of_row is None and draws.per_pair:
            return self._sample(chunk, 0, recipe, sampler)
        edge = chunk.index
        row, entity = ops.take_columns(self.edges.pairs, edge)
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
        """Draw from one table, for the edges in `recipe.order` or else for the whole chunk."""
        first_entity, table = self.tables[table_index]
        if sampler is None:
            row, entity, drawn = chunk.backend.sample(table, recipe, chunk.positions)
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
        skip_full_nodes: bool | None,
        by_type: bool,
        notes: list[str],
    ) -> Self:
        """Build the tables on the host.

        Args:
            skip_full_nodes: None keeps the edges that have no negative.
            by_type: Makes a table for each node type, as a user's sampler needs.
        """
        schema, keys = graph.schema, graph.keys_with_inverses("train")
        corrupters, is_full, full_nodes = [], np.zeros(len(keys), bool), []
        for side in sides:
            edges = QueryEdges.of(schema, keys, side)
            (anchor, relation), (row, entity) = edges.rows(schema), edges.pairs.numpy().T
            queries = schema.query_keys(anchor, relation)
            known = answer_pairs(schema, queries, row, entity) if exclude_known else None
            corrupters.append(corrupter := Corrupter.of(schema, edges, known, by_type))
            if (is_full_row := _full_rows(corrupter)).any():
                is_full |= (flags := is_full_row[row])
                full_nodes.append(anchor[row[flags]])
        if is_full.any() and skip_full_nodes is not None:
            _note_skipped(schema, np.concatenate(full_nodes), is_full, skip_full_nodes, notes)
            keep = torch.from_numpy(~is_full)
            corrupters = [corrupter.select(keep) for corrupter in corrupters]
            return cls(corrupters, int(np.count_nonzero(is_full)))
        return cls(corrupters, 0)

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
            anchor, relation = ops.take_columns(edges.queries, row)
        head, tail = (anchor, entity) if edges.side == "tail" else (entity, anchor)
        return [head, relation, tail, ops.join_columns([neg, *(other[2] for other in others)])]


def _table(known: NDArray[np.int32], rows: int, nodes: range, num_entities: int) -> ops.Ragged:
    """The table of those `known` entities that are among `nodes`, numbered from the first."""
    if len(nodes) < num_entities:
        known = known[(known[:, 1] >= nodes.start) & (known[:, 1] < nodes.stop)]
        known[:, 1] -= nodes.start
    is_exact = rows * len(nodes) <= min(_EXACT_BITS_PER_PAIR * len(known), _MOST_EXACT_BITS)
    bits = _EXACT_BITS_PER_PAIR if is_exact else _BITS_PER_PAIR
    return ops.Ragged.from_sorted(known, (rows, len(nodes)), bits_per_pair=bits)


def _full_rows(corrupter: Corrupter) -> NDArray[np.bool_]:
    """Mark the queries that must avoid every candidate, and so have no negative: bool [rows]."""
    tables = (table for _, table in corrupter.tables if table.num_ids)
    is_full = [table.num_absent(torch.arange(len(table))).numpy() == 0 for table in tables]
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
