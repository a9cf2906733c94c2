"""Reads edges from delimited text: two columns of nodes, or head, relation and tail."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ...errors import DataError
from ...io.archives import File
from ...io.cells import first_row
from ...io.delimited import DelimitedText
from ...io.headers import fold_name, is_number, starts_with_header
from ...io.text import read_text
from .blocks import BIPARTITE, PLAIN, Block, split_by_label
from .columns import LABEL_NAMES, EdgeColumns

# The "%" comments that start KONECT and Matrix Market files. In Matrix Market, this also matches
# the first row after them, which holds the matrix's sizes and is not an edge.
_PERCENT_COMMENTS = re.compile(rb"(?i)%%MatrixMarket.*\n(%.*\n|\s*\n)*.*\n|(%([ %].*)?\n)+")
_NOT_TEXT = (".npy", ".npz", ".pt", ".pkl", ".parquet", ".xlsx")
_LABELS = dict.fromkeys(("-1", "-1.0", "0", "0.0", "false"), 0)
_LABELS |= dict.fromkeys(("1", "+1", "1.0", "+1.0", "true"), 1)


class EdgeFileReader:
    """Reads the files of one source, starting with the training file.

    What it learns there, such as the header and the columns' roles, applies to the other files.
    """

    def __init__(self, settings: EdgeColumns, notes: list[str]) -> None:
        self._settings, self._notes = settings, notes
        self._is_first = True
        self._header: list[str] | None = None
        self._is_bipartite = bool(settings.bipartite)
        self._positions: dict[str, int] = {}
        self._training: list[pa.ChunkedArray] = []
        self._training_width = 0
        self._training_labels: dict[int, NDArray[np.int8] | None] = {}

    def read(self, file: File, part: str) -> list[Block]:
        if file.name.suffix.lower() in _NOT_TEXT:
            raise DataError(
                f"{file.origin} is no text file. Load it and pass the array or graph, or save the "
                "edges as CSV."
            )
        data, name = read_text(file), file.origin
        if comments := _PERCENT_COMMENTS.match(data):
            data = re.sub(rb"(?m)^(?=.)", b"#", comments[0]) + data[comments.end() :]
        text = DelimitedText(data, name, self._settings.is_header)
        if not text.sample:
            self._notes.append(f"{name} is empty.")
            return []
        if text.title_lines:
            self._notes.append(
                f"Lines above the table in {name}, skipped as a title: {text.title_lines}."
            )
        has_header = self._has_header(text)
        # A trailing separator on each line does not count as a column.
        width = 1 + max(at for row in text.sample for at, cell in enumerate(row) if cell)
        first = text.sample[0][:width]
        header = first if has_header else None
        if not has_header and self._header and len(self._header) == width:
            header, positions = self._header, self._positions
        elif not has_header and self._ends_in_labels(text, width):
            positions = self._positions
        else:
            positions = self._settings.positions(first, has_header, name)
        columns = dict(zip(positions, text.read([*positions.values()], has_header), strict=True))
        _check_cells(text, columns)
        if has_header:
            _check_header(text, positions, columns)
        if self._is_first:
            self._learn_from_first(header, positions, columns, name)

        unread = [at for at in range(width) if at not in positions.values()]
        label = None
        for at in unread:
            if header and label is None and fold_name(header[at]) in LABEL_NAMES:
                label = _as_labels(text.read([at], has_header)[0])
                unread = [other for other in unread if other != at or label is None]
        if part == "train":
            self._training_width = width
            self._training_labels = {at: _labels_at(text, at, has_header) for at in unread}
        elif not header and part in ("val", "test"):
            label, unread = self._unnamed_labels(text, unread)
        if unread:
            names = [header[at] for at in unread] if header else unread
            self._notes.append(f"Columns of {name} that are not read: {names}.")
        edge_type = BIPARTITE if self._is_bipartite else PLAIN
        return split_by_label(Block(name, part, edge_type, **columns), label, self._notes)

    def _ends_in_labels(self, text: DelimitedText, width: int) -> bool:
        """Whether a held-out file has the training file's columns, and then one of labels."""
        return 1 < self._training_width == width - 1 and _starts_as_labels(text.sample, width - 1)

    def _unnamed_labels(
        self, text: DelimitedText, unread: list[int]
    ) -> tuple[NDArray[np.int8] | None, list[int]]:
        """Find a column of labels, such as 1 and -1, in a held-out file that has no header.

        Return the labels or None, and the columns that stay unread.
        """
        found: dict[int, NDArray[np.int8]] = {}
        for at in unread:
            trained = self._training_labels.get(at, np.ones(0, np.int8))
            if trained is None or not _starts_as_labels(text.sample, at):
                continue  # the column holds weights or times
            labels = _labels_at(text, at, False)
            if labels is not None and labels.all():
                continue
            if labels is None or found or not trained.all():
                raise DataError(
                    f"{text.name}: column {at} may mark negatives, or hold weights. Give the files "
                    "a header that calls it 'label', with only 1 and -1 or 0 in it, or 'weight'."
                )
            found[at] = labels
        for at, labels in found.items():
            self._notes.append(
                f"Rows of {text.name} that column {at} marks as negatives, not edges: "
                f"{np.count_nonzero(labels == 0):,}."
            )
        return next(iter(found.values()), None), [at for at in unread if at not in found]

    def _has_header(self, text: DelimitedText) -> bool:
        first, *rows = text.sample
        if self._settings.header is False:
            return False
        named = [cell for cell in first if cell]
        if self._settings.is_header(first) or named == [c for c in self._header or () if c]:
            return True
        if self._settings.header:  # even with header=True, a held-out file may have none
            return not self._has_training_id(named)
        if not rows or any(map(is_number, first)):
            return False
        if not self._is_first:
            self._refuse_other_header(named, text.name)
            return False
        if any(isinstance(self._settings.choice(role), str) for role in ("head", "tail")):
            return True  # the error for a missing column then lists the names in this row
        return starts_with_header(text, (0, -1))

    def _has_training_id(self, cells: list[str]) -> bool:
        return any(pc.any(pc.is_in(column, pa.array(cells))).as_py() for column in self._training)

    def _refuse_other_header(self, first: list[str], name: str) -> None:
        """Refuse a first row that may be a header which differs from the training file's.

        That is a row with no training id, where training has a header or only numeric ids.
        """
        if self._has_training_id(first):
            return
        if self._header or all(_are_numbers(column[:100]) for column in self._training):
            raise DataError(
                f"{name}: the first row {first} may be a header or data. Give all files the same "
                "header, or remove all headers and set header=False."
            )

    def _learn_from_first(
        self,
        header: list[str] | None,
        positions: dict[str, int],
        columns: dict[str, pa.ChunkedArray],
        name: str,
    ) -> None:
        settings = self._settings
        self._is_first, self._header = False, header
        self._positions, self._training = positions, [*columns.values()]
        self._is_bipartite = settings.is_bipartite(header, positions)
        is_said = settings.relation_column is not None or (
            header and settings.named("relation", header) is not None
        )
        if "relation" in columns and not is_said and not _are_triples(**columns):
            raise DataError(
                f"{name} has three columns, but the second does not look like relations. Set "
                "relation_column=1 if it is, relation_column=2 if the relation comes last, or "
                "relation_column='none' if the third is a weight or a time."
            )


