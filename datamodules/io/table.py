"""A table of any format, before its columns are given roles."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Literal

import numpy as np
import pyarrow as pa

from ..errors import DataError
from .cells import Locate

SAMPLE_ROWS = 200
# What we call the columns of a format that fixes their meaning but has no header.
EDGE_NAMES = ("source", "target", "weight", "timestamp")


@dataclass(frozen=True)
class Declared:
    """What a file says about itself. None means that it does not say.

    Attributes:
        format: The name of a format that fixes the order of the columns, such as "KONECT".
        bipartite: Whether the ids of the first two columns name different kinds of thing.
        directed: False if each row also stands for its mirror image.
        sizes: How many numbers a line of sizes above the rows had. OpenKE writes one.
        has_row_order: False for the cells of a matrix, whose order means nothing.
    """

    format: str = ""
    bipartite: bool | None = None
    directed: bool | None = None
    sizes: int = 0
    has_row_order: bool = True


@dataclass(frozen=True)
class Table:
    """Columns that are decoded only when they are asked for, so the others may hold anything.

    Attributes:
        origin: What messages call the table.
        names: The header, or None if there is none.
        read: Returns the whole columns at some positions.
        sample: Returns a column's first cells as text, with "" for an empty one.
        index_columns: 1 if the first column holds the row numbers that pandas wrote, else 0.
        unread_index: What sets an unnamed pandas index apart from row numbers, if anything.
        as_text: Reads the table again as text, if its format makes the reader guess the types.
        has_guessed_header: Whether `names` is the first row of a text file, which may be data.
    """

    origin: str
    width: int
    names: Sequence[str] | None
    read: Callable[[Sequence[int]], list[pa.ChunkedArray]]
    sample: Callable[[int], list[str]]
    locate: Locate
    declared: Declared = field(default_factory=Declared)
    delimiter: str = ","
    index_columns: int = 0
    unread_index: Literal["text", "repeats", "both", None] = None
    as_text: "Callable[[], Table] | None" = None
    has_guessed_header: bool = False

    @property
    def header(self) -> Sequence[str] | None:
        """The names that the source itself gives, unlike those that its format implies."""
        return None if self.declared.format else self.names

    def column(self, at: int) -> pa.ChunkedArray:
        return self.read([at])[0]

    def refusal(self, problem: str) -> DataError:
        """An error that shows the first rows, for a table whose meaning is in doubt."""
        shown = [self.sample(at)[:3] for at in range(min(self.width, 8))]
        rows = [[cell[:40] for cell in row] for row in zip(*shown, strict=False)]
        first_rows = f" Its first rows are {', '.join(map(str, rows))}." if rows else ""
        return DataError(f"{self.origin} {problem}{first_rows}")


def typed_table(
    origin: str,
    names: Sequence[str],
    column: Callable[[int], pa.ChunkedArray],
    locate: Locate | None = None,
) -> Table:
    """Make a table whose `column` fetches one by position. The names 0, 1, 2 are no header."""
    fetch = cache(lambda at: _simplified(column(at)))
    return Table(
        origin,
        len(names),
        None if names and are_positions(names) else names,
        lambda positions: [fetch(at) for at in positions],
        lambda at: ["" if c is None else str(c) for c in fetch(at)[:SAMPLE_ROWS].to_pylist()],
        locate or (lambda row: f"{origin}, row {row}"),
    )


def edge_table(origin: str, columns: Sequence[pa.Array], declared: Declared) -> Table:
    """Make a table of a format whose columns are the first of EDGE_NAMES."""
    names = EDGE_NAMES[: len(columns)]
    table = typed_table(origin, names, lambda at: pa.chunked_array([columns[at]]))
    return replace(table, declared=declared)


def are_positions(names: Sequence[str]) -> bool:
    """Whether the names are 0, 1, 2 and so on, which pandas gives to columns that have none."""
    return list(names) == [str(at) for at in range(len(names))]


def with_constants(table: Table, constants: dict[str, str | None]) -> Table:
    """Append columns that have one value in every row, to a table that has a header."""
    added = {name: value for name, value in constants.items() if name not in (table.names or ())}
    if not added or not table.header:
        return table
    values = [pa.scalar(value, pa.string()) for value in added.values()]

    def read(positions: Sequence[int]) -> list[pa.ChunkedArray]:
        own = [at for at in positions if at < table.width] or [0]
        columns = dict(zip(own, table.read(own), strict=True))
        for at, value in enumerate(values, table.width):
            columns[at] = pa.chunked_array([pa.repeat(value, len(columns[own[0]]))])
        return [columns[at] for at in positions]

    def sample(at: int) -> list[str]:
        return table.sample(at) if at < table.width else [values[at - table.width].as_py() or ""]

    as_text = table.as_text
    return replace(
        table,
        width=table.width + len(added),
        names=[*table.header, *added],
        read=read,
        sample=sample,
        as_text=as_text and (lambda: with_constants(as_text(), constants)),
    )


def cells_of_matrix(
    origin: str, rows: pa.Array, columns: pa.Array, cells: Sequence[np.ndarray]
) -> Table:
    """List a wide table as (row id, column id, value). `cells` are its columns, with NaN for gaps.

    A table that has no gaps must mark them with 0 instead, so there the zeros are left out.
    """
    has_gaps = any(np.isnan(own).any() for own in cells)
    filled = [np.flatnonzero(~np.isnan(own) if has_gaps else own) for own in cells]
    row = np.concatenate(filled)
    column = np.arange(len(cells)).repeat(list(map(len, filled)))
    value = np.concatenate([own[at] for own, at in zip(cells, filled, strict=True)])
    declared = Declared("a wide table", has_row_order=False)
    return edge_table(origin, [rows.take(row), columns.take(column), pa.array(value)], declared)


def _simplified(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Replace categorical codes by their values, and cast every kind of text to `pa.string()`."""
    if pa.types.is_dictionary(column.type):
        chunks = [
            _simplified(pa.chunked_array([c.dictionary])).take(c.indices) for c in column.chunks
        ]
        return pa.chunked_array(
            [piece for c in chunks for piece in c.chunks] or [pa.array([], pa.string())]
        )
    if str(column.type) in ("large_string", "string_view", "null"):
        return column.cast(pa.string())
    return column
