"""Builds the batches on which link models are validated, tested and asked to predict tails."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from ..core.loader import FixedLoader
from ..core.predictions import predicted_split
from ..io.parts import SPLIT_NAMES
from ..limits import EVAL_CELLS, Limits
from .answers import RankingFilter
from .batches import LinkEvalBatch, LinkPredictBatch
from .tables import HEAD, NO_INVERSE, RELATION, LinkGraph, Side, anchors_and_answers, reverse


class LinkEvaluation:
    """Makes loaders over a graph's held-out edges. They never wait for the device."""

    def __init__(
        self, graph: LinkGraph, full_ranking: bool, device: torch.device, limits: Limits
    ) -> None:
        self._graph, self._full_ranking = graph, full_ranking
        self._device, self._limits = device, limits
        self._filters: dict[str, list[RankingFilter]] = {}

    def held_out_loader(
        self, split: str, batch_size: int | None
    ) -> FixedLoader[LinkEvalBatch] | None:
        """Serve the edges of "val" or "test", or return None if that split has no edges."""
        graph, device = self._graph, self._device
        if len(triples := graph.triples(split)) == 0:
            return None
        batch_size = self._checked_batch_size(batch_size, len(triples), 2 * self._full_ranking)
        if self._full_ranking and split not in self._filters:
            known = graph.schema.triples(graph.keys_with_inverses(*SPLIT_NAMES))

            def filter_for(side: Side) -> RankingFilter:
                anchors, _ = anchors_and_answers(triples, side)
                queries = graph.schema.query_keys(anchors, triples[:, RELATION])
                return RankingFilter.of(graph.schema, queries, known, side)

            self._filters[split] = [filter_for("head"), filter_for("tail")]
        filters = [ranking_filter.to(device) for ranking_filter in self._filters.get(split, [])]
        has_inverses = (graph.inverse != NO_INVERSE).all()
        inverse = torch.tensor(graph.inverse, device=device) if has_inverses else None
        edges = torch.tensor(triples, device=device)
        negatives = torch.tensor(graph.triples(f"{split}_negatives"), device=device)
        make = partial(_eval_batch, edges, negatives, filters, inverse)
        return FixedLoader.of_slices(len(edges), batch_size, make)

    def prediction_loader(self, batch_size: int | None) -> FixedLoader[LinkPredictBatch]:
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
        batch_size = self._checked_batch_size(batch_size, len(queries), 1)
        filtered_splits = ("train", "val") if split == "test" else ("train",)
        known = graph.schema.triples(graph.keys_with_inverses(*filtered_splits))
        keys = graph.schema.query_keys(*queries.T)
        tails = RankingFilter.of(graph.schema, keys, known, "tail").to(self._device)
        make = partial(_predict_batch, torch.tensor(queries, device=self._device), tails)
        return FixedLoader.of_slices(len(queries), batch_size, make)

    def _checked_batch_size(self, batch_size: int | None, rows: int, masks: int) -> int:
        """Choose the batch size, and refuse it if that many `masks` would exceed the limit."""
        entities = len(self._graph.schema.entity_ids)
        batch_size = batch_size or max(1, EVAL_CELLS // entities)
        rows = min(rows, batch_size)
        batch = f"An evaluation batch of {rows:,} edges by {entities:,} entities"
        self._limits.check_batch(rows * entities * masks, batch, "Lower eval_batch_size")
        return batch_size


def _eval_batch(
    edges: Tensor,
    negatives: Tensor,
    filters: list[RankingFilter],
    inverse: Tensor | None,
    part: slice,
) -> LinkEvalBatch:
    head, relation, tail = (column.clone() for column in edges[part].unbind(1))
    masks = [ranking_filter.mask(part, relation) for ranking_filter in filters]
    heads, tails = masks or (None, None)
    # Each batch gets a share of the split's negatives in proportion to its edges.
    start, stop = (at * len(negatives) // len(edges) for at in (part.start, part.stop))
    inverse_relation = None if inverse is None else inverse[relation]
    return LinkEvalBatch(
        head, relation, tail, heads, tails, inverse_relation, negatives[start:stop].clone()
    )


def _predict_batch(queries: Tensor, tails: RankingFilter, part: slice) -> LinkPredictBatch:
    head, relation = (column.clone() for column in queries[part].unbind(1))
    return LinkPredictBatch(head, relation, tails.mask(part, relation))
