"""Splits the edges of one type into links to train on and links to hold out, with negatives."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ... import ops
from ...core.splits import RandomSplitter, SplitOptions
from ...errors import DataError
from ...io.parts import HELD_OUT, SPLIT_NAMES
from ...ops.row_sets import sorted_distinct
from ..attributes import EdgeType
from ..keys import store_name
from .seeds import SeedSet
from .settings import REVERSED, edge_type_among
from .splits import own_split
from .tables import Graph, Indices, cells_of, ends_of
from .times import Times

Cells = NDArray[np.int64]
HELD = -2  # in place of a training link's number: the edge would give away a held-out link


def places_in(ascending: Cells, cells: Cells) -> NDArray[np.int64]:
    """Where each of `cells` is in `ascending`, or -1."""
    if len(ascending) == 0:
        return np.full(len(cells), -1)
    order, places = cells.argsort(), np.empty(len(cells), np.int64)  # this order reuses the cache
    places[order] = ascending.searchsorted(cells[order])
    return np.where(ascending.take(places, mode="clip") == cells, places, -1)


def reverses_of(graph: Graph, kind: EdgeType, in_part: bool = False) -> list[EdgeType]:
    """The other edge types that repeat `kind` backwards, going by their names or their edges.

    With `in_part`, a type also counts if it repeats only some of the edges, and has no others.
    """
    found, own = [], None
    for other, edges in graph.edges.items():
        if other != kind and other[::2] == kind[::-2]:
            own = sorted_distinct(cells_of(*graph.edges[kind].ends)) if own is None else own
            is_named = REVERSED + kind[1] == other[1] or REVERSED + other[1] == kind[1]
            back = sorted_distinct(cells_of(*edges.ends[::-1]))
            has_enough = len(back) > 0 and (in_part or len(back) == len(own))
            if is_named or (has_enough and (places_in(own, back) >= 0).all()):
                found.append(other)
    return found


def link_type(graph: Graph, chosen: object) -> EdgeType:
    kinds = list(graph.edges)
    if chosen is not None:
        return edge_type_among(chosen, kinds, "edge_type")
    first = min(kinds, key=lambda kind: kind[1].startswith(REVERSED))
    if len(kinds) > 1 + len(reverses_of(graph, first)):
        names = ", ".join(map(store_name, kinds))
        raise DataError(f"task='link' predicts one type of edge. Set edge_type to one of {names}.")
    return first


@dataclass(frozen=True)
class Links(ops.Movable):
    """What training on links needs beside the seeds.

    Attributes:
        is_undirected: Whether either end of a link may be its head.
        numbers: int64 [training links], as `InEdges.links` has them. Both directions share one.
        known: For each head, the tails that are no negatives in training.
    """

    kind: EdgeType
    is_undirected: bool
    numbers: Tensor
    known: ops.Ragged


class LinkSplit:
    """An edge and its reverse always fall in the same split, or the one would leak the other."""

    def __init__(
        self, graph: Graph, kind: EdgeType, undirected: bool, times: Times | None, notes: list[str]
    ) -> None:
        self._graph, self._kind, self._times, self._notes = graph, kind, times, notes
        self._ends, self._is_one_type = graph.edges[kind].ends, kind[0] == kind[2]
        self._edges = sorted_distinct(cells_of(*self._ends))
        self._is_undirected = self._is_one_type and (
            undirected or np.array_equal(self._edges, sorted_distinct(cells_of(*self._ends[::-1])))
        )

    def split(
        self, given: dict[str, SeedSet], settings: SplitOptions
    ) -> tuple[dict[str, SeedSet], Links, dict[EdgeType, Indices]]:
        """Return the links by split, and by edge type the link that each edge would give away."""
        graph, kind = self._graph, self._kind
        splits = self._parts(given, settings)
        pairs = {name: self._pairs_of(own.nodes.numpy().T) for name, own in splits.items()}
        held = np.sort(np.concatenate([pairs[name] for name in HELD_OUT]))
        trained, numbers = np.unique(pairs["train"], return_inverse=True)
        hidden = {}
        for other in (kind, *reverses_of(graph, kind, in_part=True)):
            cells = self._pairs_of(graph.edges[other].ends[:: 1 if other == kind else -1])
            hidden[other] = np.where(places_in(held, cells) < 0, places_in(trained, cells), HELD)
        ends = {name: own.nodes.numpy().T for name, own in splits.items()}
        known = self._known(self._ends[:, hidden[kind] != HELD], ends["train"])
        everything = self._known(self._ends, *ends.values()) if len(held) else known
        for name in HELD_OUT:
            key = ops.derive_key(settings.split_seed, f"{name} negatives")
            splits[name] = self._with_negatives(splits[name], everything, key)
        splits = {name: self.with_times(own) for name, own in splits.items()}
        return splits, Links(kind, self._is_undirected, torch.from_numpy(numbers), known), hidden

    def with_times(self, links: SeedSet) -> SeedSet:
        if self._times is None:
            return replace(links, times=None)
        edges = np.full(len(links), -1)
        if self._kind in self._times.by_type:
            cells, earliest = self._earliest_edges
            places = places_in(cells, self._links_of(links.nodes.numpy().T))
            edges = np.where(places < 0, -1, earliest[places])
        return self._times.of_links(self._kind, links, edges)

    @cached_property
    def _earliest_edges(self) -> tuple[Cells, Indices]:
        assert self._times is not None
        by_time = np.argsort(self._times.by_type[self._kind], kind="stable")
        cells, first = np.unique(self._links_of(self._ends)[by_time], return_index=True)
        return cells, by_time[first]

    def _pairs_of(self, ends: Indices) -> Cells:
        """A number that is the same for an edge and its reverse."""
        return cells_of(*(np.sort(ends, 0) if self._is_one_type else ends))

    def _links_of(self, ends: Indices) -> Cells:
        """The same, but only if the graph is undirected."""
        return self._pairs_of(ends) if self._is_undirected else cells_of(*ends)

    def _distinct(self, ends: Indices) -> SeedSet:
        ends = ends_of(sorted_distinct(self._links_of(ends)))
        if self._is_one_type and (is_loop := ends[0] == ends[1]).any():
            self._notes.append(f"Self-loops, which are messages but no links: {is_loop.sum():,}.")
            ends = ends[:, ~is_loop]
        return SeedSet(torch.from_numpy(np.ascontiguousarray(ends.T)))

    def _parts(self, given: dict[str, SeedSet], settings: SplitOptions) -> dict[str, SeedSet]:
        own = own_split(self._graph, [self._kind], settings, self._notes)
        given = given or {s: self._distinct(self._ends[:, of[self._kind]]) for s, of in own.items()}
        is_rest = bool(given) and given.keys().isdisjoint(("", "train"))
        if not given or is_rest:
            given = given | {"train" if is_rest else "": self._distinct(self._ends)}
        if settings.split == "none":
            given = {"train": given["train"] if is_rest else SeedSet.joined([*given.values()])}
        elif (links := given.get("")) is not None:
            pairs, numbers = np.unique(self._pairs_of(links.nodes.numpy().T), return_inverse=True)
            parts = RandomSplitter(settings, len(pairs), "links").assign(self._notes)[numbers]
            given = {name: links.select(parts == at) for at, name in enumerate(SPLIT_NAMES)}
        splits, later = {}, np.zeros(0, np.int64)
        for name in reversed(SPLIT_NAMES):
            links = given.get(name, given["train"].select(slice(0)))
            cells = self._pairs_of(links.nodes.numpy().T)
            if (is_later := places_in(later, cells) >= 0).any() and not (
                is_rest and name == "train"
            ):
                self._notes.append(
                    f"Links of {name} left out, as a later split has them or their reverse: "
                    f"{is_later.sum():,}."
                )
            splits[name], later = links.select(~is_later), np.sort(np.concatenate([later, cells]))
        if len(splits["train"]) == 0:
            raise DataError(
                " ".join([f"{self._graph.origin} has no links to train on.", *self._notes])
            )
        return {name: splits[name] for name in SPLIT_NAMES}

    def _known(self, *edges: Indices) -> ops.Ragged:
        shape, parts = self._graph.sizes_of(self._kind), list(edges)
        parts += [ends[::-1] for ends in edges] * self._is_undirected
        parts += [np.arange(shape[0])[None].repeat(2, 0)] * self._is_one_type
        cells = sorted_distinct(np.concatenate([cells_of(*ends) for ends in parts]))
        return ops.Ragged.from_sorted(ends_of(cells).T.astype(np.int32, order="C"), shape)

    def _with_negatives(self, links: SeedSet, known: ops.Ragged, key: int) -> SeedSet:
        keyed = ops.Key(key, torch.arange(len(links)))
        pairs = turned(links.nodes, keyed) if self._is_undirected else links.nodes
        check_negatives_exist(self._graph, self._kind, known, pairs[:, 0])
        return replace(links, nodes=pairs, negatives=known.draw_absent(pairs[:, 0], 1, keyed)[:, 0])


def turned(pairs: Tensor, key: ops.Key) -> Tensor:
    """Swap the ends of about half of `pairs` [n, 2], so that each end gets to be the head."""
    key = key.child("direction")
    is_turned = ops.draw_places(torch.full_like(key.examples, 2), key.counters(), key.value)
    return pairs.where(is_turned[:, None] == 0, pairs.flip(1))


def check_negatives_exist(graph: Graph, kind: EdgeType, known: ops.Ragged, heads: Tensor) -> None:
    if len(full := heads[known.num_absent(heads) == 0]):
        raise DataError(
            f"Node {graph.nodes[kind[0]].ids[int(full[0])]!r} is linked to every candidate, which "
            "leaves it no negative. Leave its links out of seeds=."
        )
