"""Reads any `source` of a LinkDataModule into one log of edges, and numbers its ids."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from torch import Tensor

from ..core.edges.blocks import Block
from ..core.edges.columns import EdgeColumns
from ..core.edges.read import EdgeTables
from ..errors import DataError
from ..io.archives import File
from ..io.cache import Inputs
from ..io.download import Download
from ..io.frames import is_frame
from ..io.ogb import OgbFolder, find_ogb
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
from ..itemsets.conversion import as_tensor
from ..itemsets.tables import ItemSet
from .readers import ogb
from .readers.blocks import number_blocks
from .readers.edge_splits import has_candidates, read_edge_split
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
    if files := find_ogb(source):
        return str(source), files, True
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
    if ogb.is_ogb(inputs.parts):
        return _read_ogb(OgbFolder(dict(inputs.parts), inputs.origin), sizes, inputs.notes)
    origin, parts, notes = inputs.origin, with_part_names(inputs.parts), inputs.notes
    _, train = parts[0]
    if train is None:
        return _as_log(origin, [synthetic_triples()], sizes, False)
    tables, blocks = EdgeTables(columns, notes), []
    for name, part in parts:
        if (split := _as_edge_split(part)) is not None:
            blocks += read_edge_split(split, f"The {name} split", name, notes)
        elif isinstance(part, File) or (not is_pyg_graph(part) and is_frame(part)):
            blocks += tables.read(part, name)
        elif name.endswith("_negatives") and _is_wider_than_triples(part):
            blocks = _with_candidates(blocks, part, name)
        else:
            blocks += read_object(part, name, columns, notes)
    features = None
    if is_pyg_graph(train):
        own_sizes, features = pyg_nodes(train, notes)
        sizes = {**own_sizes, **sizes}
    log = _as_log(origin, blocks, sizes, comes_split, features, notes)
    if isinstance(train, Mapping):
        return replace(log, lists_edges_once=True, directed="edge" not in train)
    return replace(log, directed=tables.declared.directed, roles=tables.reader.summary_lines())


def _read_ogb(folder: OgbFolder, sizes: Mapping[str, int], notes: list[str]) -> EdgeLog:
    own_sizes, x = ogb.read_nodes(folder, notes)
    if splits := ogb.read_splits(folder, notes):
        blocks = list(ogb.blocks_of_splits(splits, folder.origin, notes))
    else:
        blocks = list(ogb.blocks_of_graph(folder, own_sizes))
    linked = {kind for block in blocks for kind in block.edge_type[::2]}
    if unlinked := [kind for kind in own_sizes if kind not in linked]:
        notes.append(f"Node types that no edge type touches, left out: {unlinked}.")
    sizes = {kind: size for kind, size in own_sizes.items() if kind in linked} | {**sizes}
    features = None if x is None else as_tensor(x).float().reshape(len(x), -1)
    log = _as_log(folder.origin, blocks, sizes, bool(splits), features, notes)
    # OGB names the ends of directed edges, and calls undirected ones just "edge".
    return replace(log, lists_edges_once=True, directed="edge" not in splits.get("train", ["edge"]))


def _as_log(
    origin: str,
    blocks: list[Block],
    sizes: Mapping[str, int],
    comes_split: bool,
    features: Tensor | None = None,
    notes: Sequence[str] = (),
) -> EdgeLog:
    if not any(len(block) for block in blocks):
        raise DataError(" ".join([f"{origin} holds no edges.", *notes]))
    schema, triples, candidates = number_blocks(blocks, sizes)
    if features is not None and len(features) != len(schema.entity_ids):
        raise DataError(
            f"The graph has features for {len(features):,} of {len(schema.entity_ids):,} nodes."
        )
    codes = np.array([PARTS.index(block.part) for block in blocks], np.int8)
    part_of_row = codes.repeat(list(map(len, blocks))) if comes_split or codes.any() else None
    return EdgeLog(
        origin, schema, triples, part_of_row, blocks[0].has_ids, features, candidates=candidates
    )


def _is_wider_than_triples(part: Any) -> bool:
    return getattr(part, "ndim", 0) == 2 and bool(part.shape[1] > 3)


def _as_edge_split(part: Any) -> Mapping[str, Any] | None:
    """The arrays by name, if `part` is one of OGB's splits, or an item set with their negatives."""
    if isinstance(part, ItemSet) and part.names and has_candidates(part.names):
        return dict(zip(part.names, part._take(range(len(part))), strict=True))
    return part if isinstance(part, Mapping) else None


def _with_candidates(blocks: list[Block], negatives: Any, name: str) -> list[Block]:
    """Give the edges of a split the tails [n, K] that the part `name` holds."""
    split = name.removesuffix("_negatives")
    own = [block for block in blocks if block.part == split]
    if len(own) != 1 or own[0].has_ids:
        raise DataError(f"{name} of [n, K] needs the {split} edges as one array of indices.")
    given = {"head": own[0].head, "tail": own[0].tail, "tail_neg": negatives}
    (read,) = read_edge_split(given, name, split, [])
    return [replace(block, values=read.values) if block is own[0] else block for block in blocks]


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
