"""Turns a graph as it was read into seeds and tables of messages."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ...core.edges.columns import EdgeColumns
from ...core.splits import SplitOptions
from ...errors import DataError
from ...io.parts import SPLIT_NAMES, SPLIT_SPELLINGS
from .frames import attribute_names, edge_reader
from .links import Links, LinkSplit, link_type
from .messages import Messages, message_tables
from .seeds import SeedReader, SeedSet
from .settings import MessageOptions, NodeColumns
from .splits import all_nodes, split_nodes
from .tables import Graph
from .times import Times


@dataclass(frozen=True)
class Prepared:
    seeds: dict[str, SeedSet]
    messages: list[Messages]
    links: Links | None


def by_split(seeds: Any) -> dict[str, Any]:
    """The option `seeds` by split, or under "" if it is yet to be split."""
    if isinstance(seeds, Mapping) and seeds.keys() <= SPLIT_SPELLINGS.keys():
        return {SPLIT_SPELLINGS[key]: own for key, own in seeds.items() if own is not None}
    return {} if seeds is None else {"": seeds}


@dataclass(frozen=True)
class Preparation:
    graph: Graph
    settings: MessageOptions
    edge_columns: EdgeColumns
    node_columns: NodeColumns

    def run(self, given: dict[str, Any], splitting: SplitOptions, notes: list[str]) -> Prepared:
        """`given` has the user's seeds, as from `by_split`."""
        graph, times, reader = self.graph, self._times(), self._reader(notes)
        seeds = {name: reader.read(own, f"The {name} seeds") for name, own in given.items()}
        if times is None and any(own.times is not None for own in seeds.values()):
            raise DataError(
                "The seeds have times. Set time_attr to the nodes' or the edges' times."
            )
        links, hidden = None, {}  # type: ignore[var-annotated]
        if self.settings.task == "link":
            seeds, links, hidden = self._link_split(times, notes).split(seeds, splitting)
        else:
            seeds = split_nodes(graph, seeds, splitting, notes)
            seeds = {n: times.of_nodes(graph, own) if times else own for n, own in seeds.items()}
        weight_attr = attribute_names(self.settings)["weight"]
        messages = message_tables(graph, self._is_undirected, weight_attr, times, hidden, notes)
        if links is None:
            _note_isolated(seeds["train"], messages, notes)
        return Prepared(seeds, messages, links)

    def further_seeds(self, given: Any, name: str, prepared: Prepared, notes: list[str]) -> SeedSet:
        """Read seeds to predict for: a split's name, "all" nodes, or what `seeds` takes."""
        graph, times = self.graph, self._times()
        if isinstance(given, str) and given in SPLIT_SPELLINGS:
            return replace(prepared.seeds[SPLIT_SPELLINGS[given]], negatives=None)
        if isinstance(given, str) and given == "all":
            if prepared.links is not None:
                raise DataError(f"{name}='all' is for nodes. Give the pairs to score.")
            used = {
                at for s in SPLIT_NAMES for at in prepared.seeds[s].type_numbers().unique().tolist()
            }
            seeds = all_nodes(graph, [kind for at, kind in enumerate(graph.nodes) if at in used])
        else:
            seeds = self._reader(notes, keeps_negatives=True).read(given, name)
        if prepared.links is not None:
            return self._link_split(times, notes).with_times(seeds)
        if times is not None:
            return times.of_nodes(graph, seeds)
        cells = (seeds.type_numbers() << 32 | seeds.nodes).numpy()
        if len(first := np.sort(np.unique(cells, return_index=True)[1])) < len(seeds):
            notes.append(f"Repeated nodes of {name}, predicted once: {len(seeds) - len(first):,}.")
        return replace(seeds.select(first), times=None)

    @property
    def _is_undirected(self) -> bool:
        asked = self.settings.undirected
        return self.graph.is_undirected if asked is None else asked

    def _times(self) -> Times | None:
        name = attribute_names(self.settings)["time"]
        return None if name is None else Times.of(self.graph, name)

    def _reader(self, notes: list[str], keeps_negatives: bool = False) -> SeedReader:
        is_link = self.settings.task == "link"
        kind = link_type(self.graph, self.settings.edge_type) if is_link else None
        # A table of links has times if it names them, and its weights mean nothing.
        named = self.settings.time_attr if isinstance(self.settings.time_attr, str) else None
        settings = replace(self.settings, weight_attr=None, time_attr=named)
        reader = partial(
            edge_reader,
            edges=self.edge_columns,
            nodes=self.node_columns,
            settings=settings,
            notes=notes,
        )
        return SeedReader(self.graph, kind, reader, keeps_negatives, notes)

    def _link_split(self, times: Times | None, notes: list[str]) -> LinkSplit:
        kind = link_type(self.graph, self.settings.edge_type)
        return LinkSplit(self.graph, kind, self._is_undirected, times, notes)


def _note_isolated(seeds: SeedSet, messages: list[Messages], notes: list[str]) -> None:
    has_edge, types = np.zeros(len(seeds), bool), seeds.type_numbers().numpy()
    for edges in (own.edges for own in messages):
        is_own = types == edges.target_type
        has_edge[is_own] |= np.diff(edges.offsets.numpy())[seeds.nodes.numpy()[is_own]] > 0
    if 4 * (isolated := np.count_nonzero(~has_edge)) > len(seeds):
        notes.append(
            f"Training seeds that no edge leads to, and so have no neighbours: {isolated:,} of "
            f"{len(seeds):,}. If direction means nothing here, set undirected=True."
        )
