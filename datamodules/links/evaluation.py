"""Builds the batches on which link models are validated, tested and asked to predict tails."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..core.evaluation import EvalLayout, in_layout
from ..core.loader import FixedLoader
from ..core.predictions import predicted_split
from ..io.parts import SPLIT_NAMES
from ..limits import EVAL_CELLS, SPARSE_EVAL_ROWS, Limits
from .answers import RankingFilter
from .batches import (
    LinkCandidateBatch,
    LinkEvalBatch,
    LinkPredictBatch,
    SparseLinkEvalBatch,
    SparseLinkPredictBatch,
)
from .tables import (
    HEAD,
    NO_INVERSE,
    RELATION,
    Candidates,
    LinkGraph,
    Side,
    anchors_and_answers,
    reverse,
)

# The fixed negatives in a batch of the default size. A model gathers two vectors for each.
_MOST_NEGATIVES = 1 << 16


class LinkEvaluation:
    """Makes loaders over a graph's held-out edges. They never wait for the device."""

    def __init__(
        self,
        graph: LinkGraph,
        full_ranking: bool,
        layout: EvalLayout,
        device: torch.device,
        limits: Limits,
    ) -> None:
        self._graph, self._full_ranking, self._layout = graph, full_ranking, layout
        self._device, self._limits = device, limits
        self._filters: dict[str, list[RankingFilter]] = {}

    def held_out_loader(self, split: str, batch_size: int | None) -> FixedLoader[Any] | None:
        """Serve the edges of "val" or "test", or return None if that split has no edges."""
        graph, device = self._graph, self._device
        has_inverses = (graph.inverse != NO_INVERSE).all()
        inverse = torch.tensor(graph.inverse, device=device) if has_inverses else None
        if split in graph.candidates:
            return self._candidate_loader(graph.candidates[split], inverse, batch_size)
        if len(triples := graph.triples(split)) == 0:
            return None
        if self._full_ranking and split not in self._filters:
            known = graph.schema.triples(graph.keys_with_inverses(*SPLIT_NAMES))

            def filter_for(side: Side) -> RankingFilter:
                anchors, _ = anchors_and_answers(triples, side)
                queries = graph.schema.query_keys(anchors, triples[:, RELATION])
                return RankingFilter.of(graph.schema, queries, known, side)

            self._filters[split] = [filter_for("head"), filter_for("tail")]
        filters = [ranking_filter.to(device) for ranking_filter in self._filters.get(split, [])]
        edges = torch.tensor(triples, device=device)
        negatives = torch.tensor(graph.triples(f"{split}_negatives"), device=device)
        make = partial(_eval_batch, edges, negatives, filters, inverse)
        if not filters:
            return self._dense_loader(make, len(edges), batch_size, 0)
        most_edges = _MOST_NEGATIVES * len(edges) // max(1, len(negatives))
        size = max(self._dense_size(), min(SPARSE_EVAL_ROWS, most_edges))
        return self._loader(make, len(edges), batch_size, size, 2)

    def prediction_loader(self, batch_size: int | None) -> FixedLoader[Any]:
        """Serve the distinct tail queries of the test edges, or else those of val, or of train.

        The filter hides the tails that earlier splits have. It does not hide the split's own tails,
        unless that split is train.
        """
        graph = self._graph
        split = predicted_split(lambda name: len(graph.parts[name]) > 0)
        edges = graph.triples(split)
        undirected = edges[graph.is_undirected()[edges[:, RELATION]]]
        edges = np.concatenate([edges, reverse(undirected, graph.inverse)])
        queries = np.unique(edges[:, [HEAD, RELATION]], axis=0)
        filtered_splits = ("train", "val") if split == "test" else ("train",)
        known = graph.schema.triples(graph.keys_with_inverses(*filtered_splits))
        keys = graph.schema.query_keys(*queries.T)
        tails = RankingFilter.of(graph.schema, keys, known, "tail").to(self._device)
        make = partial(_predict_batch, torch.tensor(queries, device=self._device), tails)
        size = max(self._dense_size(), SPARSE_EVAL_ROWS)
        return self._loader(make, len(queries), batch_size, size, 1)

    def _candidate_loader(
        self, candidates: Candidates, inverse: Tensor | None, batch_size: int | None
    ) -> FixedLoader[Any] | None:
        rows, width = len(candidates.edges), candidates.tails.shape[1] + candidates.heads.shape[1]
        batch_size = batch_size or max(1, _MOST_NEGATIVES // width)
        batch = f"An evaluation batch of {min(rows, batch_size):,} edges by {width:,} negatives"
        self._limits.check_batch(min(rows, batch_size) * width * 8, batch, "Lower eval_batch_size")
        edges, tails, heads = (torch.from_numpy(table).to(self._device) for table in candidates)
        make = partial(_candidate_batch, edges, tails, heads, inverse)
        return FixedLoader.of_slices(rows, batch_size, make) if rows else None

    def _loader(
        self,
        make: Callable[..., Any],
        rows: int,
        batch_size: int | None,
        sparse_size: int,
        masks: int,
    ) -> FixedLoader[Any]:
        dense = partial(self._dense_loader, make, rows, batch_size, masks)
        make_sparse = partial(make, is_sparse=True)
        sparse = partial(FixedLoader.of_slices, rows, batch_size or sparse_size, make_sparse)
        return in_layout(self._layout, dense, sparse)

    def _dense_loader(
        self, make: Callable[..., Any], rows: int, batch_size: int | None, masks: int
    ) -> FixedLoader[Any]:
        """Refuse a batch size at which that many `masks` would exceed the limit."""
        entities, batch_size = len(self._graph.schema.entity_ids), batch_size or self._dense_size()
        largest = min(rows, batch_size)
        batch = f"An evaluation batch of {largest:,} edges by {entities:,} entities"
        self._limits.check_batch(largest * entities * masks, batch, "Lower eval_batch_size")
        return FixedLoader.of_slices(rows, batch_size, make)

    def _dense_size(self) -> int:
        return max(1, EVAL_CELLS // len(self._graph.schema.entity_ids))


def _eval_batch(
    edges: Tensor,
    negatives: Tensor,
    filters: list[RankingFilter],
    inverse: Tensor | None,
    part: slice,
    is_sparse: bool = False,
) -> LinkEvalBatch | SparseLinkEvalBatch:
    head, relation, tail = (column.clone() for column in edges[part].unbind(1))
    # Each batch gets a share of the split's negatives in proportion to its edges.
    start, stop = (at * len(negatives) // len(edges) for at in (part.start, part.stop))
    rest = None if inverse is None else inverse[relation], negatives[start:stop].clone()
    if is_sparse:
        heads, tails = filters
        known, ranges = (
            (heads.known(part), tails.known(part)),
            (heads.ranges(relation), tails.ranges(relation)),
        )
        return SparseLinkEvalBatch(head, relation, tail, *known, *rest, *ranges)
    head_mask, tail_mask = [each.mask(part, relation) for each in filters] or (None, None)
    return LinkEvalBatch(head, relation, tail, head_mask, tail_mask, *rest)


def _candidate_batch(
    edges: Tensor, tails: Tensor, heads: Tensor, inverse: Tensor | None, part: slice
) -> LinkCandidateBatch:
    head, relation, tail = (column.clone() for column in edges[part].unbind(1))
    inverse = None if inverse is None else inverse[relation]
    return LinkCandidateBatch(head, relation, tail, tails[part].long(), heads[part].long(), inverse)


def _predict_batch(
    queries: Tensor, tails: RankingFilter, part: slice, is_sparse: bool = False
) -> LinkPredictBatch | SparseLinkPredictBatch:
    head, relation = (column.clone() for column in queries[part].unbind(1))
    if is_sparse:
        return SparseLinkPredictBatch(head, relation, tails.known(part), tails.ranges(relation))
    return LinkPredictBatch(head, relation, tails.mask(part, relation))
