"""Reads any `source` of a LinkDataModule into one log of edges, and numbers its ids."""

import os
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ..core.edges.columns import EdgeColumns
from ..core.edges.read import EdgeTables
from ..errors import DataError
from ..io.archives import File
from ..io.cache import Inputs
from ..io.download import Download
from ..io.frames import is_frame
from ..io.parts import existing_path, files_by_split, note_unread, parts_of_mapping, split_words
from ..io.sources import (
    UNSPLIT,
    Listing,
    Parts,
    by_key,
    group_files,
    is_paths,
    list_source,
    name_of,
    one_part,
    with_part_names,
)
from .readers.blocks import number_blocks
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

    Each file or object is under a key that starts with the name in PARTS that it belongs to.
    """
    if source is None:
        return SYNTHETIC_ORIGIN, by_key({"train": [None]}), False
    parts = _find_parts(source, notes)
    keyed = by_key({"train": parts[UNSPLIT]} if UNSPLIT in parts else parts)
    origins = [
        part.origin if isinstance(part, File) else f"{type(part).__name__} in memory"
        for part in keyed.values()
    ]
    is_path = isinstance(source, str | os.PathLike)
    return str(source) if is_path else name_of(origins), keyed, UNSPLIT not in parts


def read_edges(
    inputs: Inputs, comes_split: bool, columns: EdgeColumns, sizes: Mapping[str, int]
) -> EdgeLog:
    """Read the parts that `find_edges` found, and combine them into one log."""
    origin, parts, notes = inputs.origin, with_part_names(inputs.parts), inputs.notes
    _, train = parts[0]
    if train is None:
        return EdgeLog(origin, *number_blocks([synthetic_triples()], sizes))
    tables, blocks = EdgeTables(columns, notes), []
    for name, part in parts:
        if isinstance(part, File) or (not is_pyg_graph(part) and is_frame(part)):
            blocks += tables.read(part, name)
        else:
            blocks += read_object(part, name, columns, notes)
    if not any(len(block) for block in blocks):
        raise DataError(" ".join([f"{origin} holds no edges.", *notes]))

    features = None
    if is_pyg_graph(train):
        own_sizes, features = pyg_nodes(train, notes)
        sizes = {**own_sizes, **sizes}
    schema, triples = number_blocks(blocks, sizes)
    if features is not None and len(features) != len(schema.entity_ids):
        raise DataError(
            f"The graph has features for {len(features):,} of {len(schema.entity_ids):,} nodes."
        )
    codes = np.array([PARTS.index(block.part) for block in blocks], np.int8)
    part_of_row = codes.repeat(list(map(len, blocks))) if comes_split or codes.any() else None
    directed, roles = tables.declared.directed, tables.reader.summary_lines()
    return EdgeLog(
        origin, schema, triples, part_of_row, blocks[0].has_ids, features, directed, roles
    )


def _find_parts(source: Any, notes: list[str]) -> Parts:
    """Return the files or the object of each part, with "train" first, or all under UNSPLIT."""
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
        parts |= _as_negatives(parts_of_mapping({"train": parts["train"], **by_split}))
        return {name: one_part(part, name, notes) for name, part in parts.items()}
    if not is_paths(source):
        return {UNSPLIT: [source]}
    return _parts_of_listing(list_source(_fetched(source)), notes)


def _parts_of_listing(listing: Listing, notes: list[str]) -> Parts:
    if len(listing.files) == 1 and listing.kind != "folder":
        return {UNSPLIT: listing.files}
    negatives = [f for f in listing.files if _NEGATIVES.search(f.name.name) and split_words(f)]
    files = [file for file in listing.files if file not in negatives]
    parts = group_files(replace(listing, files=files), notes)
    for file in [f for f in negatives if UNSPLIT in parts or "train" in f.name.name.lower()]:
        notes.append(f"{file.origin} is not read: training negatives are drawn afresh.")
        negatives.remove(file)
    found = files_by_split(negatives)
    note_unread(negatives, [file for own in found.values() for file in own], listing.origin, notes)
    for name, own in found.items():
        if len(own) > 1:
            raise DataError(f"{listing.origin} has several files of {name} negatives. Keep one.")
    return parts | _as_negatives(found)


def _as_negatives(parts: dict[str, Any]) -> dict[str, Any]:
    """Rename the held-out parts, as from "val" to "val_negatives", and drop the training part."""
    return {f"{name}_negatives": part for name, part in parts.items() if name != "train"}


def _fetched(source: Any) -> Any:
    """Download a data set that `source` names, unless there is a path of that name."""
    if not isinstance(source, str) or not re.fullmatch(r"[\w-]+", source):
        return source
    try:
        return existing_path(source)
    except DataError as error:
        if source.lower() in NAMED_GRAPHS:
            return NAMED_GRAPHS[source.lower()].fetch()
        raise DataError(f"{error} The named graphs are {', '.join(NAMED_GRAPHS)}.") from None
