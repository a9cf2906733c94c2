"""What describes a loaded graph: its targets, its ids, its summary and its fingerprint."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...core.features.encoding import Encoding
from ...core.ids import Ids
from ...core.numbering import Numbering
from ...core.tables import Identity, raw_bytes
from ...errors import DataError
from ..keys import store_name
from ..targets import Targets
from .prepare import Prepared
from .seeds import SeedSet
from .tables import Graph

TASK = "one large graph"
# Of a larger attribute, a fingerprint takes evenly spaced rows, as it may be a file of many GB.
_MOST_HASHED_BYTES = 1 << 28
_MOST_CLASSES = 1 << 20


def targets_of(graph: Graph, prepared: Prepared, notes: list[str]) -> Targets:
    if prepared.links is not None:
        return Targets()
    labels = [own for seeds in prepared.seeds.values() for own in _labels(graph, seeds)]
    if not labels:
        return Targets()
    if len({(own.shape[1:].numel(), own.is_floating_point()) for own in labels}) > 1:
        raise DataError("All seeds must have labels of one kind and one shape.")
    every = [own.values["y"] for own in graph.nodes.values() if "y" in own.values]
    known = [int(y.max()) + 1 for y in every if y.numel() and not y.is_floating_point()]
    least = len(graph.classes) if graph.classes else max(known, default=0)
    y = torch.cat([own.reshape(-1) for own in labels])
    least = least if prepared.seeds["train"].labels is None else 0
    targets = Targets.of_values(y, labels[0].shape[1:].numel(), "node", notes, least)
    if targets.num_classes > _MOST_CLASSES:
        raise DataError(
            f"y has the class {targets.num_classes - 1:,}. Number the classes from 0, or give "
            "amounts as floats."
        )
    return targets


def _labels(graph: Graph, seeds: SeedSet) -> Iterator[Tensor]:
    if seeds.labels is not None:
        yield seeds.labels
        return
    for at, nodes in enumerate(graph.nodes.values()):
        if "y" in nodes.values and len(own := seeds.nodes[seeds.type_numbers() == at]):
            yield nodes.values["y"][own]


def numbering_of_graph(graph: Graph, num_classes: int, is_link: bool) -> Numbering:
    """A model has weights for the classes, for the features, and for each node that has none."""
    ids = {"class": graph.classes if graph.classes and not is_link else Ids(num_classes)}
    facts: dict[str, Any] = {}
    for name, nodes in graph.nodes.items():
        if "x" not in nodes.values:
            ids[f"node/{name}"] = nodes.ids
        elif nodes.encoding is not None:
            encoding = Encoding.from_bytes(nodes.encoding.tobytes())
            names = np.array([*encoding.number_names, *encoding.token_names], object)
            ids[f"feature/{name}"] = Ids(len(names), names)
            facts[f"encoding/{name}"] = torch.tensor(nodes.encoding)
    # A numbering tells by its first axis whether it has ids.
    return Numbering(TASK, dict(sorted(ids.items(), key=lambda a: a[1].labels is None)), {}, facts)


def summary_lines(graph: Graph, prepared: Prepared, targets: Targets) -> list[str]:
    nodes = ", ".join(
        f"{len(own):,} {name if graph.is_typed else 'nodes'}"
        + (f" with {own.values['x'].shape[1:].numel():,} features" if "x" in own.values else "")
        for name, own in graph.nodes.items()
    )
    edges = ", ".join(
        f"{len(own.edges):,} {store_name(own.kind) if graph.is_typed else 'edges'}"
        for own in prepared.messages
    )
    counts = ", ".join(f"{len(own):,} {name}" for name, own in prepared.seeds.items())
    links = prepared.links
    kind = targets if links is None else f"{'un' * links.is_undirected}directed links"
    lines = [f"{nodes}; messages along {edges}", f"Seeds, {kind}: {counts}"]
    return [f"Data: {graph.origin}", *lines, *graph.roles]


def graph_identity(graph: Graph) -> Identity:
    for name, nodes in graph.nodes.items():
        yield from (name.encode(), nodes.ids.to_bytes(), *_values_identity(nodes.values))
    for kind, edges in graph.edges.items():
        yield from (store_name(kind).encode(), edges.ends, *_values_identity(edges.values))


def seeds_identity(seeds: SeedSet) -> Identity:
    columns = {name: own for name, own in vars(seeds).items() if own is not None}
    return _values_identity({name: torch.as_tensor(own).cpu() for name, own in columns.items()})


def _values_identity(values: dict[str, Tensor]) -> Identity:
    for name, own in sorted(values.items()):
        yield f"{name} {list(own.shape)}".encode()
        step = -(-own.nbytes // _MOST_HASHED_BYTES)
        yield raw_bytes(own[::step] if step > 1 else own)
