"""Decides which nodes are the seeds of train, val and test."""

from typing import Any

import numpy as np
import torch

from ...core.splits import SplitOptions, StratifiedSplitter
from ...errors import DataError
from ...io.parts import SPLIT_NAMES
from .seeds import SeedSet
from .tables import Graph, Indices


def own_split(
    graph: Graph, kinds: list[Any], settings: SplitOptions, notes: list[str]
) -> dict[str, dict[Any, Indices]]:
    """The source's own split of the node or edge types `kinds`: indices by split and type."""
    found = {
        split: {kind: own for kind, own in by_type.items() if kind in kinds}
        for split, by_type in graph.splits.items()
    }
    counts = {
        own.shape[1] for by_type in found.values() for own in by_type.values() if own.ndim > 1
    }
    if counts:
        if settings.split_seed not in range(min(counts)):
            raise DataError(f"The source has {min(counts)} splits. Set split_seed to one, from 0.")
        notes.append(f"The source has {min(counts)} splits, and split_seed chooses among them.")

    def chosen(part: Indices) -> Indices:
        return part if part.ndim == 1 else np.flatnonzero(part[:, settings.split_seed])

    return {
        split: {kind: chosen(own) for kind, own in by_type.items()}
        for split, by_type in found.items()
        if by_type
    }


def split_nodes(
    graph: Graph, given: dict[str, SeedSet], settings: SplitOptions, notes: list[str]
) -> dict[str, SeedSet]:
    """`given` has the user's seeds by split, or under "" those that are yet to be split."""
    given = given or {
        split: SeedSet.joined(
            [SeedSet(torch.from_numpy(own), graph.number_of(kind)) for kind, own in by_type.items()]
        )
        for split, by_type in own_split(graph, [*graph.nodes], settings, notes).items()
    }
    given = given or {"": _labelled_nodes(graph)}
    _refuse_repeats(graph, given)
    if settings.split == "none":
        if len(given) > 1:
            notes.append("split='none' puts the source's validation and test nodes into training.")
        given = {"train": SeedSet.joined(list(given.values()))}
    elif (seeds := given.get("")) is not None and len(seeds):
        parts = StratifiedSplitter(settings, len(seeds), "nodes", _strata(graph, seeds)).assign(
            notes
        )
        given = {name: seeds.select(parts == at) for at, name in enumerate(SPLIT_NAMES)}
    if not len(given.get("train", ())):
        raise DataError(f"{graph.origin} has no nodes to train on. Check its labels and its split.")
    return {name: given.get(name, given["train"].select(slice(0))) for name in SPLIT_NAMES}


def all_nodes(graph: Graph, kinds: list[str]) -> SeedSet:
    return SeedSet.joined(
        [SeedSet(torch.arange(len(graph.nodes[kind])), graph.number_of(kind)) for kind in kinds]
    )


def _labelled_nodes(graph: Graph) -> SeedSet:
    if not graph.labelled_types():
        if len(graph.nodes) > 1:
            raise DataError(
                f"No node type of {graph.origin} has labels. Give seeds=, or set task='link'."
            )
        return all_nodes(graph, list(graph.nodes))
    parts = []
    for kind in graph.labelled_types():
        y = graph.nodes[kind].values["y"]
        is_known = (~y.isnan() if y.is_floating_point() else y >= 0).reshape(len(y), -1).any(1)
        parts.append(SeedSet(is_known.nonzero()[:, 0], graph.number_of(kind)))
    return SeedSet.joined(parts)


def _strata(graph: Graph, seeds: SeedSet) -> Indices | None:
    y = seeds.labels
    if y is None and isinstance(seeds.types, int):
        y = list(graph.nodes.values())[seeds.types].values.get("y")
        y = None if y is None else y[seeds.nodes]
    return None if y is None or y.numel() != len(y) else y.reshape(-1).double().numpy()


def _refuse_repeats(graph: Graph, splits: dict[str, SeedSet]) -> None:
    """A node may be a seed once, or with times of its own once at each time."""
    seeds = SeedSet.joined(list(splits.values()))
    columns = [seeds.nodes.numpy(), seeds.type_numbers().numpy()]
    columns += [] if seeds.times is None else [seeds.times.numpy()]
    order = np.lexsort(columns)
    is_again = np.logical_and.reduce([np.diff(column[order]) == 0 for column in columns])
    if is_again.any():
        node, kind = (int(column[order[is_again.argmax()]]) for column in columns[:2])
        places = [
            name or "seeds"
            for name, own in splits.items()
            if ((own.nodes == node) & (own.type_numbers() == kind)).any()
        ]
        raise DataError(
            f"Node {list(graph.nodes.values())[kind].ids[node]!r} is a seed more than once, in "
            f"{' and '.join(places)}. List each node once."
        )
