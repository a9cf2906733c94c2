"""Splits a log of edges into train, val and test, and draws fixed negatives to evaluate on."""

from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain, starmap
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from .. import limits, ops, options
from ..core.ids import Ids
from ..core.splits import RandomSplitter, SplitOptions
from ..errors import DataError
from ..io.parts import HELD_OUT, SPLIT_NAMES
from ..ops.row_sets import sorted_distinct
from ..ops.spec import MIX_1, MIX_2
from .tables import NO_INVERSE, PARTS, EdgeLog, Keys, LinkGraph, Schema, blocks

_FIRST_NEGATIVE_PART = PARTS.index("val_negatives")
_NEGATIVE_BYTES = 8 + 3 * 8  # its key, and its triple in the loader
_LEFT_OUT = {
    "val": "Validation edges left out because training has them",
    "test": "Test edges left out because an earlier split has them",
    "val_negatives": "Validation negatives left out because they are edges",
    "test_negatives": "Test negatives left out because they are edges or validation negatives",
}


@dataclass(frozen=True)
class LinkSplitOptions(SplitOptions):
    """The options for splitting edges. docs/links.md describes each of them."""

    undirected: bool | None
    reciprocal: bool
    eval_negatives: int | None

    def check(self) -> None:
        super().check()
        options.optional_flag("undirected", self.undirected)
        options.flag("reciprocal", self.reciprocal)
        options.optional_whole_number("eval_negatives", self.eval_negatives, 0)


def split_edges(log: EdgeLog, settings: LinkSplitOptions, notes: list[str]) -> LinkGraph:
    """Make splits that share no edge, in either direction.

    Whatever is merged or left out is reported in `notes`.
    """
    schema = log.schema
    if len(schema.entity_ids) ** 2 * 2 * len(schema.relation_ids) > ops.MAX_SLOTS:
        raise DataError(
            f"{log.origin} is too large: entities squared times relations must stay below 2**59."
        )
    part = np.zeros(len(log.triples), np.int8) if log.part is None else log.part
    if not (part == 0).any():
        raise DataError(" ".join([f"{log.origin} holds no edges to train on.", *notes]))
    rows = schema.keys(log.triples)
    if settings.split == "none" and part.any():
        is_edge = part < _FIRST_NEGATIVE_PART
        notes.append(
            "Validation and test edges that split='none' puts into training: "
            f"{np.count_nonzero(part[is_edge]):,}. Leave split out to keep the source's own."
        )
        rows, part = rows[is_edge], np.zeros_like(part[is_edge])

    inverse = _find_inverses(log, rows, part, settings.undirected)
    if (inverse != NO_INVERSE).any():  # give an edge and its inverse the same key
        mirrored = schema.reversed(rows, inverse)
        np.minimum(rows, mirrored, out=rows, where=mirrored >= 0)
    keys = _without_repeats(rows, part, inverse, notes)
    if log.part is None:
        edges = keys["train"]
        parts = RandomSplitter(settings, len(edges), "edges").assign(notes)
        keys |= {name: edges[parts == code] for code, name in enumerate(SPLIT_NAMES)}
    graph = LinkGraph(schema, {**keys}, inverse, {} if settings.split == "none" else log.candidates)
    graph = _with_negatives(graph, settings, notes)
    _note_unseen(graph, notes)
    _note_reversed(graph, notes)
    return _with_reciprocals(graph) if settings.reciprocal else graph


def unseen_entities(graph: LinkGraph) -> NDArray[np.bool_]:
    """Mark the entities that no training edge touches: bool [entities]."""
    unseen = np.ones(len(graph.schema.entity_ids), bool)
    train = graph.keys("train")
    for block in blocks(len(train)):
        head, _, tail = graph.schema.columns(train[block])
        unseen[head] = unseen[tail] = False
    return unseen


def _find_inverses(
    log: EdgeLog, keys: Keys, part: NDArray[np.int8], undirected: bool | None
) -> NDArray[np.int64]:
    """Find the inverse of each relation, which is itself if it is undirected, or NO_INVERSE.

    An edge and its inverse must fall in the same split, or the one would leak the other.
    """
    schema = log.schema
    relations = np.arange(len(schema.relation_ids))
    if undirected and not schema.is_within_type().any():
        raise DataError(
            "undirected=True needs edges within one node type, and this graph is bipartite. "
            "To train on both directions, set reciprocal=True."
        )
    if undirected is None and log.lists_edges_once:
        undirected = not (schema.is_knowledge_graph or log.directed)
    inverse = np.full_like(relations, NO_INVERSE)
    if not log.lists_edges_once and not schema.is_knowledge_graph:
        train = sorted_distinct(keys[part == 0])
        for relation, other in _mirrored_relations(schema, train, undirected is not False):
            inverse[relation], inverse[other] = other, relation
    is_own_inverse = schema.is_within_type() & bool(undirected) & (inverse == NO_INVERSE)
    return np.where(is_own_inverse, relations, inverse)


