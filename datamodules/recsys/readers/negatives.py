"""Reads the evaluation negatives of Neural Collaborative Filtering."""

from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from ...errors import DataError
from ...io.cells import first_row
from ...io.id_lists import line_number, stripped_lines


@dataclass(frozen=True)
class NegativeRecords:
    """Held-out (user, item) pairs and their evaluation negatives, as columns of ids.

    Every pair has the same number of negatives. `negatives` holds them flat, pair after pair.
    """

    origin: str
    user: pa.ChunkedArray
    item: pa.ChunkedArray
    negatives: pa.ChunkedArray


def read_negatives(data: bytes, name: str) -> NegativeRecords:
    """Read lines of `(user,item)` followed by the negatives, separated by tabs or spaces."""
    lines = stripped_lines(data)
    parts = pc.extract_regex(lines, r"^\(\s*(?P<u>[^,]+?)\s*,\s*(?P<i>.+?)\s*\)\s+(?P<n>\S.*)$")
    row, problem = first_row(pc.is_null(parts)), "not `(user,item)` followed by negatives"
    if row is None and len(lines):
        negatives = pc.ascii_split_whitespace(parts.field("n"))
        widths = pc.list_value_length(negatives)
        row = first_row(pc.not_equal(widths, widths[0]))
        problem = f"not {widths[0]} negatives, as on the first line"
        if row is None:
            columns = parts.field("u"), parts.field("i"), negatives.flatten()
            return NegativeRecords(name, *(pa.chunked_array([column]) for column in columns))
    raise DataError(f"{name}, line {line_number(data, row or 0)}: {problem}.")
