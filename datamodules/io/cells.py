"""Converts columns to numbers and ids. An ambiguous spelling is an error that asks the user."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ..errors import DataError

Locate = Callable[[int], str]  # describes where a row is, such as "a.csv, line 7"

NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
_SPACES = "[ '\u00a0\u202f]"
_NOT_AVAILABLE = ("NA", "N/A", "n/a", "na", "#N/A", "<NA>", "NaN", "nan", "NAN", "-", "?")
_NULLS = ("NULL", "Null", "null", "\\N", "None", "none", "NONE", "nil", "undefined")
MISSING_MARKS = (*_NOT_AVAILABLE, *_NULLS)
# What logs also have in place of an id.
_NOBODY = ("null", "none", "n.a.", "unknown", "missing", "not set", "anonymous", "anon", "guest")
_NO_IDS = [*MISSING_MARKS, "-1", "-1.0", "."] + [
    brackets.format(in_case(word))
    for word in _NOBODY
    for in_case in (str.lower, str.upper, str.title)
    for brackets in ("{}", "({})", "<{}>", "[{}]")
]


def first_row(flags: pa.ChunkedArray) -> int | None:
    row = pc.index(flags, True).as_py()
    return None if row < 0 else int(row)


def is_empty(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Mark the cells that are null, NaN or empty text."""
    is_null = pc.is_null(column, nan_is_null=True)
    return pc.or_kleene(is_null, pc.equal(column, "")) if column.type == pa.string() else is_null


def as_ids(column: pa.ChunkedArray, role: str, locate: Locate) -> pa.ChunkedArray:
    """Convert a column of ids to integers or text."""
    # pandas turns a column of integers into floats if it ever had a missing value.
    if pa.types.is_floating(column.type):
        numbers = column.to_numpy()
        exact_below = 2.0 ** (np.finfo(numbers.dtype).nmant + 1)
        is_bad = (numbers != np.floor(numbers)) | (np.abs(numbers) >= exact_below)
        if is_bad.any():
            row = int(is_bad.argmax())
            raise DataError(
                f"{locate(row)}: the {role} {numbers[row]} is a float that is fractional or may "
                "have lost digits. Load the column as integers or text."
            )
        return pa.chunked_array([numbers.astype(np.int64)])
    if pa.types.is_integer(column.type):
        return column
    if not isinstance(column.type, pa.BaseExtensionType):
        with suppress(pa.ArrowException):
            return column.cast(pa.string())
    return pa.chunked_array([list(map(str, column.to_pylist()))], pa.string())  # UUIDs, raw bytes


def check_missing_marks(column: pa.ChunkedArray, role: str, origin: str, notes: list[str]) -> None:
    """Refuse a column of numeric ids that is mostly a mark such as NA. Note any other such mark."""
    if pa.types.is_signed_integer(column.type):
        others = column.filter(pc.less(column, 0)).cast(pa.string())
    elif column.type == pa.string():
        others = column.filter(pc.invert(pc.ascii_is_decimal(column)))
    else:
        return
    is_mark = pc.is_in(others, pa.array(_NO_IDS))
    marks = others.filter(is_mark)
    if not len(marks):
        return
    is_most = 2 * len(marks) > len(column)
    is_among_numbers = pc.all(pc.or_(is_mark, pc.match_substring_regex(others, NUMBER))).as_py()
    found = f"{marks[0].as_py()!r} in {len(marks):,} of {len(column):,} rows"
    if is_most and is_among_numbers:
        raise DataError(
            f"{origin}: the {role} is {found}. That marks a missing value, and is not one {role}. "
            f"Remove those rows, or set {role}_column to another column."
        )
    if is_most or is_among_numbers:
        notes.append(f"The {role} of {origin} is {found}, which is read as one {role}'s id.")


def as_numbers(
    column: pa.ChunkedArray, locate: Locate, decimal: str | None, delimiter: str, way_out: str
) -> NDArray[np.float64]:
    """Convert text or typed cells to float64. `way_out` ends the error about other text."""
    if pa.types.is_string(column.type):
        return _parse_numbers(column, locate, decimal, delimiter, way_out)
    if pa.types.is_temporal(column.type):
        raise DataError(f"{locate(0)}: the value column holds {column.type}, not numbers.")
    return np.asarray(column.cast(pa.float64(), safe=False))


def numbers_with_gaps(
    column: pa.ChunkedArray, locate: Locate, decimal: str | None, delimiter: str
) -> NDArray[np.float64]:
    """Like `as_numbers`, but an empty cell, or a mark such as NA, becomes NaN."""
    is_gap = is_empty(column)
    if column.type == pa.string():
        is_gap = pc.or_(is_gap, pc.is_in(column, pa.array(MISSING_MARKS)))
    filled, numbers = np.flatnonzero(~np.asarray(is_gap)), np.full(len(column), np.nan)
    way_out = "Mend it, or remove the column: every cell must be a number or empty."
    numbers[filled] = as_numbers(
        column.take(filled), lambda at: locate(int(filled[at])), decimal, delimiter, way_out
    )
    return numbers


def _parse_numbers(
    column: pa.ChunkedArray, locate: Locate, decimal: str | None, delimiter: str, way_out: str
) -> NDArray[np.float64]:
    """Read "1.5", "1,5", "1,234.5" or "1.234,5", with one decimal mark for the whole column."""
    decimal = decimal or _decimal_mark(column, locate, delimiter)
    if decimal == ".":
        try:
            return np.asarray(column.cast(pa.float64()))
        except pa.ArrowInvalid:
            pass
    group = f"({_SPACES}|[{',' if decimal == '.' else '.'}])"
    is_grouped = pc.match_substring_regex(column, _grouped(group, decimal))
    plain = pc.if_else(is_grouped, pc.replace_substring_regex(column, group, ""), column)
    if decimal == ",":  # a remaining dot is not a decimal mark, so make it fail the check below
        plain = pc.replace_substring(pc.replace_substring(plain, ".", "?"), ",", ".")
    plain = pc.replace_substring(plain, "\u2212", "-")
    if (row := first_row(pc.invert(pc.match_substring_regex(plain, NUMBER)))) is not None:
        raise DataError(
            f"{locate(row)}: the value {column[row].as_py()!r} is not a number. {way_out}"
        )
    return np.asarray(plain.cast(pa.float64()))


def _grouped(group: str, decimal: str) -> str:
    return rf"^[+-]?[1-9]\d{{0,2}}({group}\d{{3}})+([{decimal}]\d+)?$"


def _decimal_mark(column: pa.ChunkedArray, locate: Locate, delimiter: str) -> str:
    if delimiter != ";" and not pc.any(pc.match_substring(column, ",")).as_py():
        return "."
    doubtful = None
    for mark, other in (".,", ",."):
        has_mark = pc.match_substring(column, mark)
        may_group = pc.match_substring_regex(column, _grouped(f"[{mark}]", other))
        if pc.any(pc.and_not(has_mark, may_group)).as_py():
            return mark
        doubtful = first_row(has_mark) if doubtful is None else doubtful
    if doubtful is None:
        return "."
    raise DataError(
        f"{locate(doubtful)}: {column[doubtful].as_py()!r} may be a decimal or have a thousands "
        "separator. Say which is the decimal mark with decimal='.' or decimal=','."
    )
