"""The known answers to (entity, relation, ?): what draws avoid and what rankings leave out."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .. import ops
from .tables import RELATION, Schema, Side, Triples, blocks, ends, sorted_distinct


def answer_pairs(
    schema: Schema, questions: NDArray[np.int64], row: NDArray[Any], answer: NDArray[Any]
) -> NDArray[np.int32]:
    """int32 [n, 2], the sorted and distinct (row, answer).

    Where the schema bars a node from being its own candidate, its row holds the node too.

    Args:
        questions: [rows], `relation * entities + kept entity`.
    """
    count = len(schema.entity_ids)
    own = np.flatnonzero(schema.bars_self()[questions // count])
    cells = np.empty(len(row) + len(own), np.int64)
    given = cells[: len(row)]
    for block in blocks(len(row)):
        given[block] = row[block].astype(np.int64) << 32 | answer[block]
    cells[len(row) :] = own << 32 | questions[own] % count
    cells = sorted_distinct(cells)
    pairs = np.empty((len(cells), 2), np.int32)
    for block in blocks(len(cells)):
        pairs[block, 0], pairs[block, 1] = cells[block] >> 32, cells[block] & ops.MAX_IDS
    return pairs


@dataclass(frozen=True)
class RankingFilter:
    """For one side of the validation and test edges: the entities that are no rivals."""

    table: ops.Ragged
    row: Tensor
    sizes: NDArray[np.int64]
    bounds: Tensor | None

    @classmethod
    def of(cls, schema: Schema, asked: NDArray[np.int64], known: Triples, side: Side) -> Self:
        known_anchors, answers = ends(known, side)
        of_known = schema.query_keys(known_anchors, known[:, RELATION])
        questions, row = np.unique(asked, return_inverse=True)
        is_asked = np.isin(of_known, questions)
        _, rows = np.unique(np.concatenate([questions, of_known[is_asked]]), return_inverse=True)
        pairs = answer_pairs(schema, questions, rows[len(questions) :], answers[is_asked])
        shape = len(questions), len(schema.entity_ids)
        table = ops.Ragged.from_sorted(pairs, shape, indexed=False)
        bounds = torch.from_numpy(schema.bounds_at(side)) if len(schema.node_types) > 1 else None
        return cls(table, torch.from_numpy(row), table.lengths.numpy()[row], bounds)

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
