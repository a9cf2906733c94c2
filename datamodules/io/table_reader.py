"""The one reader of tables. A task declares its roles, and gets their columns from any format."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..errors import DataError
from . import cells, frames
from .archives import File
from .declared import is_matrix_market, matrix_market_table, without_declarations
from .delimited import DelimitedText, are_ids
from .guesses import holds_dates, holds_numbers, is_date_before_clock
from .headers import has_numbered_header, is_number, look_like_ids, starts_with_header
from .id_lists import ListStyle, list_style, lists_table
from .numpy_files import read_plain_arrays
from .roles import Positions, Role, TableSpec
from .sources import partition_values
from .table import (
    EDGE_NAMES,
    Declared,
    Table,
    are_positions,
    cells_of_matrix,
    with_constants,
)
from .text import read_text
from .times import parse_times

_NOT_TABLES = (".npy", ".pt", ".pkl")
# A comment above JSON is an error, which the reader of JSON names best.
_JSON = re.compile(
    rb"""(\s*(\#|//|```).*\n){0,3} \s*(\[\s*)?
    ( \{\s*["'}] | \[\s*["\d-][^\],]*,[^\]]*\][ ]*([,\]\n]|$) )  # an object, or a list""",
    re.VERBOSE,
)
# A tab-separated cell that starts with a quote, but is not one well-formed quoted cell.
_RAW_QUOTES = re.compile(rb'(?m)(?<![^\t\n])(?!"(?:[^"\t\n]|"")*" *(?:\t|$))"[^\t\n]*')


@dataclass(frozen=True)
class Columns:
    """The columns of one table, by role.

    Attributes:
        cells: Arrow integers or text for ids, float64 for numbers, int64 microseconds for times.
        unread: The positions of the columns that have no role.
    """

    table: Table
    positions: Positions
    cells: dict[str, Any]
    unread: list[int]


