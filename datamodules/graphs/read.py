"""Reads any source of graphs, and packs it."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch.utils.data import IterableDataset, Subset

from ..errors import DataError
from ..io.archives import File, is_container
from ..io.cache import Cache, Inputs
from ..io.download import Download
from ..io.ogb import OgbFolder, find_ogb
from ..io.parts import existing_path, parts_of_files, parts_of_mapping
from .readers.ogb import ogb_graphs
from .readers.packing import pack
from .readers.records import is_graph
from .readers.tu import tu_graphs
from .readers.tu_files import ROLES, find_sets, read_set
from .settings import DenseOptions
from .splits import given_split
from .synthetic import synthetic_graphs
from .tables import PackedGraphs

TU_ADDRESS = "https://www.chrsmrrs.com/graphkerneldatasets"

_TU_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]*")
_FETCHED_AT_ONCE = 1024


@dataclass(frozen=True)
class GraphSource:
    """The graphs as read, with the source's own `split` and its `labels` for the classes."""

    origin: str
    graphs: PackedGraphs
    split: dict[str, NDArray[np.int64]] | None = None
    labels: list[NDArray[np.int64]] = field(default_factory=list)


class MultiGet:
    """Reads a data set that has `multi_get`, such as PyG's OnDiskDataset, a batch at a time.

    PyG's own `__getitems__` forgets that a data set was sliced or shuffled.
    """

    def __init__(self, dataset: Any) -> None:
        self.dataset = dataset

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, index: int) -> Any:
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[Any]:
        view = getattr(self.dataset, "indices", None)
        stored = view() if callable(view) else range(len(self))
        return list(self.dataset.multi_get([int(stored[index]) for index in indices]))


def fetch(dataset: Any, indices: Sequence[int]) -> list[Any]:
    """Fetch items of a map-style data set, in bulk if it supports that."""
    dataset = MultiGet(dataset) if hasattr(dataset, "multi_get") else dataset
    if not hasattr(dataset, "__getitems__"):
        return [dataset[index] for index in indices]
    blocks = (
        indices[at : at + _FETCHED_AT_ONCE] for at in range(0, len(indices), _FETCHED_AT_ONCE)
    )
    return [item for block in blocks for item in dataset.__getitems__(list(block))]


def read_graphs(
    source: Any, use_attributes: bool, settings: DenseOptions, cache: Cache, notes: list[str]
) -> GraphSource:
    if source is None or (isinstance(source, str) and source == "synthetic"):
        graphs = pack(synthetic_graphs(), settings, notes)
        return GraphSource("synthetic graphs", _without_graph_type(graphs))
    if (ogb := find_ogb(source)) is not None:
        read_ogb = partial(_read_ogb, settings)
        keys = settings.excluded, settings.axes
        return cache.fetch("ogb-graphs", keys, read_ogb, Inputs(ogb, str(source), notes))
    parts = _parts(source)
    on_disk = [part for part in parts.values() if isinstance(part, Path)]
    if not on_disk:
        lists = {name: _in_memory(part) for name, part in parts.items()}
        _note_frozen_transform(parts.values(), notes)
        sizes = {name: len(part) for name, part in lists.items()}
        inputs = Inputs({}, f"a {type(source).__name__} in memory", notes)
        return _packed(
            [graph for part in lists.values() for graph in part], sizes, settings, inputs
        )
    if len(on_disk) < len(parts):
        raise DataError("The source mixes files with graphs in memory. Use one kind for all parts.")

    def read(inputs: Inputs) -> GraphSource:
        own = (
            {r: inputs.parts[k] for r in ROLES if (k := f"{name} {r}") in inputs.parts}
            for name in parts
        )
        sets = [read_set(files) for files in own]
        graphs, labels = tu_graphs(sets, use_attributes, settings.excluded, inputs.notes)
        sizes = {name: one.num_graphs for name, one in zip(parts, sets, strict=True)}
        packed = _packed(graphs, sizes, settings, inputs)
        return replace(packed, graphs=_without_graph_type(packed.graphs), labels=labels)

    files = {
        f"{name} {role}": file
        for name, path in parts.items()
        for role, file in _tu_files(path).items()
        if role in ROLES
    }
    inputs = Inputs(files, ", ".join(map(str, on_disk)), notes)
    return cache.fetch("graphs", (use_attributes, settings.excluded, settings.axes), read, inputs)


