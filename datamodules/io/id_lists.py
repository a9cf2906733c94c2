"""Reads text with a list of ids on each line, as LightGCN and citeulike write it, into pairs."""

import io
import re
from itertools import islice
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..errors import DataError
from .cells import first_row
from .guesses import holds_fractions, holds_ratings, holds_times
from .table import Declared, Table, edge_table

# What stands before the ids of a line: the id of their owner, or their number.
ListStyle = Literal["owner", "count"]

_SNIFFED_LINES = 1000
_TAIL_BYTES = 1 << 20
_SEPARATORS = bytes.maketrans(b",;|", b"   ")


def list_style(data: bytes, origin: str, is_known: bool) -> ListStyle | None:
    """Tell which kind of lists the text holds, if any. `is_known` says that it holds lists."""
    start = islice(io.BytesIO(_without_comments(data)), _SNIFFED_LINES)
    lines = [line for line in start if line.strip()]
    rows = [row for line in lines if (row := line.translate(_SEPARATORS).split())]
    is_ragged = len({len(row) for row in rows}) > 1
    has_counts = _start_with_counts(rows)
    if has_counts and (is_ragged or is_known):
        return "count"
    if is_known:
        return "owner"
    if max(map(len, rows), default=0) <= 2:
        return None
    # A table may start with the many rows of one user, but does not end with them too.
    last = data[-_TAIL_BYTES:].strip().rpartition(b"\n")[2].translate(_SEPARATORS).split()
    if has_counts and len(rows) > 2 and last[:1] == rows[0][:1]:
        third, final = ([row[at].decode() for row in rows] for at in (2, -1))
        if not (holds_times(final) or holds_fractions(third) or holds_ratings(third)):
            return "count"
    else:
        has_each_owner_once = len({row[0] for row in rows}) == len(rows)
        if not has_each_owner_once or not all(re.fullmatch(rb"[\d ]+\s*", one) for one in lines):
            return None
    if not is_ragged:
        raise DataError(
            f"{origin}, line 1: {lines[0].decode().strip()[:80]!r} may be a list of items, or a "
            "row of user, item and more. Set format='lists' or format='table'."
        )
    return "owner"


def _without_comments(data: bytes) -> bytes:
    """Blank the comments at the top, so that the lines keep their numbers."""
    comments = re.match(rb"(\s*#[ \t#].*\n)+", data)
    return b"\n" * comments[0].count(b"\n") + data[comments.end() :] if comments else data


def lists_table(data: bytes, origin: str, style: ListStyle, notes: list[str]) -> Table:
    """Return (owner, id) for each id. Lists that start with a count are owned by their line."""
    data = _without_comments(data)
    # Ids may hold punctuation, so it separates them only where nothing else does.
    if style == "count" or not re.search(rb"\S[ \t]+\S", data):
        data = data.translate(_SEPARATORS)
    rows = pc.ascii_split_whitespace(stripped_lines(data))
    owners, lists = pc.list_element(rows, 0), pc.list_slice(rows, 1)
    lengths = pc.list_value_length(lists)
    if style == "count":
        if (row := first_row(pc.not_equal(owners, lengths.cast(pa.string())))) is not None:
            raise DataError(
                f"{origin}, line {line_number(data, row)}: the count is {owners[row]}, but "
                f"{lengths[row]} ids follow it. Mend the line."
            )
        owners = pa.array(np.arange(len(rows))).cast(pa.string())
    if lonely := pc.sum(pc.equal(lengths, 0)).as_py():
        notes.append(f"Lines of {origin} with a user but no items: {lonely:,}.")
    columns = [owners.take(pc.list_parent_indices(lists)), lists.flatten()]
    name = "lists, numbered by line" if style == "count" else "lists, each after its owner"
    return edge_table(origin, columns, Declared(name))


def stripped_lines(data: bytes) -> pa.Array:
    """The lines that are not blank."""
    lines = pc.utf8_trim_whitespace(pa.array(data.split(b"\n"), pa.string()))
    return lines.filter(pc.not_equal(lines, ""))


def line_number(data: bytes, row: int) -> int:
    """The number, from 1, of the line that `stripped_lines` has at `row`."""
    numbers = (number for number, line in enumerate(io.BytesIO(data), 1) if line.strip())
    return next(islice(numbers, row, None), 1)


def _start_with_counts(rows: list[list[bytes]]) -> bool:
    if len(rows) < 2 or any(row[0] != b"%d" % (len(row) - 1) for row in rows):
        return False
    # The users 1, 2, 3 of a small file may happen to have as many items.
    return [len(row) for row in rows] != [len(rows[0]) + at for at in range(len(rows))]
