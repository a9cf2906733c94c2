"""Reads the one graph of an OGB folder, such as ogbn-arxiv or ogbn-mag."""

import numpy as np

from ...core.edges.blocks import PLAIN
from ...io.numpy_files import read_plain_arrays
from ...io.ogb import OgbFolder
from .stores import Store, Stores, stores_of_one_type
from .tables import NODE

_NAMES = {"node-feat": "x", "node-label": "y", "edge-feat": "edge_attr"}


def stores_of_ogb(folder: OgbFolder, notes: list[str]) -> Stores:
    if "raw/data" in folder.files:
        stores = _of_arrays(folder)
    elif "raw/num-node-dict" in folder.files:
        stores = _with_types(folder, notes)
    else:
        count = folder.only_count(folder.indices("raw/num-node-list", 1))
        nodes = {"num_nodes": count} | _attributes(folder, "raw", "node", count)
        stores = Stores({NODE: nodes}, {PLAIN: _edges(folder, "raw", (count, count))}, False)
    for split, by_type in folder.split_files(notes).items():
        for kind, name in by_type.items():
            if folder.files[name].name.suffix == ".pt":
                notes.append(f"{folder.files[name].origin} is a split of links, and is not read.")
            elif (store := stores.nodes.get(kind or NODE)) is not None:
                store[f"{split}_index"] = folder.indices(name, 1, store["num_nodes"])[:, 0]
    for store in stores.nodes.values():
        if (y := store.get("y")) is not None and y.shape[1:] == (1,):
            is_class = (np.isnan(y) | (y == np.floor(y))).all()
            store["y"] = (np.nan_to_num(y, nan=-1).astype(np.int64) if is_class else y)[:, 0]
        elif y is not None:  # each column is a binary task
            store["y"] = y.astype(np.float32)
    stores.is_undirected = True
    return stores


def _attributes(folder: OgbFolder, place: str, of: str, count: int) -> Store:
    return {
        _NAMES.get(name, name): own for name, own in folder.attributes(place, of, count).items()
    }


def _edges(folder: OgbFolder, place: str, sizes: tuple[int, int]) -> Store:
    pairs = folder.pairs(place, sizes)
    return {"edge_index": pairs.T} | _attributes(folder, place, "edge", len(pairs))


def _with_types(folder: OgbFolder, notes: list[str]) -> Stores:
    stores = Stores()
    for name, count in folder.sizes_by_type(notes).items():
        stores.nodes[name] = {"num_nodes": count}
        for place in ("node-feat", "node-label"):
            stores.nodes[name] |= _attributes(folder, f"raw/{place}/{name}", "node", count)
    for kind, place in folder.edge_places(stores.nodes).items():
        source, target = (stores.nodes[end]["num_nodes"] for end in kind[::2])
        stores.edges[kind] = _edges(folder, place, (source, target))
    return stores


def _of_arrays(folder: OgbFolder) -> Stores:
    """The largest sets, such as ogbn-papers100M, come as NumPy files."""
    arrays: Store = dict(read_plain_arrays(folder.file("raw/data")))
    arrays["num_nodes"] = folder.only_count(arrays.pop("num_nodes_list", np.zeros(0)))
    arrays.pop("num_edges_list", None)
    if "raw/node-label" in folder.files:
        arrays |= read_plain_arrays(folder.file("raw/node-label"))
    return stores_of_one_type(arrays, folder.origin)
