"""Reads edges from tables: pairs of nodes or head, relation and tail, with perhaps labels."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ...errors import DataError
from ...io.cells import first_row
from ...io.guesses import holds_fractions
from ...io.headers import fold_name, is_number
from ...io.roles import Positions, Role
from ...io.table import SAMPLE_ROWS, Declared, Table
from ...io.table_reader import Columns, TableReader
from .blocks import BIPARTITE, PLAIN, Block, split_by_label
from .columns import LABEL_NAMES, ROLES, EdgeColumns

_LABELS = dict.fromkeys(("-1", "-1.0", "0", "0.0", "false"), 0)
_LABELS |= dict.fromkeys(("1", "+1", "1.0", "+1.0", "true"), 1)


class EdgeTables:
    """Reads the files and frames of one source, starting with the training data.

    Args:
        extra: Further roles, whose columns become the blocks' `values`.
        spelling: The `decimal` and `day_first` that those are read with.

    Attributes:
        declared: What the first table says about the graph.
    """

    def __init__(
        self, settings: EdgeColumns, notes: list[str], extra: Sequence[Role] = (), **spelling: Any
    ) -> None:
        self._settings, self._notes = settings, notes
        roles = [*settings.spec().roles, *extra]
        spec = replace(settings.spec(), roles=roles, order=self._in_order, **spelling)
        self.reader = TableReader(spec, notes)
        self.declared = Declared()
        self._edge_type = PLAIN
        self._first_positions: Positions = {}
        self._first_width = 0
        self._training_labels: dict[int, NDArray[np.int8] | None] = {}

    def read(self, source: Any, part: str) -> list[Block]:
        columns = self.reader.read(source, f"The {part} table")
        table, unread = columns.table, columns.unread
        if not columns.positions:
            return []
        _refuse_comments(columns)
        if not self._first_positions:
            self._learn_from_first(columns)

        label = None
        for at in unread:
            if table.names and label is None and fold_name(table.names[at]) in LABEL_NAMES:
                label = as_labels(table.column(at))
                unread = [other for other in unread if other != at or label is None]
        if part == "train":
            self._training_labels = {at: _labels_at(table, at) for at in unread}
        elif not table.names and part in ("val", "test"):
            label, unread = self._unnamed_labels(table, unread)
        may_hold_types = table.header and "relation" not in columns.positions
        way_out = "If one holds the relations, set relation_column." if may_hold_types else ""
        self.reader.note_unread(table, unread, way_out)
        ids = {role: cells for role, cells in columns.cells.items() if role in ROLES}
        values = {role: cells for role, cells in columns.cells.items() if role not in ROLES}
        block = Block(table.origin, part, self._edge_type, **ids, values=values)
        return split_by_label(block, label, self._notes)

    def _in_order(self, table: Table, found: Positions, free: list[int]) -> Positions:
        """A held-out file may have the training file's columns, and then one of labels."""
        last = table.width - 1
        if not table.names and 1 < self._first_width == last and _starts_as_labels(table, last):
            return self._first_positions
        return self._settings.in_order(table, found, free)

    def _unnamed_labels(
        self, table: Table, unread: list[int]
    ) -> tuple[NDArray[np.int8] | None, list[int]]:
        """Find a column of labels, such as 1 and -1, in a held-out file that has no header.

        Return the labels or None, and the columns that stay unread.
        """
        found: dict[int, NDArray[np.int8]] = {}
        for at in unread:
            trained = self._training_labels.get(at, np.ones(0, np.int8))
            if trained is None or not _starts_as_labels(table, at):
                continue  # the column holds weights or times
            labels = _labels_at(table, at)
            if labels is not None and labels.all():
                continue
            if labels is None or found or not trained.all():
                raise DataError(
                    f"{table.origin}: column {at} may mark negatives, or hold weights. Give the "
                    "files a header that calls it 'label', with only 1 and -1 or 0 in it, or "
                    "'weight'."
                )
            found[at] = labels
        for at, labels in found.items():
            self._notes.append(
                f"Rows of {table.origin} that column {at} marks as negatives, not edges: "
                f"{np.count_nonzero(labels == 0):,}."
            )
        return next(iter(found.values()), None), [at for at in unread if at not in found]

    def _learn_from_first(self, columns: Columns) -> None:
        table, positions = columns.table, columns.positions
        self.declared, self._first_positions = table.declared, positions
        self._first_width = table.width
        self._edge_type = BIPARTITE if self._settings.is_bipartite(table, positions) else PLAIN
        if "relation" not in positions or self._settings.relation_column is not None:
            return
        relation, names = self._settings.spec().roles[1], table.names or ()
        is_named = positions["relation"] in relation.named(names) + relation.hinted(names)
        is_declared = table.declared.sizes == 1 and positions["relation"] > positions["tail"]
        if not is_named and not is_declared and not _are_triples(*map(columns.cells.get, ROLES)):
            raise table.refusal(
                "has three columns, but the second does not look like relations. Set "
                "relation_column=1 if it is, relation_column=2 if the relation comes last, or "
                "relation_column='none' if the third is a weight or a time."
            )


def _refuse_comments(columns: Columns) -> None:
    """A "#" marks a comment only among numeric ids. Among words, it may start a hashtag."""
    ids = (cells for role, cells in columns.cells.items() if role in ROLES)
    for column in (column for column in ids if column.type == pa.string()):
        is_marked = pc.starts_with(column, "#")
        if row := first_row(is_marked):
            others = pc.unique(column.filter(pc.invert(is_marked))).to_pylist()
            if all(map(is_number, others)):
                place = columns.table.locate(row)
                raise DataError(f"{place}: a comment stands among the edges. Remove it.")


def as_labels(column: pa.ChunkedArray) -> NDArray[np.int8] | None:
    """Return 1 or 0 for each cell, or None unless all are binary. Other labels name edge types."""
    found = pc.index_in(pc.utf8_lower(column.cast(pa.string())), pa.array(list(_LABELS)))
    return None if found.null_count else np.array([*_LABELS.values()], np.int8)[found.to_numpy()]


def _starts_as_labels(table: Table, at: int) -> bool:
    return all(cell.lower() in _LABELS for cell in table.sample(at))


def _labels_at(table: Table, at: int) -> NDArray[np.int8] | None:
    """Read column `at` with `as_labels`, unless its first rows already show that it is not one."""
    return as_labels(table.column(at)) if _starts_as_labels(table, at) else None


def _are_triples(head: pa.ChunkedArray, relation: pa.ChunkedArray, tail: pa.ChunkedArray) -> bool:
    """Whether the three columns look like head, relation and tail, in that order.

    They do if the heads resemble the tails more than the relations, in their values and their form.
    """
    heads, relations, tails = (
        set(map(str, pc.unique(c).to_pylist())) for c in (head, relation, tail)
    )
    if not heads:
        return True
    first_heads, first_tails = ([*map(str, c[:SAMPLE_ROWS].to_pylist())] for c in (head, tail))
    if holds_fractions(first_tails) and not holds_fractions(first_heads):
        return False  # the third column holds weights
    with_relations, with_tails = (len(heads & o) / len(heads | o) for o in (relations, tails))
    if all(map(is_number, tails)) and (not with_tails or len(tails) < len(relations)):
        return False  # the third column holds times, or a few ratings that happen to be ids too
    return with_tails >= with_relations
