"""Reads a split in the form of OGB's `get_edge_split()`, with its fixed negatives."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...core.edges.blocks import PLAIN, Block
from ...core.ids import as_indices
from ...errors import DataError
from .objects import as_array

_SPELLINGS = {
    "source_node": "head",
    "target_node": "tail",
    "source_node_neg": "head_neg",
    "target_node_neg": "tail_neg",
    "negative_srcs": "head_neg",  # this and the next two are GraphBolt's
    "negative_dsts": "tail_neg",
    "node_pairs": "edge",
}
_CANDIDATES = ("head_neg", "tail_neg")
_TYPES = ("head_type", "tail_type")
_KEYS = ("edge", "edge_neg", "head", "relation", "tail", *_CANDIDATES, *_TYPES)


def has_candidates(names: Any) -> bool:
    """Whether one of the `names` is that of negatives for each edge."""
    return any(_SPELLINGS.get(name, name) in _CANDIDATES for name in names)


def read_edge_split(
    split: Mapping[str, Any], name: str, part: str, notes: list[str]
) -> list[Block]:
    """Negatives for each edge stay with their edges, in `Block.values`. Messages say `name`."""
    given = {_SPELLINGS.get(key, key): value for key, value in split.items()}
    if len(given) < len(split) or ("edge" in given) == ({"head", "tail"} <= given.keys()):
        raise DataError(
            f"{name} has the keys {list(split)}. It needs one of: 'edge'; 'source_node' and "
            "'target_node'; or 'head', 'relation' and 'tail'."
        )
    if unread := [key for key in given if key not in _KEYS]:
        notes.append(f"{name}: {unread} not read.")
    negatives = [key for key in _KEYS if key in given and key.endswith("_neg")]
    if part == "train" and negatives:
        notes.append(f"{name}: {negatives} not read, as training negatives are drawn afresh.")
        negatives = []

    def indices(key: str, *shape: int | None) -> NDArray[np.int32]:
        array = as_array(given[key])
        sizes = zip(shape, array.shape, strict=False)
        if array.ndim != len(shape) or any(size not in (None, own) for size, own in sizes):
            wanted = ", ".join("any" if size is None else f"{size:,}" for size in shape)
            raise DataError(f"{name}: {key!r} must be [{wanted}], not {list(array.shape)}.")
        return as_indices(array.reshape(-1), key, name).reshape(array.shape)

    if "edge" in given:
        head, tail = indices("edge", None, 2).T
    else:
        tail = indices("tail", len(head := indices("head", None)))
    relation = indices("relation", len(head)) if "relation" in given else None
    values = {key: indices(key, len(head), None) for key in negatives if key != "edge_neg"}
    if empty := [key for key, own in values.items() if not own.shape[1]]:
        raise DataError(f"{name}: {empty[0]!r} has no columns. Give negatives, or leave it out.")
    block = Block(name, part, PLAIN, head, tail, relation, {**values})
    blocks = list(_by_type(block, given)) if given.keys() & _TYPES else [block]
    if "edge_neg" in negatives:
        blocks.append(Block(name, f"{part}_negatives", PLAIN, *indices("edge_neg", None, 2).T))
    return blocks


def _by_type(block: Block, given: Mapping[str, Any]) -> Iterator[Block]:
    """Where nodes have types, indices count within a type, and a relation is an edge type."""
    columns = [np.asarray(given.get(key, ())).astype(str) for key in _TYPES]
    if block.relation is None or any(own.shape != (len(block),) for own in columns):
        raise DataError(f"{block.origin} needs a relation, head_type and tail_type for each edge.")
    left = np.ones(len(block), bool)
    while left.any():
        at = int(left.argmax())
        heads, tails = (own == own[at] for own in columns)
        left &= ~(is_alike := heads & tails & (block.relation == block.relation[at]))
        edge_type = str(columns[0][at]), str(block.relation[at]), str(columns[1][at])
        yield replace(block.select(is_alike, block.part), edge_type=edge_type, relation=None)
