"""Parses columns of text as numbers. An ambiguous spelling is an error that asks the user."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ..errors import DataError

Locate = Callable[[int], str]  # describes where a row is, such as "a.csv, line 7"

_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
_SPACES = "[ '\u00a0\u202f]"


def first_row(flags: pa.ChunkedArray) -> int | None:
    row = pc.index(flags, True).as_py()
    return None if row < 0 else int(row)


def parse_numbers(
    column: pa.ChunkedArray, locate: Locate, decimal: str | None, delimiter: str = ","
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
    if (row := first_row(pc.invert(pc.match_substring_regex(plain, _NUMBER)))) is not None:
        raise DataError(
            f"{locate(row)}: the value {column[row].as_py()!r} is not a number. "
            "Mend it, name another value_column, or set value_column='none'."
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
