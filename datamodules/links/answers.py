"""Collects the known answers to queries, which negative sampling and filtered ranking leave out."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .. import ops
from ..ops.row_sets import sorted_distinct
from .tables import RELATION, QueryKeys, Schema, Side, Triples, anchors_and_answers, blocks


def answer_pairs(
    schema: Schema, queries: QueryKeys, row: NDArray[Any], answer: NDArray[Any]
) -> NDArray[np.int32]:
    """Return the sorted, distinct (row, answer) pairs as int32 [n, 2].

    Where the schema excludes self-loops, a query's anchor is added to its answers, so that the
    anchor is never drawn or ranked.

    Args:
        queries: [rows], the query that each row stands for.
    """
    count = len(schema.entity_ids)
    self_rows = np.flatnonzero(schema.excludes_self_loops()[queries // count])
    packed = np.empty(len(row) + len(self_rows), np.int64)
    given = packed[: len(row)]
    for block in blocks(len(row)):
        given[block] = row[block].astype(np.int64) << 32 | answer[block]
    packed[len(row) :] = self_rows << 32 | queries[self_rows] % count
    packed = sorted_distinct(packed)
    pairs = np.empty((len(packed), 2), np.int32)
    for block in blocks(len(packed)):
        pairs[block, 0], pairs[block, 1] = packed[block] >> 32, packed[block] & ops.MAX_IDS
    return pairs


@dataclass(frozen=True)
class RankingFilter(ops.Movable):
    """The entities that filtered ranking leaves out, for a list of queries on one side.

    Attributes:
        table: The known answers of each distinct query.
        row: [n], the row in `table` of each query in the list.
        sizes: [n], how many known answers each has. This stays on the host, so that building a mask
            need not wait for the device.
        bounds: [relations, 2], the range of entities that have the right node type. It is None if
            the graph has only one type.
    """

    table: ops.Ragged
    row: Tensor
    sizes: NDArray[np.int64]
    bounds: Tensor | None

    @classmethod
    def of(cls, schema: Schema, asked: QueryKeys, known: Triples, side: Side) -> Self:
        """Look up the answers to the queries `asked` in the `known` edges. Some may have none."""
        known_anchors, answers = anchors_and_answers(known, side)
        known_queries = schema.query_keys(known_anchors, known[:, RELATION])
        queries, row = np.unique(asked, return_inverse=True)
        is_asked = np.isin(known_queries, queries)
        _, rows = np.unique(np.concatenate([queries, known_queries[is_asked]]), return_inverse=True)
        pairs = answer_pairs(schema, queries, rows[len(queries) :], answers[is_asked])
        shape = len(queries), len(schema.entity_ids)
        table = ops.Ragged.from_sorted(pairs, shape, indexed=False)
        bounds = torch.from_numpy(schema.bounds_at(side)) if len(schema.node_types) > 1 else None
        return cls(table, torch.from_numpy(row), table.lengths.numpy()[row], bounds)

    def known(self, part: slice) -> ops.Ragged:
        """The known answers of the queries at `part`, with a row for each."""
        tables = [(self.table, self.sizes[part])]
        return ops.Ragged.union_of(tables, self.row[part], self.table.num_ids)

    def ranges(self, relation: Tensor) -> Tensor | None:
        """int64 [B, 2], the entities of the right node type, or None if there is only one."""
        return None if self.bounds is None else self.bounds[relation].long()

    def mask(self, part: slice, relation: Tensor) -> Tensor:
        """Return bool [B, entities] for the queries at `part`, whose relations are `relation`.

        It is true for entities of the wrong node type, and for known answers. In validation and
        test, those include the answer of the edge that is being ranked.
        """
        count, device = self.table.num_ids, relation.device
        if self.bounds is None:
            mask = torch.zeros(len(relation), count, dtype=torch.bool, device=device)
        else:
            entity, bounds = torch.arange(count, device=device), self.bounds[relation]
            mask = (entity < bounds[:, :1]) | (entity >= bounds[:, 1:])
        self.table.mark(mask, self.row[part], int(self.sizes[part].sum()))
        return mask
