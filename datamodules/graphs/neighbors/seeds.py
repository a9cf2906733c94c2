"""The seeds of a split, and how they are read from what the user gives."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from torch import Tensor

from ... import ops
from ...core.edges.read import EdgeTables
from ...core.ids import Ids, listed
from ...errors import DataError
from ...io.archives import File
from ...io.frames import is_frame
from ...io.id_files import read_entries
from ...io.numpy_files import holds_arrays, read_matrix_or_arrays
from ...io.parts import existing_path
from ...io.times import parse_times
from ..attributes import EdgeType
from .settings import edge_type_among
from .tables import Graph

_LABELS, _TIMES = ("labels", "label", "y"), ("timestamps", "timestamp", "time", "times")


@dataclass(frozen=True)
class SeedSet(ops.Movable):
    """The seeds of one split.

    Attributes:
        nodes: int64 [n], or [n, 2] for links.
        types: The number of each node's type, which ascend, or one number for all.
        labels: What the user gave in place of the nodes' `y`.
        negatives: int64 [n], a fixed negative tail for each held-out link.
    """

    nodes: Tensor
    types: Tensor | int = 0
    times: Tensor | None = None
    labels: Tensor | None = None
    negatives: Tensor | None = None

    def __len__(self) -> int:
        return len(self.nodes)

    @classmethod
    def joined(cls, parts: list[Self]) -> Self:
        """Join sets, and order the seeds by their type."""
        if len(parts := [part for part in parts if len(part)] or parts[:1]) == 1:
            return parts[0]
        types = torch.cat([part.type_numbers() for part in parts])
        columns = {}
        for name in ("nodes", "times", "labels"):
            own = [getattr(part, name) for part in parts]
            if len({column is None for column in own}) > 1:
                raise DataError(f"Some of the seeds have {name} and others have none.")
            columns[name] = None if own[0] is None else torch.cat(own)
        is_one_type = len(types.unique()) == 1
        joined = cls(**columns, types=int(types[0]) if is_one_type else types)  # type: ignore[arg-type]
        return joined.select(types.argsort(stable=True))

    def type_numbers(self) -> Tensor:
        return torch.as_tensor(self.types).expand(len(self))

    def select(self, rows: Any) -> Self:
        tensors = {name: own for name, own in vars(self).items() if isinstance(own, Tensor)}
        return replace(self, **{name: own[rows] for name, own in tensors.items()})


class SeedReader:
    """Reads nodes, or the links of `link_type`, in the ids of `graph`.

    Args:
        reader_of: Gives the reader for a table of links.
        keeps_negatives: Whether pairs with the label 0 stay, as they do among pairs to score.
    """

    def __init__(
        self,
        graph: Graph,
        link_type: EdgeType | None,
        reader_of: Callable[[Any], EdgeTables],
        keeps_negatives: bool,
        notes: list[str],
    ) -> None:
        self._graph, self._link_type, self._reader_of = graph, link_type, reader_of
        self._keeps_negatives, self._notes = keeps_negatives, notes

    def read(self, given: Any, name: str) -> SeedSet:
        """`given` is ids, a mask, a file, a table or an item set, or any of those by type."""
        names = getattr(given, "names", None) if hasattr(given, "to") else None
        is_item_set = hasattr(type(given), "names") and not isinstance(given, Tensor)
        given = given[:] if is_item_set else given
        by_type = given if isinstance(given, Mapping) else {None: given}
        if not by_type:
            return SeedSet(torch.empty(0, *[2] * bool(self._link_type), dtype=torch.int64))
        parts = []
        for kind, own in by_type.items():
            columns = own if is_item_set and type(own) is tuple else (own,)
            if any(isinstance(column, tuple) and hasattr(column, "mask") for column in columns):
                raise DataError(f"{name} has a column of uneven lists. Give each seed one shape.")
            usual = ("seeds", "labels")[: len(columns)]
            if is_item_set and names is None and len(columns) > 1 and self._link_type:
                usual = ("head", "tail", "labels")[: len(columns)]
            named = dict(zip((is_item_set and names) or usual, columns, strict=False))
            parts.append(self._of_columns(named, kind, name))
        return SeedSet.joined(parts)

    def _of_columns(self, columns: dict[str, Any], kind: Any, name: str) -> SeedSet:
        labels, times = (
            next((columns.pop(one) for one in usual if one in columns), None)
            for usual in (_LABELS, _TIMES)
        )
        if isinstance(labels, list) or isinstance(times, list):
            raise DataError(f"The labels and times of {name} must be numbers, not text.")
        if times is not None and self._graph.has_parsed_times:
            column = pa.chunked_array([ops.to_numpy(times)])
            times = torch.tensor(parse_times(column, lambda at: f"{name}, row {at}", None))
        ends = list(columns.values())
        if len(ends) not in ((1, 2) if self._link_type else (1,)):
            raise DataError(f"{name} has the columns {list(columns)}. Give seeds, labels and time.")
        on_host = [None if own is None else own.cpu() for own in (times, labels)]
        if self._link_type is None:
            kind = self._node_type(kind, name)
            nodes = self._nodes(ends[0], self._graph.nodes[kind].ids, name)
            return SeedSet(torch.from_numpy(nodes), self._graph.number_of(kind), *on_host)
        if (
            kind is not None
            and edge_type_among(kind, [*self._graph.edges], name) != self._link_type
        ):
            raise DataError(f"{name} has links of {kind!r}. A run predicts one edge_type.")
        if len(ends) == 1:
            ends, in_table = self._two_columns(ends[0], name)
            on_host[0] = on_host[0] if in_table is None else in_table
        pairs = [
            self._indices(own, self._graph.nodes[end].ids, name)
            for own, end in zip(ends, self._link_type[::2], strict=True)
        ]
        links = SeedSet(torch.from_numpy(np.stack(pairs, 1)), 0, on_host[0])
        if on_host[1] is None or self._keeps_negatives:
            return links
        if left_out := int((on_host[1] <= 0).sum()):
            self._notes.append(f"Rows of {name} with label 0, left out: {left_out:,}.")
        return links.select(on_host[1] > 0)

    def _node_type(self, kind: Any, name: str) -> str:
        kinds = list(self._graph.nodes)
        fitting = [kind] if kind is not None else self._graph.labelled_types() or kinds
        if len(fitting) != 1 or fitting[0] not in kinds:
            raise DataError(
                f"Give {name} by node type, as in {{{kinds[0]!r}: ids}}, out of {kinds}."
            )
        return str(fitting[0])

    def _nodes(self, given: Any, ids: Ids, name: str) -> NDArray[np.int64]:
        if isinstance(given := _opened(given, ids), File):
            given = read_entries(given, "node", self._notes)
        elif is_frame(given) and hasattr(given, "columns"):
            raise DataError(f"{name} is a table. Pass its column of ids.")
        if isinstance(given, Tensor | np.ndarray) and given.shape == (len(ids),) and len(ids) > 2:
            # As ids, a 0 or 1 for each node would name two nodes over and over.
            given = given == 1 if ((given == 0) | (given == 1)).all() else given
        if getattr(given, "dtype", None) in (bool, torch.bool):
            if tuple(given.shape) != (len(ids),):
                raise DataError(f"{name} is a mask {list(given.shape)}, for {len(ids):,} nodes.")
            return np.flatnonzero(ops.to_numpy(torch.as_tensor(given)))
        return self._indices(given, ids, name)

    def _two_columns(self, given: Any, name: str) -> tuple[list[Any], Tensor | None]:
        """The heads and the tails, and the times if a table has any."""
        if isinstance(given := _opened(given), File) or is_frame(given):
            blocks = self._reader_of(given).read(
                given, "scored" if self._keeps_negatives else "train"
            )
            times = [block.values["time"] for block in blocks if "time" in block.values]
            return [
                [id_ for block in blocks for id_ in getattr(block, end).to_pylist()]
                for end in ("head", "tail")
            ], torch.from_numpy(np.concatenate(times)) if times else None
        pairs = ops.to_numpy(given) if isinstance(given, Tensor) else np.asarray(given)
        if pairs.size and pairs.shape[1:] != (2,):
            raise DataError(f"{name} must be pairs [n, 2], not {list(pairs.shape)}. Transpose it.")
        return list(pairs.reshape(-1, 2).T), None

    def _indices(self, given: Any, ids: Ids, name: str) -> NDArray[np.int64]:
        given = ops.to_numpy(given) if isinstance(given, Tensor) else given
        if ids.labels is None and isinstance(given, np.ndarray) and given.dtype.kind in "iu":
            if given.squeeze().ndim > 1:
                raise DataError(f"{name} must list nodes, but is {list(given.shape)}.")
            wanted = given.reshape(-1)
            indices = np.where(wanted < len(ids), wanted.astype(np.int64), -1)
        else:
            indices = ids.indices_of(wanted := listed(name, given))  # type: ignore[assignment]
        if len(unknown := np.flatnonzero(indices < 0)):
            raise DataError(
                f"{name} has nodes that the graph lacks: {len(unknown):,}, such as "
                f"{str(wanted[unknown[0]])!r}. Spell them as the graph does, such as {ids[0]!r}."
            )
        return indices


def _opened(given: Any, ids: Ids | None = None) -> Any:
    """A path's file, or the array in it. Text that is one of `ids` is no path."""
    is_id = isinstance(given, str) and ids is not None and ids.indices_of([given])[0] >= 0
    if isinstance(given, str | os.PathLike) and not is_id:
        given = File.at(existing_path(given))
    return (
        read_matrix_or_arrays(given) if isinstance(given, File) and holds_arrays(given) else given
    )
