"""The edges of an epoch, and the negatives that go with each."""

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
from ..ops import torch_backend
from .answers import answer_pairs
from .tables import AskedEdges, LinkGraph, Schema, Side

# Half of the usual index, as the edges are held beside the table.
_BITS_PER_PAIR = 16
# An index with a bit for every cell spares all searches, which is worth more while it is small.
_EXACT_BITS_PER_PAIR, _MOST_EXACT_BITS = 64, 1 << 27


@dataclass(frozen=True)
class Corrupter:
    """Draws entities for one side of the training edges, from the node type of that side.

    Attributes:
        tables: For each type that is drawn from: its first entity, and what each row must avoid,
            counted from there.
        table_of_row: int32 [rows], the place in `tables`, if there are several.
    """

    edges: AskedEdges
    tables: list[tuple[int, ops.Ragged]]
    table_of_row: Tensor | None

    @classmethod
    def of(cls, schema: Schema, edges: AskedEdges, known: NDArray[np.int32] | None) -> Self:
        """`known` holds the (row, entity) to avoid."""
        kinds = schema.types_at(edges.side)
        drawn, place = np.unique(kinds, return_inverse=True)
        table_of_row = place[edges.rows(schema)[1]].astype(np.int32)
        rows, tables = len(table_of_row), []
        for kind in drawn:
            nodes, pairs = list(schema.node_types.values())[kind], np.empty((0, 2), np.int32)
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

    def to(self, placement: Placement) -> Self:
        edges = self.edges.to(placement.table_device)
        tables = [(first, placement.moved(table)) for first, table in self.tables]
        table_of_row = None if self.table_of_row is None else placement.moved(self.table_of_row)
        return replace(self, edges=edges, tables=tables, table_of_row=table_of_row)

    def sample(
        self, chunk: Chunk, draws: ops.Draws, sampler: NegativeSampler | None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """int64 row [n], entity [n] and negatives [n, K]. With several types, it waits for each."""
        recipe = ops.Recipe(
            "grouped", chunk.epoch.order(len(self.edges)), draws, pairs=self.edges.pairs
        )
        if self.table_of_row is None and draws.per_pair:
            return self._sample(chunk, 0, recipe, sampler)
        edge = chunk.index
        row, entity = _long_columns(ops.take_rows(self.edges.pairs, edge))
        drawn = edge.new_empty(len(edge), draws.per_pair)
        if self.table_of_row is not None and draws.per_pair:
            places = ops.take_rows(self.table_of_row, row)
            for place in range(len(self.tables)):
                if len(own := ops.where_equal(places, place)):
                    chosen = replace(recipe, order=ops.take_rows(edge, own))
                    ops.put_rows(drawn, own, self._sample(chunk, place, chosen, sampler)[2])
        return row, entity, drawn

    def _sample(
        self, chunk: Chunk, place: int, recipe: ops.Recipe, sampler: NegativeSampler | None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Draw from one node type, for the edges in the recipe's `order`, or the whole chunk."""
        first, table = self.tables[place]
        if sampler is None:
            positions = chunk.positions if recipe.order is None else range(len(recipe.order))
            row, entity, drawn = chunk.backend.sample(table, recipe, positions)
        else:

            def negatives(rows: Tensor, entities: Tensor, counters: Tensor) -> Tensor:
                key = ops.Key(recipe.draws.key, counters, chunk.epoch.drawn_in)
                return sample_checked(sampler, table, rows, entities - first, key)

            edges = chunk.index if recipe.order is None else recipe.order
            row, entity, drawn = torch_backend.assemble(table, recipe, edges, negatives)
        if first:
            ops.serial(drawn)[...] += first
        return row, entity, drawn


@dataclass(frozen=True)
class TrainingEdges:
    """The edges once for each side that is replaced, in the order of the columns of negatives.

    Attributes:
        skipped: How many edges are left out for lack of negatives.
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
        schema, keys = graph.schema, graph.both_ways("train")
        corrupters, is_full, full_nodes = [], np.zeros(len(keys), bool), []
        for side in sides:
            edges = AskedEdges.of(schema, keys, side)
            (kept, relation), (row, entity) = edges.rows(schema), edges.pairs.numpy().T
            questions = schema.query_keys(kept, relation)
            known = answer_pairs(schema, questions, row, entity) if exclude_known else None
            corrupters.append(corrupter := Corrupter.of(schema, edges, known))
            if (is_full_row := _full_rows(corrupter)).any():
                is_full |= (flags := is_full_row[row])
                full_nodes.append(kept[row[flags]])
        if is_full.any():
            _note_skipped(schema, np.concatenate(full_nodes), is_full, skip_full_nodes, notes)
            keep = torch.from_numpy(~is_full)
            corrupters = [
                replace(one, edges=replace(one.edges, pairs=one.edges.pairs[keep]))
                for one in corrupters
            ]
        return cls(corrupters, int(np.count_nonzero(is_full)))

    def __len__(self) -> int:
        return len(self.corrupters[0].edges)

    def to(self, placement: Placement) -> Self:
        return replace(self, corrupters=[one.to(placement) for one in self.corrupters])

    def columns(
        self, chunk: Chunk, draws: dict[Side, ops.Draws], sampler: NegativeSampler | None
    ) -> list[Tensor]:
        """int64 head, relation and tail [n] and negatives [n, K]. Other sides get no negatives."""
        (row, entity, neg), *others = (
            one.sample(chunk, draws.get(one.edges.side, ops.Draws(0, 0)), sampler)
            for one in self.corrupters
        )
        edges = self.corrupters[0].edges
        if edges.questions is None:
            kept, relation = row, torch.empty_like(row)
            ops.serial(relation)[...] = 0
        else:
            kept, relation = _long_columns(ops.take_rows(edges.questions, row))
        head, tail = (kept, entity) if edges.side == "tail" else (entity, kept)
        return [head, relation, tail, ops.join_columns([neg, *(other[2] for other in others)])]


def _long_columns(pairs: Tensor) -> list[Tensor]:
    columns = [pairs.new_empty(len(pairs), dtype=torch.int64) for _ in range(2)]
    for at, column in enumerate(columns):
        ops.serial(column)[...] = ops.serial(pairs)[:, at]
    return columns


def _full_rows(corrupter: Corrupter) -> NDArray[np.bool_]:
    """bool [rows]: whether it must avoid every candidate."""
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
    """`is_full` marks the edges whose kept node is linked to every candidate."""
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
