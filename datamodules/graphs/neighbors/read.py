"""Finds the files or objects of any `source` of one large graph, and reads them."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from ...errors import DataError
from ...io.archives import File
from ...io.cache import Inputs
from ...io.frames import is_frame
from ...io.numpy_files import holds_arrays, is_mapped, read_matrix_or_arrays, read_plain_arrays
from ...io.ogb import OgbFolder, find_ogb
from ...io.parts import SPLIT_SPELLINGS, existing_path, note_unread, split_words
from ...io.sources import is_paths, list_source, name_of, one_part
from . import stores
from .frames import GraphTables
from .ogb import stores_of_ogb
from .synthetic import SYNTHETIC_ORIGIN, synthetic_graph
from .tables import Graph

_TABLE_NAMES = {
    "edges": re.compile(r"(?i)(^|[\W_])(edges?|edgelist|links|cites)(?=$|[\W_])"),
    "nodes": re.compile(r"(?i)(^|[\W_])(nodes?|vertices|content)(?=$|[\W_])"),
}


@dataclass(frozen=True)
class GraphSource:
    """What a source consists of.

    Attributes:
        parts: Its files or objects. Those of tables have the keys "edges/<number>/<type>".
        seeds: By split, the file or object that lists its seeds.
    """

    kind: Literal["arrays", "pyg", "ogb", "tables"]
    origin: str
    parts: dict[Any, Any]
    seeds: dict[str, Any] = field(default_factory=dict)

    @property
    def is_mapped(self) -> bool:
        """Whether a part stays on disk. The cache would only make a copy of it."""
        return any(
            is_mapped(part) if isinstance(part, File) else stores.is_mapped(part)
            for part in self.parts.values()
        )

    def read(self, tables: GraphTables, inputs: Inputs) -> Graph:
        """`inputs` are these parts, as the cache hands them on."""
        parts, origin, notes = inputs.parts, inputs.origin, inputs.notes
        if self.kind == "tables":
            by_role: dict[str, dict[str, list[Any]]] = {"edges": {}, "nodes": {}}
            for key, part in parts.items():
                role, _, name = key.split("/", 2)
                by_role[role].setdefault(name, []).append(part)
            return tables.read(by_role["edges"], by_role["nodes"], origin, notes)
        if self.kind == "ogb":
            found = stores_of_ogb(OgbFolder(parts, origin), notes)
        elif self.kind == "pyg":
            found = stores.stores_of_pyg(parts[""], origin)
        elif "" in parts:
            found = stores.stores_of_mapping(read_plain_arrays(parts[""]), origin)
        else:
            arrays = {
                key: read_matrix_or_arrays(part) if isinstance(part, File) else part
                for key, part in parts.items()
            }
            found = stores.stores_of_mapping(arrays, origin)
        return stores.graph_of_stores(found, origin, notes)


def find_graph(source: Any, notes: list[str]) -> GraphSource:
    if source is None:
        return GraphSource("arrays", SYNTHETIC_ORIGIN, synthetic_graph())
    in_memory = f"{type(source).__name__} in memory"
    if is_paths(source):
        return _of_paths(source, notes)
    if stores.is_pyg_graph(source):
        return GraphSource("pyg", in_memory, {"": source})
    if is_frame(source):
        return GraphSource("tables", in_memory, {"edges/0/": source})
    if isinstance(source, Mapping):
        return _of_mapping(source, in_memory, notes)
    is_data_set = hasattr(source, "__len__") and hasattr(source, "__getitem__")
    if is_data_set and len(source) == 1 and stores.is_pyg_graph(graph := source[0]):
        return GraphSource("pyg", in_memory, {"": graph})
    raise DataError(
        f"source is a {type(source).__name__}. Give one graph: a PyG Data or HeteroData, a mapping "
        "such as {'edge_index': ..., 'x': ...}, a table of edges, or a path."
    )


def _is_table(part: Any) -> bool:
    if isinstance(part, Mapping):
        return any(map(_is_table, part.values()))
    return is_frame(part) or (is_paths(part) and not str(part).lower().endswith(".npy"))


def _of_mapping(source: Mapping[Any, Any], origin: str, notes: list[str]) -> GraphSource:
    if "edges" not in source or not _is_table(source["edges"]):
        parts = {
            key: File.at(existing_path(part)) if isinstance(part, str | os.PathLike) else part
            for key, part in source.items()
        }
        files = [part.origin for part in parts.values() if isinstance(part, File)]
        return GraphSource("arrays", name_of(files) or origin, parts)
    if unknown := [key for key in source if key not in (*_TABLE_NAMES, *SPLIT_SPELLINGS)]:
        raise DataError(f"Beside edges, a source takes nodes, train, val and test, not {unknown}.")
    parts = {}
    for role in _TABLE_NAMES:
        given = source.get(role)
        for kind, table in (given if isinstance(given, Mapping) else {"": given}).items():
            if table is not None and not _is_table(table):
                raise DataError(
                    f"The {role} must be a path or a table with ids, not {type(table).__name__}. "
                    "Give arrays as {'edge_index': ..., 'x': ...}."
                )
            name = ":".join(kind) if isinstance(kind, tuple) else kind
            own = [] if table is None else one_part(table, role, notes)
            parts |= {f"{role}/{at}/{name}": part for at, part in enumerate(own)}
    files = [part.origin for part in parts.values() if isinstance(part, File)]
    seeds = {SPLIT_SPELLINGS[key]: part for key, part in source.items() if key in SPLIT_SPELLINGS}
    return GraphSource("tables", name_of(files) or origin, parts, seeds)


def _of_paths(source: Any, notes: list[str]) -> GraphSource:
    if (ogb := find_ogb(source)) is not None:
        return GraphSource("ogb", str(source), ogb)
    listing = list_source(source)
    files, origin = listing.files, listing.origin
    if len(files) == 1 and holds_arrays(files[0]):
        return GraphSource("arrays", origin, {"": files[0]})
    arrays = [file for file in files if file.name.suffix.lower() in (".npy", ".npz")]
    if any(file.name.stem.lower().startswith("edge") or "__" in file.name.stem for file in arrays):
        note_unread(files, arrays, origin, notes)
        return GraphSource("arrays", origin, {file.name.stem: file for file in arrays})
    found = {
        role: [file for file in files if name.search(str(file.name))]
        for role, name in _TABLE_NAMES.items()
    }
    found["nodes"] = [file for file in found["nodes"] if file not in found["edges"]]
    if not found["edges"] and (len(files) == 1 or listing.kind == "chosen"):
        found = {"edges": files}
    if not found["edges"]:
        raise DataError(
            f"{origin} has no file named like edges.csv or edge_index.npy. Name the files in a "
            "mapping, such as 'datamodule.source={edges:a.csv,nodes:b.csv}'."
        )
    tables = [file for own in found.values() for file in own]
    if listing.kind != "chosen" and any(len(own) > 1 for own in found.values()):
        raise DataError(
            f"{origin} has several tables of edges or of nodes: {[str(f.name) for f in tables]}. "
            "Name them in a mapping, such as 'datamodule.source={edges:a.csv,nodes:b.csv}'."
        )
    seeds: dict[str, Any] = {}
    for file in (file for file in files if file not in tables):
        for word in split_words(file)[:1]:
            if seeds.setdefault(SPLIT_SPELLINGS[word], file) is not file:
                raise DataError(f"{origin} has several files of {word} seeds. Keep one.")
    note_unread(files, [*tables, *seeds.values()], origin, notes)
    parts = {f"{role}/{at}/": file for role, own in found.items() for at, file in enumerate(own)}
    return GraphSource("tables", origin, parts, seeds)