def _read_ogb(settings: DenseOptions, inputs: Inputs) -> GraphSource:
    graphs, split = ogb_graphs(OgbFolder(inputs.parts, inputs.origin), inputs.notes)
    packed = _packed(graphs, {"": len(graphs)}, settings, inputs)
    split = split and given_split(split, len(graphs), inputs.notes)
    return replace(packed, graphs=_without_graph_type(packed.graphs), split=split)


def _note_frozen_transform(parts: Iterable[Any], notes: list[str]) -> None:
    """Look through torch's Subset and ConcatDataset for a data set that has a `transform`."""
    pending = [part for part in parts if not is_graph(part)]
    while pending:
        own = pending.pop()
        if (transform := getattr(own, "transform", None)) is not None and callable(transform):
            notes.append(
                f"The data set's transform, {type(transform).__name__}, is run once for each "
                "graph, so a random one gives the same augmentation in every epoch. For a fresh "
                "one, give the DataModule transform=, or use DensePaddingDataLoader."
            )
            return
        pending += [own.dataset] if isinstance(own, Subset) else getattr(own, "datasets", [])


def _packed(
    graphs: list[Any], sizes: dict[str, int], settings: DenseOptions, inputs: Inputs
) -> GraphSource:
    if not graphs:
        raise DataError(f"The source, {inputs.origin}, holds no graphs.")
    rows = np.split(np.arange(len(graphs)), np.cumsum([*sizes.values()])[:-1])
    split = None if "" in sizes else dict(zip(sizes, rows, strict=True))
    return GraphSource(inputs.origin, pack(graphs, settings, inputs.notes), split)


def _without_graph_type(graphs: PackedGraphs) -> PackedGraphs:
    """Forget the graphs' class, which means nothing if the user did not give them as objects."""
    return replace(graphs, schema=replace(graphs.schema, graph_type=None))


def _parts(source: Any) -> dict[str, Any]:
    """The source's part for each split, or for "" if it is not split. Files become Paths."""
    if isinstance(source, Mapping) and not is_graph(source):
        return {name: _located(part) for name, part in parts_of_mapping(source).items()}
    path = _located(source)
    if isinstance(path, Path) and path.is_dir() and len(find_sets(path)) != 1:
        members = [File.at(member) for member in sorted(path.iterdir()) if is_container(member)]
        if any("train" in str(member.name).lower() for member in members):
            found = parts_of_files(members, str(path))
            return {name: path / member.name for name, member in found.items()}
    return {"": path}


def _located(source: Any) -> Any:
    if isinstance(source, str) and _TU_NAME.fullmatch(source) and not os.path.exists(source):  # noqa: PTH110 - Path's own raises for long names
        try:
            return Download(f"{TU_ADDRESS}/{source}.zip", None, "tu").fetch()
        except DataError as error:
            raise DataError(
                f"There is no folder {source!r}, so it was taken for a TU data set's name. {error}"
            ) from error
    return existing_path(source) if isinstance(source, str | os.PathLike) else source


def _tu_files(path: Path) -> dict[str, File]:
    sets = find_sets(path)
    if not sets:
        raise DataError(
            f"{path} is no TU data set. Name the folder or zip that holds NAME_A.txt and "
            "NAME_graph_indicator.txt, or OGB's folder that holds raw/."
        )
    if len(sets) > 1:
        names = [str(files["a"].name) for files in sets]
        raise DataError(f"{path} holds several TU data sets: {names}. Name one of these files.")
    return sets[0]


def _in_memory(source: Any) -> list[Any]:
    if is_graph(source):  # a PyG Batch is a Data too, but holds several
        return source.to_data_list() if hasattr(type(source), "to_data_list") else [source]
    is_indexed = hasattr(source, "__len__") and hasattr(source, "__getitem__")
    if is_indexed and not isinstance(source, IterableDataset | Mapping):
        return fetch(source, range(len(source)))
    if isinstance(source, Iterable):
        return list(source)
    raise DataError(
        f"source is of type {type(source).__name__}. Give a sequence or Dataset of graphs, a TU "
        "folder or zip, or the name of a TU data set."
    )
