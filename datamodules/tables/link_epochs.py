"""The edges of an epoch, and the negatives that go with each."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from freshbatch import ops
from freshbatch.errors import DataError
from freshbatch.tables.link_answers import Answers, Corrupter
from freshbatch.tables.links import RELATION, Schema, Side, Triples, ends


@dataclass(frozen=True)
class TrainingEdges:
    """`triples` is int32 [n, 3], interleaved so that a gather costs one cache miss.

    Attributes:
        corrupters: For each side that is replaced, in the order of the columns of negatives.
        widths: How many negatives each of those sides gets.
    """

    triples: Tensor
    corrupters: dict[Side, Corrupter]
    widths: dict[Side, int]

    @classmethod
    def of(
        cls,
        schema: Schema,
        edges: Triples,
        widths: dict[Side, int],
        exclude_known: bool,
        skip_full_nodes: bool,
        notes: list[str],
    ) -> Self:
        widths = {side: width for side, width in widths.items() if width}
        known = {side: Answers.of(schema, edges, side) for side in widths if exclude_known}
        is_full = {
            side: answers.sizes[answers.row]
            == np.diff(schema.bounds_at(side))[edges[:, RELATION], 0]
            for side, answers in known.items()
        }
        if any(flags.any() for flags in is_full.values()):
            keep = _skip(schema, edges, is_full, skip_full_nodes, notes)
            edges = edges[keep]
            known = {side: replace(a, row=a.row[keep]) for side, a in known.items()}
        corrupters = {side: Corrupter.of(schema, edges, side, known.get(side)) for side in widths}
        return cls(torch.from_numpy(edges.astype(np.int32)), corrupters, widths)

    def __len__(self) -> int:
        return len(self.triples)

    def to(self, device: torch.device) -> Self:
        corrupters = {side: corrupter.to(device) for side, corrupter in self.corrupters.items()}
        return replace(self, triples=self.triples.to(device), corrupters=corrupters)

    def columns(self, backend: ops.Backend, edge: Tensor, keys: dict[Side, int]) -> list[Tensor]:
        """int64 head, relation and tail [n] and negatives [n, K], for the edges `edge` [n]."""
        head, relation, tail = (c.long() for c in ops.take_rows(self.triples, edge).unbind(1))
        drawn = [
            corrupter.draw(backend, edge, relation, ops.Draws(keys[side], self.widths[side]))
            for side, corrupter in self.corrupters.items()
        ]
        neg = drawn[0] if len(drawn) == 1 else torch.cat([edge.new_empty(len(edge), 0), *drawn], 1)
        return [head, relation, tail, neg]


def _skip(
    schema: Schema,
    edges: Triples,
    is_full: dict[Side, NDArray[np.bool_]],
    is_allowed: bool,
    notes: list[str],
) -> NDArray[np.bool_]:
    """Which edges stay, given those whose kept node is linked to every candidate."""
    full = np.concatenate([ends(edges[flags], side)[0] for side, flags in is_full.items()])
    first, nodes = schema.name(int(full[0])), len(np.unique(full))
    keep: NDArray[np.bool_] = ~np.logical_or.reduce(list(is_full.values()))
    cause = f"Node {first} is linked to every candidate in training, which leaves no negative"
    if not keep.any():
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
        f"{np.count_nonzero(~keep):,} edges (the first is {first})."
    )
    return keep
