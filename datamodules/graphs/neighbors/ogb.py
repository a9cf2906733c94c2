"""Reads the one graph of an OGB folder, such as ogbn-arxiv or ogbn-mag."""

import numpy as np

from ...core.edges.blocks import PLAIN
from ...errors import DataError
from ...io.numpy_files import read_plain_arrays
from ...io.ogb import OgbFolder
from ...io.roles import TableSpec
from ...io.table_reader import TableReader
from .settings import parse_edge_type
from .stores import Store, Stores, stores_of_one_type
from .tables import NODE

_NAMES = {"node-feat": "x", "node-label": "y", "edge-feat": "edge_attr"}


def stores_of_ogb(folder: OgbFolder, notes: list[str]) -> Stores:
    if "raw/data" in folder.files:
        stores = _of_arrays(folder)
    elif "raw/num-node-dict" in folder.files:
        stores = _with_types(folder, notes)
    else:
        count = _only_count(folder, folder.indices("raw/num-node-list", 1))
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


def _only_count(folder: OgbFolder, counts: np.ndarray) -> int:
    if counts.size != 1:
        raise DataError(
            f"{folder.origin} holds {counts.size:,} graphs, and neighbourhoods are sampled from "
            "one. Use DenseGraphDataModule (datamodule=graph)."
        )
    return int(counts.item())


def _attributes(folder: OgbFolder, place: str, of: str, count: int) -> Store:
    """Read the files such as node-feat and node_year in the folder `place`."""
    names = [name.removeprefix(f"{place}/") for name in folder.files]
    return {
        _NAMES.get(name, name): folder.values(f"{place}/{name}", count, f"{of}s")
        for name in names
        if name.startswith((f"{of}-", f"{of}_")) and "/" not in name
    }


def _edges(folder: OgbFolder, place: str, sizes: tuple[int, int]) -> Store:
    pairs = folder.indices(f"{place}/edge", 2, np.array(sizes))
    if f"{place}/num-edge-list" in folder.files:
        expected = _only_count(folder, folder.indices(f"{place}/num-edge-list", 1))
        if expected != len(pairs):
            origin = folder.file(f"{place}/edge").origin
            raise DataError(f"{origin} has {len(pairs):,} of {expected:,} edges. Is it whole?")
    return {"edge_index": pairs.T} | _attributes(folder, place, "edge", len(pairs))


def _with_types(folder: OgbFolder, notes: list[str]) -> Stores:
    reader = TableReader(TableSpec([], header=True, has_options=False), notes)
    table, stores = reader.open(folder.file("raw/num-node-dict")), Stores()
    for at, name in enumerate(table.names or ()):
        if not all(cell.isdigit() for cell in table.sample(at)):
            raise table.refusal("must have the node types' names, and below them their sizes.")
        count = _only_count(folder, np.array(table.sample(at), np.int64))
        stores.nodes[name] = {"num_nodes": count}
        for place in ("node-feat", "node-label"):
            stores.nodes[name] |= _attributes(folder, f"raw/{place}/{name}", "node", count)
    for place in (name[:-5] for name in folder.files if name.endswith("/edge")):
        kind = parse_edge_type(place.rpartition("/")[2].split("___"))
        if kind is None or not {*kind[::2]} <= {*stores.nodes}:
            raise DataError(f"{folder.origin}: {place} joins none of {list(stores.nodes)}.")
        source, target = (stores.nodes[end]["num_nodes"] for end in kind[::2])
        stores.edges[kind] = _edges(folder, place, (source, target))
    return stores


def _of_arrays(folder: OgbFolder) -> Stores:
    """The largest sets, such as ogbn-papers100M, come as NumPy files."""
    arrays: Store = dict(read_plain_arrays(folder.file("raw/data")))
    arrays["num_nodes"] = _only_count(folder, arrays.pop("num_nodes_list", np.zeros(0)))
    arrays.pop("num_edges_list", None)
    if "raw/node-label" in folder.files:
        arrays |= read_plain_arrays(folder.file("raw/node-label"))
    return stores_of_one_type(arrays, folder.origin)
