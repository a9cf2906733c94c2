"""The layouts in which all the rows of a batch are scored against the same entities."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from .. import ops
from ..core.epochs import Chunk
from ..core.pools import PoolRecipe, Pools, popularity_weights
from ..ops.row_sets import distinct_pairs
from .batches import SHARED_BATCH_TYPES, OneToNBatch, SharedLinkBatch
from .epochs import Corrupter, TrainingEdges
from .settings import LinkOptions
from .tables import Schema


@dataclass(frozen=True)
class _SidePools:
    """The pools that replace one side of the edges. They are numbered as the side's table is."""

    corrupter: Corrupter
    pools: Pools

    @classmethod
    def of(cls, corrupter: Corrupter, schema: Schema, size: int, settings: LinkOptions) -> Self:
        ((first, table),) = corrupter.tables
        answers = corrupter.edges.pairs[:, 1].cpu().numpy() - first
        counts, weights = np.bincount(answers, minlength=table.num_ids), None
        if settings.negatives == "popularity":
            weights = popularity_weights(counts, settings.popularity_exponent)
        elif table.id_ranges is not None:  # some node types may be on this side of no relation
            weights = np.zeros(table.num_ids)
            for start, stop in schema.bounds_at(corrupter.edges.side):
                weights[start:stop] = 1
        recipe = PoolRecipe(settings.negatives, size)
        return cls(corrupter, Pools.of(recipe, counts, weights, table.device))

    def batches(self, chunk: Chunk, masks_known: bool) -> Iterator[tuple[Tensor, ...]]:
        ((first, table),), edges = self.corrupter.tables, self.corrupter.edges
        row, answer = ops.take_columns(edges.pairs, chunk.index)
        drawn = self.pools.draw(chunk, table, row, answer - first, f"pools of {edges.side}s")
        pools = drawn.with_masks(chunk, table, row)
        for (own,), (neg, mask, log_q) in zip(chunk.split(answer), pools, strict=True):
            neg = neg + first if first else neg
            yield neg, mask if masks_known else mask & (neg != own[:, None]), log_q


@dataclass(frozen=True)
class SharedEdges:
    """Makes the batches of `layout="shared"`."""

    training: TrainingEdges
    sides: list[_SidePools]
    settings: LinkOptions

    @classmethod
    def of(cls, training: TrainingEdges, schema: Schema, settings: LinkOptions) -> Self:
        sizes = settings.widths()
        sides = [
            _SidePools.of(corrupter, schema, sizes[corrupter.edges.side], settings)
            for corrupter in training.corrupters
        ]
        return cls(training, sides, settings)

    def batches(self, chunk: Chunk) -> Iterator[SharedLinkBatch]:
        one_side = replace(self.training, corrupters=self.training.corrupters[:1])
        edges = chunk.split(*one_side.columns(chunk, {}, None)[:3])
        masks_known = self.settings.exclude_known is not False
        sides = [side.batches(chunk, masks_known) for side in self.sides]
        for edge, *pools in zip(edges, *sides, strict=True):
            pool = (
                pools[0]
                if len(pools) == 1
                else [torch.cat(p, -1) for p in zip(*pools, strict=True)]
            )
            yield SHARED_BATCH_TYPES[self.settings.corrupt](*edge, *pool)


@dataclass(frozen=True)
class QueryRows(ops.Movable):
    """Makes the batches of `layout="one_to_n"`, whose examples are the distinct training queries.

    Attributes:
        queries: int64 [n, 3], the head and the relation of each, and its row in both tables.
        tails: Each row's tails.
        known: Whatever else is no negative for the row too, and the range of its node type.
    """

    queries: Tensor
    tails: ops.Ragged
    known: ops.Ragged

    @classmethod
    def of(cls, training: TrainingEdges, schema: Schema) -> Self:
        """`training` must still be on the host."""
        (corrupter,), count = training.corrupters, len(schema.entity_ids)
        ((first, table),), (anchor, relation) = corrupter.tables, corrupter.edges.rows(schema)
        row, tail = corrupter.edges.pairs.numpy().T.astype(np.int64)
        shape, used = (len(anchor), count), np.flatnonzero(np.bincount(row))
        tails = ops.Ragged.from_sorted(distinct_pairs(row, tail), shape)
        known = ops.Ragged.from_sorted(table.pairs.numpy() + np.array([0, first], np.int32), shape)
        if len(schema.node_types) > 1:
            ranges = np.diff(schema.bounds_at("tail"), prepend=0).astype(np.int32)[relation]
            known = replace(known, id_ranges=torch.from_numpy(ranges))
        queries = np.stack([anchor[used], relation[used], used], axis=1)
        return cls(torch.from_numpy(queries), tails, known)

    def __len__(self) -> int:
        return len(self.queries)

    def batches(self, chunk: Chunk) -> Iterator[OneToNBatch]:
        columns = ops.take_rows(self.queries, chunk.index).T.contiguous()
        everyone = torch.arange(self.tails.num_ids, device=chunk.device)
        for head, relation, row in chunk.split(*columns):
            is_no_tail, is_negative = (
                chunk.backend.absent_mask(table, row, everyone)
                for table in (self.tails, self.known)
            )
            yield OneToNBatch(head, relation, is_no_tail.logical_not_(), is_negative)