def _mirrored_relations(schema: Schema, keys: Keys, with_self: bool) -> Iterator[tuple[int, int]]:
    """Pair each relation with the first unpaired one that has exactly its edges, reversed.

    `keys` must be sorted. Sums of hashes find the few relations that are worth comparing.
    """
    cells = len(schema.entity_ids) ** 2  # a key modulo this is its head and tail, without relation
    bounds = keys.searchsorted(np.arange(len(schema.relation_ids) + 1) * cells)
    used = np.flatnonzero(np.diff(bounds))
    forward, backward = (
        np.add.reduceat(hashes, bounds[used]).tolist() for hashes in _edge_hashes(schema, keys)
    )
    unpaired: dict[int, deque[int]] = defaultdict(deque)  # by the sum that their mirror has

    def edges(relation: int) -> Keys:
        return keys[bounds[relation] : bounds[relation + 1]] - relation * cells

    for relation, own_sum, mirrored_sum in zip(used.tolist(), forward, backward, strict=True):
        waiting = unpaired[own_sum]
        own = [relation] if with_self and own_sum == mirrored_sum else []
        for other in chain(waiting, own):
            if np.array_equal(np.sort(schema.reversed(edges(other))), edges(relation)):
                if other != relation:
                    waiting.remove(other)
                yield other, relation
                break
        else:
            unpaired[mirrored_sum].append(relation)


def _edge_hashes(schema: Schema, keys: Keys) -> NDArray[np.uint64]:
    """[2, n]: a hash of each edge's head and tail, and the same of its reverse."""
    hashes = np.empty((2, len(keys)), np.uint64)
    for block in blocks(len(keys)):
        head, _, tail = (column.view(np.uint64) for column in schema.columns(keys[block]))
        for out, (first, second) in zip(hashes, ((head, tail), (tail, head)), strict=True):
            bits = (first << 32 | second) * MIX_1
            bits = (bits ^ bits >> 32) * MIX_2
            out[block] = bits ^ bits >> 32
    return hashes


def _without_repeats(
    keys: NDArray[np.int64], part: NDArray[np.int8], inverse: NDArray[np.int64], notes: list[str]
) -> dict[str, NDArray[np.int64]]:
    """Return each part's sorted, distinct keys. A key in several parts stays in the earliest."""
    kept: dict[str, NDArray[np.int64]] = {}
    repeats = 0
    for code, name in enumerate(PARTS):
        own = sorted_distinct(rows := keys[part == code])
        repeats += len(rows) - len(own)
        is_known = np.zeros(len(own), bool)
        for earlier in kept.values():
            is_known |= _is_among(own, earlier)
        if is_known.any():
            notes.append(f"{_LEFT_OUT[name]}: {np.count_nonzero(is_known):,}.")
            own = own[~is_known]
        kept[name] = own
    if repeats:
        kind = "Repeated or reversed" if (inverse != NO_INVERSE).any() else "Repeated"
        notes.append(f"{kind} rows merged into their edge: {repeats:,}.")
    return kept


def _is_among(keys: NDArray[np.int64], sorted_keys: NDArray[np.int64]) -> NDArray[np.bool_]:
    """Mark the `keys` that occur in `sorted_keys`."""
    found = np.zeros(len(keys), bool)
    if len(sorted_keys):
        order = keys.argsort()  # binary searches in ascending order reuse the CPU's cache
        sorted_queries = keys[order]
        found[order] = (
            sorted_keys.take(sorted_keys.searchsorted(sorted_queries), mode="clip")
            == sorted_queries
        )
    return found