class TableReader:
    """Reads the tables of one source. A later file with no header has the columns of the first.

    Args:
        known_ids: Ids that the tables will hold. A first row that has one of them is no header.

    Example:
        >>> spec = TableSpec([Role("item", "id", ["item", "sku"], is_required=True)])
        >>> reader = TableReader(spec, notes=[])
        >>> columns = reader.read(pa.table({"price": [2.5], "SKU": ["tea"]}))
        >>> columns.cells["item"].to_pylist(), columns.unread
        (['tea'], [0])
        >>> reader.summary_lines()
        ["Columns: item = column 1. For example, item 'tea' (SKU)"]
    """

    def __init__(
        self, spec: TableSpec, notes: list[str], known_ids: Sequence[pa.ChunkedArray] = ()
    ) -> None:
        self._spec, self._notes, self._known_ids = spec, notes, list(known_ids)
        self._first_width = 0
        self._first_header: list[str] | None = None
        self._first_ids: Positions = {}
        self._lists: ListStyle | None = None
        self._layouts: dict[str, tuple[str, str]] = {}

    def read(self, source: Any, origin: str = "The table") -> Columns:
        """Read a `File`, a `Table` or a data frame. Messages call a frame `origin`."""
        try:
            table = self.open(source, origin)
            if table.width == 0:
                self._notes.append(f"{table.origin} is empty.")
                nothing = {r.name: pa.chunked_array([], pa.string()) for r in self._spec.required}
                return Columns(table, {}, nothing, [])
            is_like_first = table.names is None and table.width == self._first_width
            if is_like_first and self._first_header:
                table = replace(table, names=self._first_header)
            own = table
            if isinstance(source, File):
                table = with_constants(table, partition_values(source))
            positions = self._spec.positions(table, self._first_ids if is_like_first else None)
            columns = self._columns(table, positions)
        except pa.ArrowException as error:  # such as bytes or complex numbers for values
            name = getattr(source, "origin", origin)
            raise DataError(
                f"{name} has a column of a type that cannot be used: {error}"
            ) from error
        if not self._first_width:
            ids = [r.name for r in self._spec.roles if r.kind == "id" and r.name in columns.cells]
            self._first_width, self._first_header = own.width, list(own.header or ()) or None
            self._first_ids = {role: positions[role] for role in ids}
            self._known_ids += [columns.cells[role] for role in ids]
        return columns

    def open(self, source: Any, origin: str = "The table") -> Table:
        """Open a source as `read` does, for a task that takes every column as it comes."""
        is_matrix = self._spec.format == "matrix"
        if isinstance(source, File):
            table = self._open_file(source)
        elif isinstance(source, Table):
            table = source
        else:
            table = frames.frame_table(source, origin, self._spec.is_header, is_matrix)
        if is_matrix and table.width and not table.declared.format:
            return self._cells_of(table)
        return table

    def note_unread(self, table: Table, positions: Sequence[int], way_out: str = "") -> None:
        names = [table.names[at] for at in positions] if table.names else list(positions)
        # The parts of one table would all repeat the note.
        if names and not any(f" not read: {names}" in note for note in self._notes):
            note = f"Columns of {table.origin} that are not read: {names}. {way_out}"
            self._notes.append(note.rstrip())

    def summary_lines(self) -> list[str]:
        """Say which column was taken for what, once for each layout among the tables."""
        return [
            f"Columns{f' of {origin}' if len(self._layouts) > 1 else ''}: {roles}{examples}"
            for roles, (origin, examples) in self._layouts.items()
        ]

    def _open_file(self, file: File) -> Table:
        spec, origin, suffix = self._spec, file.origin, file.name.suffix.lower()
        if file.read_bytes(4) == b"PAR1":
            return frames.parquet_table(file)
        if suffix == ".npz":
            return frames.arrays_table(read_plain_arrays(file), origin)
        if suffix in _NOT_TABLES:
            raise DataError(
                f"{origin} is no text file or table. Load it and pass what it holds, or save it "
                "as CSV or Parquet."
            )
        data, declared = read_text(file), Declared()
        if spec.is_keyed and (mapping := frames.only_json_object(data, origin)) is not None:
            return frames.keyed_table(mapping, origin, spec.is_header)
        if _JSON.match(data):
            return frames.json_lines_table(data, origin)
        if is_matrix_market(data):
            return matrix_market_table(data, origin, self._notes)
        if spec.has_options and not self._lists and spec.format in ("auto", "table"):
            data, declared = without_declarations(data, origin, spec.header is False, self._notes)
        # The first file decides, because a held-out file may have one item on each line.
        if not self._first_width and spec.format in ("auto", "lists") and declared == Declared():
            self._lists = list_style(data, origin, is_known=spec.format == "lists")
        if self._lists:
            return lists_table(data, origin, self._lists, self._notes)
        if spec.has_raw_quotes and b"\t" in data and b'"' in data:
            data = _RAW_QUOTES.sub(lambda cell: b'"%b"' % cell[0].replace(b'"', b'""'), data)
        return self._open_text(DelimitedText(data, origin, spec.is_header), declared)

    def _open_text(self, text: DelimitedText, declared: Declared) -> Table:
        if text.title_lines:
            self._notes.append(
                f"Lines above the table in {text.name}, skipped as a title: {text.title_lines}."
            )
        if [len(row) > 1 for row in text.sample[:2]] == [False, True] and text.sample[0][
            0
        ].isdigit():
            raise DataError(
                f"{text.name} starts with {text.sample[0][0]}, which looks like a count but is not "
                "the number of rows below it. Check that the file is whole, or remove that line."
            )
        # A trailing separator on each line does not count as a column.
        filled = (at for row in text.sample for at, cell in enumerate(row) if cell)
        width = min(1 + max(filled), len(text.sample[0])) if text.sample else 0
        has_header = width > 0 and declared == Declared() and self._has_header(text)
        names: Sequence[str] | None = text.sample[0][:width] if has_header else None
        index_columns = int(names is not None and width > 2 and names[0] in ("", "Unnamed: 0"))
        if names and are_positions(names[index_columns:]) and self._spec.format != "matrix":
            self._notes.append(f"The first row of {text.name} is taken as the columns' numbers.")
            names = None
        if declared.format:
            names = [*EDGE_NAMES, *map(str, range(len(EDGE_NAMES), width))][:width]
        rows, breaks = text.sample[has_header:], self._notes if self._spec.has_long_texts else None
        return Table(
            text.name,
            width,
            names,
            lambda positions: text.read(positions, has_header, breaks),
            lambda at: [row[at] for row in rows if at < len(row)],
            text.locate,
            declared,
            text.delimiter,
            index_columns,
            has_guessed_header=has_header,
        )

    def _has_header(self, text: DelimitedText) -> bool:
        spec, (first, *rows) = self._spec, text.sample
        filled = [cell for cell in first if cell]
        if spec.header is False:
            return False
        if spec.is_header(first) and not are_ids(first, rows):
            return True
        if filled == [name for name in self._first_header or () if name]:
            return True
        if has_numbered_header(text.sample):
            return True
        if spec.header:  # even with header=True, a held-out file may have none
            return are_positions(filled) or not self._has_known_id(filled)
        if spec.format == "matrix" and not is_number(first[0]):
            return not first[0] or bool(spec.required[0].named(first)) or starts_with_header(text)
        is_wide = spec.needs_names and len(first) > 3 and all(row[0] != first[0] for row in rows)
        if is_wide and (not first[0] or spec.required[0].named(first[:1])):
            return True  # a matrix, whose header holds the ids of its columns
        if any(is_number(c) or holds_dates([c]) for c in first) or self._has_known_id(filled):
            return False
        is_new = bool(rows) and all(set(filled).isdisjoint(row) for row in rows)
        if is_new and any(role.named(first) for role in spec.roles if not role.is_required):
            return True
        if spec.needs_names and any(role.named(first) for role in spec.required):
            return True
        if not spec.has_options:
            return True  # each row of such a task has a number, and this row has none
        if not spec.needs_names and not rows:
            return False
        if self._first_width and not look_like_ids(text.sample):
            examples = [[str(cell) for cell in ids[:100].to_pylist()] for ids in self._known_ids]
            if self._first_header or all(is_number(c) for ids in examples for c in ids):
                raise DataError(
                    f"{text.name}: the first row {filled} may be a header or data. Give all files "
                    "the same header, or remove all headers and set header=False."
                )
        if self._first_width:
            return False
        # For a chosen name, the error about the missing column then lists the names in this row.
        return any(isinstance(r.choice, str) for r in spec.required) or starts_with_header(text)

    def _has_known_id(self, row: list[str]) -> bool:
        texts = (ids.cast(pa.string()) for ids in self._known_ids)
        return any(pc.any(pc.is_in(ids, pa.array(row))).as_py() for ids in texts)

    def _cells_of(self, table: Table) -> Table:
        """List a matrix's cells. Its first column holds ids if it has a header, or holds text."""
        columns = table.read(range(table.width))
        if has_ids := table.names is not None or not holds_numbers(table.sample(0)):
            rows = columns.pop(0).combine_chunks()
        else:
            rows = pa.array(np.arange(len(columns[0])))
        if not columns:
            raise table.refusal("has one column, so it is no matrix. Leave format out.")
        how = table.locate, self._spec.decimal, table.delimiter
        values = [cells.numbers_with_gaps(column, *how) for column in columns]
        ids = pa.array(table.names[has_ids:] if table.names else np.arange(len(columns)))
        return cells_of_matrix(table.origin, rows, ids, values)

    def _columns(self, table: Table, positions: Positions) -> Columns:
        roles = [role for role in self._spec.roles if role.name in positions and role.is_needed]
        wanted = [positions[role.name] for role in roles]
        columns = table.read(wanted)
        id_types = {c.type for r, c in zip(roles, columns, strict=True) if r.kind == "id"}
        # Arrow's JSON reader makes floats of ids beyond int64, and dates of ids that look so.
        if table.as_text and not id_types <= {pa.int64(), pa.string()}:
            columns = table.as_text().read(wanted)
        by_role = dict(zip(roles, columns, strict=True))
        used = set(positions.values())
        for role, at in zip(roles, wanted, strict=True):
            if role.kind == "time" and at + 1 not in used and is_date_before_clock(table, at):
                halves = (column.cast(pa.string()) for column in table.read([at, at + 1]))
                by_role[role] = pc.binary_join_element_wise(*halves, " ")
                used.add(at + 1)
        self._refuse_repeated_header(table, positions, by_role)
        found = {role.name: self._converted(role, c, table) for role, c in by_role.items()}
        self._describe(table, positions, by_role)
        unread = [at for at in range(table.index_columns, table.width) if at not in used]
        return Columns(table, positions, found, unread)

    def _refuse_repeated_header(
        self, table: Table, positions: Positions, columns: dict[Role, pa.ChunkedArray]
    ) -> None:
        required = self._spec.required[:2]
        if (
            table.header
            and len(required) > 1
            and all(columns[r].type == "string" for r in required)
        ):
            repeats = (pc.equal(columns[r], table.header[positions[r.name]]) for r in required)
            if (row := cells.first_row(pc.and_(*repeats))) is not None:
                raise DataError(f"{table.locate(row)}: the header stands here again. Remove it.")

    def _converted(self, role: Role, column: pa.ChunkedArray, table: Table) -> Any:
        if pa.types.is_nested(column.type):
            raise DataError(
                f"{table.origin}: the {role.name} column holds lists or objects. Give one per row."
            )
        if (row := cells.first_row(cells.is_empty(column))) is not None:
            raise DataError(
                f"{table.locate(row)}: the {role.name} is empty. Mend or remove the row."
            )
        if role.kind == "number":
            way_out = f"Mend it, name another {role.name}_column, or set {role.name}_column='none'."
            return cells.as_numbers(
                column, table.locate, self._spec.decimal, table.delimiter, way_out
            )
        if role.kind == "time":
            return parse_times(column, table.locate, self._spec.day_first)
        if role.kind == "text":
            return column.cast(pa.string())
        if role.is_required and self._spec.has_options and not self._spec.takes_any_id:
            cells.check_missing_marks(column, role.name, table.origin, self._notes)
        return cells.as_ids(column, role.name, table.locate)

    def _describe(
        self, table: Table, positions: Positions, columns: dict[Role, pa.ChunkedArray]
    ) -> None:
        roles = ", ".join(f"{role.name} = column {positions[role.name]}" for role in columns)
        roles += f" (read as {table.declared.format})" if table.declared.format else ""
        examples = [
            f"{role.name} {str(column[0])[:40]!r}"
            + (f" ({table.header[positions[role.name]]})" if table.header else "")
            for role, column in columns.items()
            if len(column)
        ]
        shown = f". For example, {', '.join(examples)}" if examples else ""
        self._layouts.setdefault(roles, (table.origin, shown))
