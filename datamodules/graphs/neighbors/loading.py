"""Loads a graph through the cache."""

import os
from dataclasses import dataclass, replace
from functools import partial

from ...core.edges.columns import EdgeColumns
from ...core.numbering import KeptIds
from ...core.predictions import predicted_split
from ...core.settings import SourceOptions
from ...core.splits import SplitOptions
from ...errors import DataError
from ...io.archives import File
from ...io.cache import Cache, Inputs
from ...io.parts import existing_path
from ..targets import Targets
from . import overview
from .frames import GraphTables
from .prepare import Preparation, Prepared, by_split
from .read import find_graph
from .seeds import SeedSet
from .settings import MessageOptions, NodeColumns, SeedOptions
from .tables import Graph


@dataclass(frozen=True)
class LoadedGraph:
    """Everything on the host.

    Attributes:
        predicted: The seeds of `predict_dataloader`.
        is_mapped: Whether an attribute is read from the disk as it is needed.
    """

    graph: Graph
    prepared: Prepared
    targets: Targets
    predicted: SeedSet
    is_mapped: bool


def load_graph(
    given: SourceOptions,
    edge_columns: EdgeColumns,
    node_columns: NodeColumns,
    settings: MessageOptions,
    chosen: SeedOptions,
    splitting: SplitOptions,
    ids: KeptIds,
    notes: list[str],
) -> LoadedGraph:
    source, kept = find_graph(given.source, notes), ids.numbering(overview.TASK)
    cache = Cache(given.cache and not source.is_mapped) if kept is None else Cache.off()
    graph = cache.fetch(
        "graph",
        (source.kind, edge_columns, node_columns, settings.weight_attr, settings.time_attr),
        partial(source.read, GraphTables(edge_columns, node_columns, settings, kept)),
        Inputs(source.parts, source.origin, notes),
    )
    preparation = Preparation(graph, settings, edge_columns, node_columns)
    seeds = {
        split: File.at(existing_path(own)) if isinstance(own, str | os.PathLike) else own
        for split, own in (by_split(chosen.seeds) or source.seeds).items()
    }
    prepared = cache.fetch(
        "neighbours",
        (settings, splitting, node_columns),
        lambda inputs: preparation.run(inputs.parts, splitting, inputs.notes),
        Inputs(seeds, source.origin, notes),
    )
    if prepared.seeds["train"].labels is not None:  # they replace those of the nodes' table
        graph = replace(graph, classes=None)
    asked = chosen.predict_seeds
    if asked is None and not (seeds or graph.splits or graph.labelled_types() or prepared.links):
        asked = "all"  # with no labels, no part of the nodes is of more interest than another
    asked = predicted_split(lambda name: len(prepared.seeds[name]) > 0) if asked is None else asked
    predicted = preparation.further_seeds(asked, "predict_seeds", prepared, notes)
    if len(predicted) == 0:
        raise DataError("predict_seeds is empty. Name some nodes, or leave it out.")
    targets = overview.targets_of(graph, prepared, notes)
    return LoadedGraph(graph, prepared, targets, predicted, source.is_mapped)