def _with_negatives(graph: LinkGraph, settings: LinkSplitOptions, notes: list[str]) -> LinkGraph:
    """Draw evaluation negatives for the held-out splits that the source gave none for.

    Each relation gets `eval_negatives` negatives for each of its held-out edges.
    """
    schema, parts = graph.schema, dict(graph.parts)
    per_edge = settings.eval_negatives
    per_edge = int(not schema.is_knowledge_graph) if per_edge is None else per_edge
    for name in HELD_OUT:
        if len(parts[f"{name}_negatives"]) and not len(parts[name]):
            raise DataError(f"The source has {name} negatives but no {name} edges. Give both.")
    lacking = [name for name in HELD_OUT if len(parts[name]) and not graph.has_negatives(name)]
    if not per_edge or not lacking:
        return graph

    edges = np.stack([_edges_per_relation(graph, name) for name in lacking], axis=1)
    spaces = _PairSpace.of_relations(graph)
    counts = edges.sum(1).tolist()
    # A graph can only offer as many negatives as it has pairs of nodes.
    offered = sum(min(per_edge * n, space.size) for n, space in zip(counts, spaces, strict=True))
    limits.active().check_table(
        _NEGATIVE_BYTES * offered,
        f"eval_negatives={per_edge} for each of {sum(counts):,} held-out edges",
        "Lower it",
    )
    existing, shares = np.sort(graph.keys(*PARTS)), []
    for space, count, per_split in zip(spaces, counts, edges, strict=True):
        if count == 0:
            continue
        found = _draw_non_edges(schema, space, per_edge * count, existing, settings)
        shares.append(np.split(found, per_split.cumsum()[:-1] * len(found) // count))
    for name, pieces in zip(lacking, zip(*shares, strict=True), strict=True):
        parts[f"{name}_negatives"] = np.concatenate(pieces)
    if missing := per_edge * sum(counts) - sum(len(parts[f"{name}_negatives"]) for name in lacking):
        notes.append(f"Evaluation negatives that the graph is too dense to offer: {missing:,}.")
    return replace(graph, parts=parts)


def _edges_per_relation(graph: LinkGraph, *names: str) -> NDArray[np.int64]:
    """Count the edges that each relation has in the named parts: int64 [relations]."""
    schema = graph.schema
    return np.bincount(schema.relations(graph.keys(*names)), minlength=len(schema.relation_ids))


class _PairSpace(NamedTuple):
    """The (head, tail) pairs that one relation allows."""

    relation: int
    heads: range
    tails: range
    is_undirected: bool
    excludes_self_loops: bool

    @classmethod
    def of_relations(cls, graph: LinkGraph) -> list[Self]:
        schema = graph.schema
        heads, tails = (starmap(range, schema.bounds_at(s).tolist()) for s in ("head", "tail"))
        flags = graph.is_undirected().tolist(), schema.excludes_self_loops().tolist()
        return list(map(cls, range(len(graph.inverse)), heads, tails, *flags))

    @property
    def size(self) -> int:
        return len(self.heads) * len(self.tails)


def _draw_non_edges(
    schema: Schema, space: _PairSpace, count: int, existing: Keys, settings: SplitOptions
) -> Keys:
    """Draw up to `count` (head, tail) pairs of one relation that are not among `existing`.

    We walk through a shuffle of all possible pairs, and take the first ones that are free. The
    result is therefore uniform and distinct, and no draw has to be retried.
    """
    (relation, heads, tails, is_undirected, excludes_self_loops), cells = space, range(space.size)
    found, step = [np.empty(0, np.int64)], (1 + is_undirected) * (count + count // 8 + 16)
    while cells and sum(map(len, found)) < count:
        cell = settings.shuffled(cells.stop, cells[:step], f"evaluation negatives {relation}")
        cells, step = cells[step:], 2 * step
        head, tail = cell // len(tails) + heads.start, cell % len(tails) + tails.start
        keys = schema.keys(np.stack([head, np.full_like(head, relation), tail], axis=1))
        is_allowed = (head != tail) | (not excludes_self_loops)
        keys = keys[is_allowed & (head <= tail) if is_undirected else is_allowed]
        found.append(keys[~_is_among(keys, existing)])
    return np.concatenate(found)[:count]


def _note_unseen(graph: LinkGraph, notes: list[str]) -> None:
    """Report the entities and relations that training never sees."""
    if (unseen := unseen_entities(graph)).any():
        head, _, tail = graph.schema.columns(graph.keys(*HELD_OUT))
        touched = np.count_nonzero(unseen[head] | unseen[tail])
        notes.append(
            f"Entities unseen in training: {unseen.sum():,}. Validation and test edges that touch "
            f"one, and are evaluated all the same: {touched:,}."
        )
    is_held_out = _edges_per_relation(graph, *HELD_OUT) > 0
    if is_held_out.any() and (
        count := (_edges_per_relation(graph, "train")[is_held_out] == 0).sum()
    ):
        notes.append(f"Relations unseen in training, evaluated all the same: {count:,}.")


def _note_reversed(graph: LinkGraph, notes: list[str]) -> None:
    """Report the directed held-out edges whose reverse is a training edge.

    A single missing row makes an undirected graph count as directed. Training then leaks most of
    the answers, and the user should know.
    """
    schema, held_out = graph.schema, graph.keys(*HELD_OUT)
    held_out = held_out[graph.inverse[schema.relations(held_out)] == NO_INVERSE]
    if schema.is_knowledge_graph or len(held_out) == 0:
        return
    cells = len(schema.entity_ids) ** 2  # a key modulo this is its head and tail, without relation
    known = np.sort(graph.keys_with_inverses("train") % cells)
    if found := np.count_nonzero(_is_among(schema.reversed(held_out) % cells, known)):
        notes.append(
            f"Directed validation and test edges whose reverse is in training: {found:,} of "
            f"{len(held_out):,}. If direction means nothing here, that is a leak: set "
            "undirected=True, or leave out the reversed relation."
        )


def _with_reciprocals(graph: LinkGraph) -> LinkGraph:
    """Add an inverse relation, named like "r^-1", for each relation that has none."""
    schema, lacking = graph.schema, np.flatnonzero(graph.inverse == NO_INVERSE)
    if len(lacking) == 0:
        return graph
    inverse = np.concatenate([graph.inverse, lacking])
    inverse[lacking] = np.arange(len(graph.inverse), len(inverse))
    names = schema.relation_ids.to_numpy().tolist()
    labels = np.array([*names, *(f"{names[at]}^-1" for at in lacking)], object)
    end_types = np.concatenate([schema.end_types, schema.end_types[lacking, ::-1]])
    schema = replace(schema, relation_ids=Ids(len(labels), labels), end_types=end_types)
    return replace(graph, schema=schema, inverse=inverse)
