"""Reads what a text file says about itself: Matrix Market, KONECT, networkx and lines of sizes."""

import io
import re
from itertools import islice

import numpy as np
import pyarrow as pa
import scipy.io
import scipy.sparse

from ..errors import DataError
from .delimited import DelimitedText
from .table import SAMPLE_ROWS, Declared, Table, edge_table

_MATRIX_MARKET = re.compile(rb"(?i)\s*%%?MatrixMarket([ \t]+\w+){4}")
_PERCENT_COMMENTS = re.compile(rb"\s*(%((bip|a?sym)\b.*|[ \t%].*)?\n\s*)+")
_KONECT = re.compile(rb"(?m)^[ \t]*%[ \t]*(bip|sym|asym)\b")
_FIRST_LINE = re.compile(rb"(?:[ \t]*(?:#.*)?\n)*+(.*)")
_CELLS = re.compile(rb"[^\s,;|:\"]+")
_NETWORKX_WEIGHT = rb"\{.*['\"]weight['\"]: ?(?:np\.\w+\()?([-+.\de]+).*\}"
# In fewer rows than this, a row would too often look like their sizes by chance.
_FEWEST_SIZED_ROWS = 3
_HIGHEST_RATING = 5


def is_matrix_market(data: bytes) -> bool:
    return _MATRIX_MARKET.match(data) is not None


def matrix_market_table(data: bytes, origin: str, notes: list[str]) -> Table:
    """Return the stored entries. As in other text files, the ids are the numbers as text."""
    # SciPy's parser can crash the process on a NUL byte, or on a last line that has no end.
    data = data.strip() + b"\n"
    try:
        rows, columns, entries, _, field, symmetry = scipy.io.mminfo(io.BytesIO(data))
        comments = re.match(rb"(%.*\n\s*)+", data)
        if stray := re.compile(rb"[,\0]").search(data, comments.end() if comments else 0):
            line = data.count(b"\n", 0, stray.start()) + 1
            raise ValueError(f"Line {line}: {stray[0].decode()!r} is no part of a number.")
        if entries > len(data):  # SciPy allocates what the file declares
            raise ValueError(f"It declares {entries:,} entries, and holds fewer.")
        matrix = scipy.sparse.coo_array(scipy.io.mmread(io.BytesIO(data)))
    except (ValueError, OverflowError) as error:
        raise DataError(f"{origin} is a broken Matrix Market file. {error}") from error
    row, column, value = matrix.row.astype(np.int64), matrix.col.astype(np.int64), matrix.data
    directed: bool | None
    if symmetry in ("symmetric", "hermitian"):
        is_stored = row >= column
        row, column, value, directed = row[is_stored], column[is_stored], value[is_stored], False
    else:  # a graph that lists each edge in both directions is undirected too
        is_mirrored = np.array_equal(np.sort(row * rows + column), np.sort(column * rows + row))
        directed = None if rows != columns or is_mirrored else True
    sides = [(rows, row), (columns, column)] if rows != columns else [(rows, np.r_[row, column])]
    if unused := sum(size - len(np.unique(ids)) for size, ids in sides):
        notes.append(f"Rows and columns of {origin} with no entry, left out: {unused:,}.")
    table = [pa.array(ids + 1).cast(pa.string()) for ids in (row, column)]
    table += [pa.array(value)] if field not in ("pattern", "complex") else []
    declared = Declared("Matrix Market", rows != columns, directed, has_row_order=False)
    return edge_table(origin, table, declared)


