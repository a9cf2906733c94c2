"""The blocks of edges that every reader of edges returns."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ...errors import DataError
from ...io.parts import SPLIT_NAMES

EdgeType = tuple[str, str, str]  # head type, relation, tail type

PLAIN: EdgeType = ("node", "link", "node")
BIPARTITE: EdgeType = ("head", "link", "tail")


@dataclass(frozen=True)
class Block:
    """Edges of one type from one file or object, as Arrow columns of ids or arrays of indices.

    Attributes:
        part: The part that the edges belong to, such as "train" or "val_negatives".
        relation: Each edge's relation in a knowledge graph, where `edge_type` gives only the node
            types. None in other graphs.
        values: The columns of further roles, such as "weight", by their names.
    """

    origin: str
    part: str
    edge_type: EdgeType
    head: Any
    tail: Any
    relation: Any = None
    values: dict[str, NDArray[Any]] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.head)

    @property
    def has_ids(self) -> bool:
        return not isinstance(self.head, np.ndarray)

    def select(self, mask: NDArray[np.bool_], part: str) -> Self:
        """Return the rows that `mask` marks, as edges of `part`."""
        head, tail, relation = (
            None if column is None else column.filter(mask) if self.has_ids else column[mask]
            for column in (self.head, self.tail, self.relation)
        )
        values = {name: column[mask] for name, column in self.values.items()}
        return replace(self, part=part, head=head, tail=tail, relation=relation, values=values)


def split_by_label(block: Block, label: NDArray[Any] | None, notes: list[str]) -> list[Block]:
    """Separate the edges (label 1) from the negatives (label 0). Training negatives are dropped."""
    if label is None or block.part not in SPLIT_NAMES:
        return [block]
    if label.shape != (len(block),) or not np.isin(label, (0, 1)).all():
        raise DataError(
            f"The labels of {block.origin} must be 1 for each edge and 0 for each negative."
        )
    edges = block.select(label == 1, block.part)
    if block.part != "train":
        return [edges, block.select(label == 0, f"{block.part}_negatives")]
    if zeros := len(block) - len(edges):
        notes.append(
            f"Rows of {block.origin} with label 0, left out for fresh negatives: {zeros:,}."
        )
    return [edges]
