"""The known answers to (entity, relation, ?): what draws avoid and what rankings leave out."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from freshbatch import ops
from freshbatch.tables.links import RELATION, Schema, Side, Triples, ends, sorted_distinct


@dataclass(frozen=True)
class Answers:
    """A row for each (kept entity, relation) of some edges, with the entities on the other side.

    Attributes:
        row: [edges], the row of each.
        pairs: int32 [n, 2], sorted and distinct (row, entity). Where the schema bars a node from
            being its own candidate, its row holds the node too.
        sizes: [rows].
    """

    row: NDArray[np.int64]
    pairs: NDArray[np.int32]
    sizes: NDArray[np.int64]

    @classmethod
    def of(cls, schema: Schema, edges: Triples, side: Side) -> Self:
        count = len(schema.entity_ids)
        kept, asked = ends(edges, side)
        questions, row = np.unique(edges[:, RELATION] * count + kept, return_inverse=True)
        pairs = _answer_pairs(schema, questions, row, asked)
        return cls(row, pairs, np.bincount(pairs[:, 0], minlength=len(questions)))


def _answer_pairs(
    schema: Schema, questions: NDArray[np.int64], row: NDArray[np.int64], answer: NDArray[np.int64]
) -> NDArray[np.int32]:
    count = len(schema.entity_ids)
    own = np.flatnonzero(schema.bars_self()[questions // count])
    cells = np.concatenate([row * count + answer, own * count + questions[own] % count])
    return np.stack(np.divmod(sorted_distinct(cells), count), axis=1).astype(np.int32)


@dataclass(frozen=True)
class Corrupter:
    """Draws entities for one side of the training edges, from the node type of that side.

    Attributes:
        row: int64 [edges], each edge's row in the table of its type.
        node_type: int64 [relations], the type to draw from.
        tables: For each type that is drawn from: its first entity, and what each row must avoid,
            counted from there.
    """

    row: Tensor
    node_type: Tensor
    tables: dict[int, tuple[int, ops.RowSets]]

    @classmethod
    def of(cls, schema: Schema, edges: Triples, side: Side, known: Answers | None) -> Self:
        """`known` has a row for each of `edges`. Without it, nothing is avoided."""
        node_type = schema.types_at(side)
        edge_type = node_type[edges[:, RELATION]]
        tables = {}
        for kind, nodes in enumerate(schema.node_types.values()):
            is_drawn = edge_type == kind
            if not is_drawn.any():
                continue
            if known is None:  # all edges use the empty row 0; a table needs a pair somewhere
                pairs, rows = np.array([[1, 0]], np.int32), 2
            else:
                entity = known.pairs[:, 1]
                pairs = known.pairs[(entity >= nodes.start) & (entity < nodes.stop)]
                pairs[:, 1] -= nodes.start
                rows = int(pairs[-1, 0]) + 1
            tables[kind] = nodes.start, ops.RowSets.from_pairs(pairs, (rows, len(nodes)))
        row = np.zeros(len(edges), np.int64) if known is None else known.row
        return cls(torch.from_numpy(row), torch.from_numpy(node_type.copy()), tables)

    def to(self, device: torch.device) -> Self:
        tables = {kind: (first, table.to(device)) for kind, (first, table) in self.tables.items()}
        return replace(
            self, row=self.row.to(device), node_type=self.node_type.to(device), tables=tables
        )

    def draw(
        self, backend: ops.Backend, edge: Tensor, relation: Tensor, draws: ops.Draws
    ) -> Tensor:
        """int64 [n, draws.per_pair] for `edge` [n]. With several types, it waits once for each."""
        if len(self.tables) == 1:
            return self._draw(backend, next(iter(self.tables)), edge, draws)
        drawn = edge.new_empty(len(edge), draws.per_pair)
        node_type = self.node_type[relation]
        for kind in self.tables:
            if len(own := (node_type == kind).nonzero().view(-1)):
                drawn[own] = self._draw(backend, kind, edge[own], draws)
        return drawn

    def _draw(self, backend: ops.Backend, kind: int, edge: Tensor, draws: ops.Draws) -> Tensor:
        first, table = self.tables[kind]
        width = draws.per_pair
        counters = torch.arange(width, device=edge.device).add(edge[:, None], alpha=width)
        rows = self.row.index_select(0, edge)[:, None].expand(-1, width).contiguous()
        drawn = backend.draw(table, rows.view(-1), counters.view(-1), draws).view(-1, width)
        return drawn.add_(first) if first else drawn


@dataclass(frozen=True)
class RankingFilter:
    """For one side of the validation and test edges: the entities that are no rivals."""

    table: ops.RowSets
    row: Tensor
    sizes: NDArray[np.int64]
    bounds: Tensor | None

    @classmethod
    def of(cls, schema: Schema, asked: Triples, known: Triples, side: Side) -> Self:
        """For the edges `asked`, given all `known` ones."""
        count = len(schema.entity_ids)
        of_known, of_asked = (e[:, RELATION] * count + ends(e, side)[0] for e in (known, asked))
        relevant = known[np.isin(of_known, of_asked)]
        answers = Answers.of(schema, np.concatenate([asked, relevant]), side)
        return cls._with(
            schema, answers.pairs, answers.sizes, answers.row[: len(asked)].copy(), side
        )

    @classmethod
    def of_questions(cls, schema: Schema, asked: NDArray[np.int64], known: Triples) -> Self:
        """For the tails of the distinct (head, relation) `asked` [n, 2], which need have none."""
        count = len(schema.entity_ids)
        questions, row = np.unique(asked[:, 1] * count + asked[:, 0], return_inverse=True)
        heads, tails = ends(known, "tail")
        of_known = known[:, RELATION] * count + heads
        is_asked = np.isin(of_known, questions)
        rows = np.searchsorted(questions, of_known[is_asked])
        pairs = _answer_pairs(schema, questions, rows, tails[is_asked])
        return cls._with(schema, pairs, np.bincount(pairs[:, 0], minlength=len(row)), row, "tail")

    @classmethod
    def _with(
        cls,
        schema: Schema,
        pairs: NDArray[np.int32],
        sizes: NDArray[np.int64],
        row: NDArray[np.int64],
        side: Side,
    ) -> Self:
        table = ops.RowSets.from_pairs(pairs, (len(sizes), len(schema.entity_ids)), indexed=False)
        bounds = torch.from_numpy(schema.bounds_at(side)) if len(schema.node_types) > 1 else None
        return cls(table, torch.from_numpy(row), sizes[row], bounds)

    def to(self, device: torch.device) -> Self:
        bounds = None if self.bounds is None else self.bounds.to(device)
        return replace(self, table=self.table.to(device), row=self.row.to(device), bounds=bounds)

    def mask(self, part: slice, relation: Tensor) -> Tensor:
        """bool [B, entities]: known answers, the edge's own among them, and other node types."""
        count, device = self.table.num_ids, relation.device
        if self.bounds is None:
            mask = torch.zeros(len(relation), count, dtype=torch.bool, device=device)
        else:
            entity, bounds = torch.arange(count, device=device), self.bounds[relation]
            mask = (entity < bounds[:, :1]) | (entity >= bounds[:, 1:])
        self.table.mark(mask, self.row[part], int(self.sizes[part].sum()))
        return mask
