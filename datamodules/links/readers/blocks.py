"""Numbers the ids of all the blocks of edges that a source has."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ... import ops, options
from ...core.edges.blocks import BIPARTITE, PLAIN, Block
from ...core.ids import Ids
from ...errors import DataError
from ..tables import Candidates, Schema, Triples, joined_types


def checked_sizes(num_nodes: Any) -> dict[str, int]:
    """Check the option `num_nodes`, and return it as a dict by node type."""
    given = num_nodes if isinstance(num_nodes, Mapping) else {PLAIN[0]: num_nodes}
    return {
        kind: options.whole_number("num_nodes", size, 0)
        for kind, size in given.items()
        if size is not None
    }


def number_blocks(
    blocks: Sequence[Block], sizes: Mapping[str, int]
) -> tuple[Schema, Triples, dict[str, Candidates]]:
    """Number the entities and relations. Return the schema, all edges in order, and `Candidates`.

    `sizes` gives the number of nodes of those node types for which it is known.
    """
    _check_alike(blocks, sizes)
    edge_types = _numbered(block.edge_type for block in blocks)
    kinds = _numbered(kind for head, _, tail in edge_types for kind in (head, tail))
    if unknown := [kind for kind in sizes if kind not in kinds]:
        raise DataError(
            f"num_nodes must be a dict by the node types {[*kinds]}; {unknown} is none."
        )

    triples = [np.empty((len(block), 3), np.int64) for block in blocks]
    uses_of_kind: dict[str, list[tuple[Any, NDArray[Any]]]] = {kind: [] for kind in kinds}
    rivals = [{key: np.empty_like(own) for key, own in block.values.items()} for block in blocks]
    for block, out, own in zip(blocks, triples, rivals, strict=True):
        for at, column, key in ((0, block.head, "head_neg"), (2, block.tail, "tail_neg")):
            uses_of_kind[block.edge_type[at]].append((column, out[:, at]))
            if key in own:
                uses_of_kind[block.edge_type[at]].append((block.values[key], own[key]))
    by_type, first = {}, 0
    for kind, uses in uses_of_kind.items():
        ids, indices = _number([column for column, _ in uses], sizes.get(kind), kind)
        for (_, out), index in zip(uses, indices, strict=True):
            np.add(index, first, out=out, dtype=np.int64, casting="unsafe")
        by_type[kind], first = ids, first + len(ids)
    if first > ops.MAX_IDS:
        raise DataError(f"A graph can have {ops.MAX_IDS:,} nodes, not {first:,}.")
    entity_ids, node_types = joined_types(by_type)

    end_types = np.array([[kinds[head], kinds[tail]] for head, _, tail in edge_types])
    is_knowledge_graph = blocks[0].relation is not None
    relations: Sequence[Any]
    if is_knowledge_graph:
        relation_ids, relations = _number([block.relation for block in blocks], None, "relation")
        end_types = end_types.repeat(len(relation_ids), axis=0)
    else:
        names = [t[1] if t in (PLAIN, BIPARTITE) else ":".join(t) for t in edge_types]
        relation_ids = Ids(len(names), np.array(names, object))
        relations = [edge_types[block.edge_type] for block in blocks]
    for out, relation in zip(triples, relations, strict=True):
        out[:, 1] = relation
    schema = Schema(entity_ids, relation_ids, node_types, end_types, is_knowledge_graph)
    by_part: dict[str, list[Candidates]] = {}
    for block, edges, own in zip(blocks, triples, rivals, strict=True):
        if own:
            none = np.empty((len(edges), 0), np.int32)
            sides = own.get("tail_neg", none), own.get("head_neg", none)
            by_part.setdefault(block.part, []).append(Candidates(edges, *sides))
    candidates = {part: Candidates.joined(pieces) for part, pieces in by_part.items()}
    return schema, np.concatenate(triples), candidates


def _numbered(names: Iterable[Any]) -> dict[Any, int]:
    """Number the distinct `names` in the order in which they first appear."""
    return {name: number for number, name in enumerate(dict.fromkeys(names))}


def _check_alike(blocks: Sequence[Block], sizes: Mapping[str, int]) -> None:
    def form(block: Block) -> str:
        words = {PLAIN: "", BIPARTITE: "bipartite "}.get(block.edge_type, "typed ")
        rows = "pairs" if block.relation is None else "triples"
        return f"{words}{rows} of {'ids' if block.has_ids else 'indices'}"

    for block in blocks:
        if form(block) != form(blocks[0]):
            raise DataError(
                f"{blocks[0].origin} holds {form(blocks[0])}, but {block.origin} holds "
                f"{form(block)}. Give all splits in one form."
            )
    if sizes and blocks[0].has_ids:
        raise DataError("num_nodes is for indices in memory. The nodes of a table are its ids.")


def _number(columns: list[Any], size: int | None, kind: str) -> tuple[Ids, list[NDArray[Any]]]:
    if not isinstance(columns[0], np.ndarray):
        return Ids.encode(columns)
    needed = 1 + max(int(column.max(initial=-1)) for column in columns)
    if size is not None and size < needed:
        raise DataError(
            f"An edge has the {kind} index {needed - 1:,}, but there are only {size:,} such nodes. "
            "Raise num_nodes, or mend the edge."
        )
    return Ids(needed if size is None else size), columns
