"""Reads an OGB folder, such as ogbl-collab or ogbl-biokg, as edges to predict."""

import io
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ...core.edges.blocks import PLAIN, Block
from ...errors import DataError
from ...io.archives import File
from ...io.numpy_files import holds_arrays, read_plain_arrays
from ...io.ogb import OgbFolder
from ...io.parts import SPLIT_SPELLINGS
from .edge_splits import read_edge_split

_CONVERT = (
    "If you trust it, convert each split once, beside the original: "
    "np.savez('train.npz', **torch.load('train.pt', weights_only=False))"
)


def is_ogb(parts: Mapping[str, Any]) -> bool:
    return any(key.startswith("raw/") for key in parts)


def read_splits(folder: OgbFolder, notes: list[str]) -> dict[str, Mapping[str, Any]]:
    """The splits as `get_edge_split()` has them, or none if the folder does not split its edges."""
    by_split = folder.split_files(notes)
    if not by_split and (whole := [n for n in folder.files if n.endswith("/split_dict")]):
        splits = _load_tensors(folder.files[whole[0]]).items()
        return {SPLIT_SPELLINGS[key]: split for key, split in splits if key in SPLIT_SPELLINGS}
    found = {part: _read_split(folder, own[""]) for part, own in by_split.items() if "" in own}
    if by_split and not any(found.values()):
        notes.append(f"{folder.origin} splits its nodes, so the edges are split anew.")
        return {}
    if found and "train" not in found:
        raise DataError(f"{folder.origin} has the splits {list(found)}, but none to train on.")
    return {part: found[part] for part in sorted(found, key="train".__ne__)}


def blocks_of_splits(splits: Mapping[str, Any], origin: str, notes: list[str]) -> Iterator[Block]:
    for part, split in splits.items():
        yield from read_edge_split(split, f"The {part} split of {origin}", part, notes)


def blocks_of_graph(folder: OgbFolder, sizes: Mapping[str, int]) -> Iterator[Block]:
    """The edges under raw/, for a folder with no split of edges."""
    if "raw/data" in folder.files:
        edges = read_plain_arrays(folder.file("raw/data")).get("edge_index", np.empty((2, 0)))
        yield from read_edge_split({"edge": edges.T}, folder.origin, "train", [])
    elif "raw/num-node-dict" in folder.files:
        for edge_type, place in folder.edge_places(sizes).items():
            pairs = folder.pairs(place, (sizes[edge_type[0]], sizes[edge_type[2]]))
            yield Block(folder.origin, "train", edge_type, *pairs.T)
    else:
        pairs, relation = folder.pairs("raw", (sizes[PLAIN[0]],) * 2), None
        if "raw/edge_reltype" in folder.files:
            relation = folder.indices("raw/edge_reltype", 1, np.full((len(pairs), 1), 2**31))[:, 0]
        yield Block(folder.origin, "train", PLAIN, pairs[:, 0], pairs[:, 1], relation)


def read_nodes(folder: OgbFolder, notes: list[str]) -> tuple[dict[str, int], NDArray[Any] | None]:
    """The size of each node type, and the features of a graph with no types."""
    if "raw/num-node-dict" in folder.files:
        if any(name.startswith("raw/node-feat/") for name in folder.files):
            notes.append("The node features of a graph with types are not read.")
        return folder.sizes_by_type(notes), None
    if "raw/data" in folder.files:
        arrays = read_plain_arrays(folder.file("raw/data"))
        count = folder.only_count(arrays.get("num_nodes_list", np.zeros(0)))
        return {PLAIN[0]: count}, arrays.get("node_feat")
    count = folder.only_count(folder.indices("raw/num-node-list", 1))
    has_features = "raw/node-feat" in folder.files
    return {PLAIN[0]: count}, folder.values(
        "raw/node-feat", count, "nodes"
    ) if has_features else None


def _read_split(folder: OgbFolder, name: str) -> Mapping[str, Any]:
    """A split of nodes gives an empty mapping."""
    file = folder.files[name]
    if file.name.suffix.lower() == ".pt":
        return _load_tensors(file)
    split = _read_edges(folder, name)
    for other in (f"{name}{ending}" for ending in ("_neg", "-neg", "_negatives")):
        if other in folder.files:
            negatives = _read_numbers(folder, other)
            split["edge_neg" if negatives.shape[1:] == (2,) else "tail_neg"] = negatives
    return split


def _read_edges(folder: OgbFolder, name: str) -> dict[str, Any]:
    if folder.files[name].name.suffix.lower() == ".npz":
        return read_plain_arrays(folder.files[name])
    rows = _read_numbers(folder, name)
    if rows.shape[1:] == (3,):
        return dict(zip(("head", "relation", "tail"), rows.T, strict=True))
    return {} if rows.shape[1:] in ((), (1,)) else {"edge": rows}


def _read_numbers(folder: OgbFolder, name: str) -> NDArray[Any]:
    if holds_arrays(file := folder.files[name]):
        if len(arrays := read_plain_arrays(file)) != 1:
            raise DataError(f"{file.origin} must hold one array, not {list(arrays)}.")
        return next(iter(arrays.values()))
    return folder.indices(name, None)


def _load_tensors(file: File) -> Mapping[str, Any]:
    content = io.BytesIO(file.read_bytes())
    try:
        split = torch.load(content, map_location="cpu", weights_only=True)
    except Exception as error:  # torch raises many kinds for a file that it cannot read
        raise DataError(
            f"{file.origin} is damaged, or is a pickle of more than tensors, which could run code "
            f"and is never loaded. {_CONVERT}"
        ) from error
    if not isinstance(split, Mapping):
        raise DataError(f"{file.origin} must hold a dict, as in OGB, not a {type(split).__name__}.")
    return split