def without_declarations(
    data: bytes, origin: str, starts_with_data: bool, notes: list[str]
) -> tuple[bytes, Declared]:
    """Return the text as a plain table whose lines keep their numbers, and what it declared.

    Args:
        starts_with_data: The user has said that a first row which could be data is data.
    """
    if comments := _PERCENT_COMMENTS.match(data):
        body = data[comments.end() :]
        if konect := _KONECT.search(comments[0]):
            directed = {b"sym": False, b"asym": True}.get(konect[1])
            # KONECT mixes tabs and spaces, also within a line.
            data = b"\n" * comments[0].count(b"\n") + body.replace(b"\t", b" ")
            return data, Declared("KONECT", konect[1] == b"bip", directed)
        data = re.sub(rb"(?m)^[ \t]*%", b"#", comments[0]) + body
    first = _FIRST_LINE.match(data)
    assert first is not None
    for mark in (b"\t", b",", b";", b"\\|", b" "):
        if re.fullmatch(rb"([^%b]+%b){2} *\{(['\"].*)?\}\s*" % (mark, mark), first[1]):
            return _without_attributes(data, mark, origin, notes), Declared("networkx")
    cells = _CELLS.findall(first[1])
    if 0 < len(cells) <= 3 and all(cell.isdigit() and len(cell) < 19 for cell in cells):
        sizes = list(map(int, cells))
        if _are_sizes(sizes, data, first.end(), origin, starts_with_data):
            if len(sizes) > 1:
                notes.append(f"The first line of {origin}, {sizes}, is taken as sizes, not data.")
            is_rectangular = len(sizes) == 3 and sizes[0] != sizes[1]
            declared = Declared(bipartite=is_rectangular or None, sizes=len(sizes))
            return data[: first.start(1)] + data[first.end() :], declared
    return data, Declared()


def _without_attributes(data: bytes, mark: bytes, origin: str, notes: list[str]) -> bytes:
    """Replace the dict that ends each of networkx's lines by its weight, if all have one."""
    weighted, weights = re.subn(_NETWORKX_WEIGHT, rb"\1", data)
    plain, edges = re.subn(rb"%b *\{.*\}" % mark, b"", data)
    if others := set(re.findall(rb"['\"](\w+)['\"]:", data)) - (
        {b"weight"} if weights == edges else set()
    ):
        names = sorted(name.decode() for name in others)
        notes.append(f"Attributes in {origin} that are not read: {names}.")
    return weighted if weights == edges else plain


def _are_sizes(sizes: list[int], data: bytes, end: int, origin: str, may_be_data: bool) -> bool:
    """Whether the line that stops at `end` is `rows`, `ids rows` or `ids ids rows` of the rest."""
    *bounds, count = sizes
    bounds *= 2 if len(bounds) == 1 else 1
    stream = io.BytesIO(data)
    stream.seek(end)
    rows = [row for line in islice(stream, SAMPLE_ROWS) if (row := _CELLS.findall(line))]
    if not rows:
        return sizes == [0]
    if min(map(len, rows)) < 2 or (may_be_data and len(rows[0]) == len(sizes)):
        return False
    ids = [pair for row in rows for pair in zip(row, bounds, strict=False)]
    are_names = bool(ids) and not any(cell.isdigit() for cell, _ in ids)
    if not are_names and not all(c.isdigit() and int(c[:19]) <= bound for c, bound in ids):
        return False
    if not len(rows) <= count <= data.count(b"\n", end):
        return False
    try:
        text = DelimitedText(data[end:], origin)
        columns = text.read(range(min(3, len(text.sample[0]))), has_header=False)
        if len(columns[0]) != count or not bounds:
            return len(columns[0]) == count
        if are_names:
            return all(len(c.unique()) <= most for c, most in zip(columns, bounds, strict=False))
        largest = [np.asarray(column.cast(pa.int64())).max() for column in columns[:2]]
    except (DataError, pa.ArrowInvalid):  # the error comes again when the table itself is read
        return False
    if any(own > bound for own, bound in zip(largest, bounds, strict=True)):
        return False
    if sum(map(bool, text.sample[0])) != len(sizes):
        return True
    # The line is as wide as a row, so it must differ from the rows in some other way.
    if len(sizes) == 2:
        is_tight = bounds[0] - max(largest) <= 1
        return count >= _FEWEST_SIZED_ROWS and is_tight and max(sizes) > max(largest)
    weights = columns[2].unique().to_pylist()
    could_be_weight = all(map(str.isdigit, weights)) and count <= 2 * max(map(float, weights))
    could_be_weight &= count <= _HIGHEST_RATING
    return count >= _FEWEST_SIZED_ROWS and (bounds[0] == bounds[1] or not could_be_weight)
