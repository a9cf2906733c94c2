"""Reads files with a list of items on each line: LightGCN's splits and NCF's negatives."""

import io
import re
from dataclasses import dataclass
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...errors import DataError
from ...io.cells import first_row
from .records import Records

_SNIFFED_LINES = 1000


@dataclass(frozen=True)
class NegativeRecords:
    """Held-out (user, item) pairs and their evaluation negatives, as columns of ids.

    Every pair has the same number of negatives. `negatives` holds them flat, pair after pair.
    """

    origin: str
    user: pa.ChunkedArray
    item: pa.ChunkedArray
    negatives: pa.ChunkedArray


def holds_item_lists(data: bytes, name: str) -> bool:
    """Whether the lines are `user item item ...`: whole numbers, spaces, and each user once."""
    lines = [line for line in islice(io.BytesIO(data), _SNIFFED_LINES) if line.strip()]
    if not all(re.fullmatch(rb"[\d ]+\s*", line) for line in lines):
        return False
    rows = [line.split() for line in lines]
    widths = {len(row) for row in rows}
    if len({row[0] for row in rows}) < len(rows) or max(widths, default=0) <= 2:
        return False
    if len(widths) == 1:
        raise DataError(
            f"{name}, line 1: {lines[0].decode().strip()[:80]!r} may be a user with items, or a "
            "row of user, item and more. Set format='lists' or format='table'."
        )
    return True


def read_item_lists(data: bytes, name: str, notes: list[str]) -> Records:
    rows = _words(_lines(data))
    items = pc.list_slice(rows, 1)
    if lonely := pc.sum(pc.equal(pc.list_value_length(items), 0)).as_py():
        notes.append(f"Lines of {name} with a user but no items: {lonely:,}.")
    user = pc.list_element(rows, 0).take(pc.list_parent_indices(items))
    return Records(name, pa.chunked_array([user]), pa.chunked_array([items.flatten()]))


def read_negatives(data: bytes, name: str) -> NegativeRecords:
    """Read lines of `(user,item)` followed by the negatives, separated by tabs or spaces."""
    lines = _lines(data)
    parts = pc.extract_regex(lines, r"^\(\s*(?P<u>[^,]+?)\s*,\s*(?P<i>.+?)\s*\)\s+(?P<n>\S.*)$")
    row, problem = first_row(pc.is_null(parts)), "not `(user,item)` followed by negatives"
    if row is None and len(lines):
        negatives = _words(parts.field("n"))
        widths = pc.list_value_length(negatives)
        row = first_row(pc.not_equal(widths, widths[0]))
        problem = f"not {widths[0]} negatives, as on the first line"
        if row is None:
            columns = parts.field("u"), parts.field("i"), negatives.flatten()
            return NegativeRecords(name, *(pa.chunked_array([column]) for column in columns))
    numbers = np.flatnonzero([bool(line.strip()) for line in io.BytesIO(data)] or [True])
    raise DataError(f"{name}, line {numbers[row or 0] + 1 if len(numbers) else 1}: {problem}.")


def _lines(data: bytes) -> pa.Array:
    lines = pc.utf8_trim_whitespace(pa.array(data.split(b"\n"), pa.string()))
    return lines.filter(pc.not_equal(lines, ""))


def _words(lines: pa.Array) -> pa.Array:
    return pc.ascii_split_whitespace(lines)
