"""Reads any `source` of a LinkDataModule into one log of edges, and numbers its ids."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import DataError
from ..io.archives import File, is_container, list_files
from ..io.cache import Inputs
from ..io.download import Download
from ..io.parts import existing_path, note_unread, parts_of_files, parts_of_mapping
from .readers.blocks import number_blocks
from .readers.columns import EdgeColumns
from .readers.files import EdgeFileReader
from .readers.objects import is_pyg_graph, pyg_nodes, read_object
from .synthetic import SYNTHETIC_ORIGIN, synthetic_triples
from .tables import PARTS, EdgeLog

_CONVE = "https://github.com/TimDettmers/ConvE/raw/master"
NAMED_GRAPHS = {
    "codex-s": Download(
        "https://zenodo.org/record/4281094/files/codex-s.tar.gz",
        "md5:63cd8186fc2aeddc154e20cf4a10087e",
        "links",
    ),
    # No checksums are published for these, so the downloads cannot be verified.
    **{
        name.lower(): Download(f"{_CONVE}/{name}.tar.gz", None, "links")
        for name in ("umls", "WN18RR", "FB15k-237")
    },
}
_NEGATIVES = re.compile(r"(?i)(^|[._-])neg(ative)?s?(?=$|[._-])")


def find_edges(source: Any, notes: list[str]) -> tuple[str, dict[str, Any], bool]:
    """Return a description of the source, its parts, and whether it comes split.

    The parts map names in PARTS to the file or object that holds them.
    """
    if source is None:
        return SYNTHETIC_ORIGIN, {"train": None}, False
    parts, comes_split = _find_parts(source, notes)
    for name, part in parts.items():
        if isinstance(part, str | os.PathLike):
            parts[name] = File.at(existing_path(part))
    origins = (
        part.origin if isinstance(part, File) else f"{type(part).__name__} in memory"
        for part in parts.values()
    )
    is_path = isinstance(source, str | os.PathLike)
    return str(source) if is_path else ", ".join(dict.fromkeys(origins)), parts, comes_split


def read_edges(
    inputs: Inputs, comes_split: bool, columns: EdgeColumns, sizes: Mapping[str, int]
) -> EdgeLog:
    """Read the parts that `find_edges` found, and combine them into one log."""
    origin, parts, notes = inputs.origin, inputs.parts, inputs.notes
    if parts["train"] is None:
        return EdgeLog(origin, *number_blocks([synthetic_triples()], sizes))
    reader, blocks = EdgeFileReader(columns, notes), []
    for name, part in parts.items():
        if isinstance(part, File):
            blocks += reader.read(part, name)
        else:
            blocks += read_object(part, name, columns, notes)
    if not any(len(block) for block in blocks):
        raise DataError(" ".join([f"{origin} holds no edges.", *notes]))

    features = None
    if is_pyg_graph(parts["train"]):
        own_sizes, features = pyg_nodes(parts["train"], notes)
        sizes = {**own_sizes, **sizes}
    schema, triples = number_blocks(blocks, sizes)
    if features is not None and len(features) != len(schema.entity_ids):
        raise DataError(
            f"The graph has features for {len(features):,} of {len(schema.entity_ids):,} nodes."
        )
    codes = np.array([PARTS.index(block.part) for block in blocks], np.int8)
    part_of_row = codes.repeat(list(map(len, blocks))) if comes_split or codes.any() else None
    return EdgeLog(origin, schema, triples, part_of_row, blocks[0].has_ids, features)


def _find_parts(source: Any, notes: list[str]) -> tuple[dict[str, Any], bool]:
    """Return the source of each part, with "train" first, and whether the source comes split."""
    if isinstance(source, Mapping):
        if any(isinstance(key, tuple) or ":" in str(key) for key in source):
            raise DataError(
                "Give edges by type as ItemSetDict({'user:like:item': ItemSet(pairs)})."
            )
        negatives = {key: part for key, part in source.items() if _NEGATIVES.search(str(key))}
        parts = parts_of_mapping({k: part for k, part in source.items() if k not in negatives})
        by_split = {_NEGATIVES.sub("", key): part for key, part in negatives.items()}
        if "train" in by_split:
            raise DataError("Training negatives are drawn afresh, so they cannot be given.")
        return _with_negatives(parts, parts_of_mapping({"train": parts["train"], **by_split})), True
    if not isinstance(source, str | os.PathLike):
        return {"train": source}, False
    path = _path_of(source)
    if not is_container(path):
        return {"train": path}, False
    files = list_files(path)
    if len(files) == 1 and not path.is_dir():
        return {"train": files[0]}, False
    negative_files = [file for file in files if _NEGATIVES.search(file.name.name)]
    parts = parts_of_files([file for file in files if file not in negative_files], str(path))
    for file in [file for file in negative_files if "train" in file.name.name.lower()]:
        notes.append(f"{file.origin} is not read: training negatives are drawn afresh.")
        negative_files.remove(file)
        files.remove(file)
    parts = _with_negatives(parts, parts_of_files([parts["train"], *negative_files], str(path)))
    note_unread(files, parts.values(), str(path), notes)
    return parts, True


def _with_negatives(parts: dict[str, Any], negatives: dict[str, Any]) -> dict[str, Any]:
    """Add the sources of the held-out splits' negatives, under names like "val_negatives"."""
    return parts | {
        f"{name}_negatives": part for name, part in negatives.items() if name != "train"
    }


def _path_of(source: str | os.PathLike[str]) -> Path:
    """Resolve a path or the name of a data set. If a path of that name exists, it is preferred."""
    try:
        return existing_path(source)
    except DataError as error:
        if isinstance(source, str) and source.lower() in NAMED_GRAPHS:
            return NAMED_GRAPHS[source.lower()].fetch()
        raise DataError(f"{error} The named graphs are {', '.join(NAMED_GRAPHS)}.") from None