def _check_cells(text: DelimitedText, columns: dict[str, pa.ChunkedArray]) -> None:
    for role, column in columns.items():
        if (row := first_row(pc.equal(column, ""))) is not None:
            raise DataError(f"{text.locate(row)}: the {role} is empty. Mend or remove the line.")
    # A "#" marks a comment only among numeric ids. Among words, it may start a hashtag.
    for column in columns.values():
        is_marked = pc.starts_with(column, "#")
        if (row := first_row(is_marked)) and _are_numbers(column.filter(pc.invert(is_marked))):
            raise DataError(f"{text.locate(row)}: a comment stands among the edges. Remove it.")


def _check_header(
    text: DelimitedText, positions: dict[str, int], columns: dict[str, pa.ChunkedArray]
) -> None:
    header = text.sample[0]
    repeats = (pc.equal(columns[role], header[positions[role]]) for role in ("head", "tail"))
    if (row := first_row(pc.and_(*repeats))) is not None:
        raise DataError(f"{text.locate(row)}: the header stands here again. Remove the line.")


def _are_numbers(column: pa.ChunkedArray) -> bool:
    return all(map(is_number, pc.unique(column).to_pylist()))


def _as_labels(column: pa.ChunkedArray) -> NDArray[np.int8] | None:
    """Return 1 or 0 for each cell, or None unless all are binary. Other labels name edge types."""
    found = pc.index_in(pc.utf8_lower(column), pa.array(list(_LABELS)))
    return None if found.null_count else np.array([*_LABELS.values()], np.int8)[found.to_numpy()]


def _starts_as_labels(rows: list[list[str]], at: int) -> bool:
    return all(row[at].lower() in _LABELS for row in rows if at < len(row))


def _labels_at(text: DelimitedText, at: int, has_header: bool) -> NDArray[np.int8] | None:
    """Read column `at` with `_as_labels`, unless its first rows already show that it is not one."""
    if not _starts_as_labels(text.sample[has_header:], at):
        return None
    return _as_labels(text.read([at], has_header)[0])


def _are_triples(head: pa.ChunkedArray, relation: pa.ChunkedArray, tail: pa.ChunkedArray) -> bool:
    """Whether the three columns look like head, relation and tail, in that order.

    They do if the heads resemble the tails more than the relations, in their values and their form.
    """
    heads, relations, tails = (set(pc.unique(c).to_pylist()) for c in (head, relation, tail))
    if not heads:
        return True
    with_relations, with_tails = (len(heads & o) / len(heads | o) for o in (relations, tails))
    if all(map(is_number, tails)) and (not with_tails or len(tails) < len(relations)):
        return False  # the third column holds times, or a few ratings that happen to be ids too
    return with_tails >= with_relations
