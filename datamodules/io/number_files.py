"""Reads the files of TU and OGB, which are bare matrices whose rows count by their position.

The table reader will not do for them, as it takes a row of gaps for an empty line and skips it.
"""

import io
import re
import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import DataError
from .archives import File
from .text import read_text


def numbers_text(file: File, has_gaps: bool = False) -> tuple[str, str | None]:
    """Return the text and the delimiter it uses. Empty cells are NaN, or else trailing ones go."""
    text = read_text(file).decode()
    if not has_gaps and re.search(r"[ \t,;](?:\n|\Z)", text):
        text = "\n".join(line.rstrip(" \t,;") for line in text.split("\n"))
    delimiter = next((mark for mark in ";,\t" if mark in text), None)
    if has_gaps:
        ends = f"[^{delimiter or ''}\n]"
        text = re.sub(rf'(?<!{ends})(?:""|NA| *)(?!{ends})', "nan", text.removesuffix("\n"))
        # Among several columns, a line with no delimiter is an empty line, and no row of gaps.
        text = re.sub(r"(?m)^nan$", "", text) if delimiter else text
    return text, delimiter


def parse_file(file: File, text: str, delimiter: str | None) -> NDArray[Any]:
    """float64 [rows, columns], or an error that names the first line at fault."""
    try:
        return parse_numbers(text, delimiter)
    except ValueError as error:
        width = None
        for number, line in enumerate(text.split("\n"), 1):
            try:
                cells = parse_numbers(line, delimiter).size
            except ValueError:
                cells = -1
            width = width or cells
            if cells == -1 or cells not in (0, width):
                wanted = f"{width} number(s)" if width > 0 else "numbers"
                raise DataError(
                    f"{file.origin}, line {number}: {line[:60]!r} is not {wanted} with commas "
                    "between them. Such files have no header, and a point as the decimal mark."
                ) from error
        raise DataError(f"{file.origin} cannot be read: {error}") from error


def parse_numbers(text: str, delimiter: str | None, **conversion: Any) -> NDArray[Any]:
    with warnings.catch_warnings(action="ignore"):  # NumPy warns about an empty edge file.
        table: NDArray[Any] = np.loadtxt(
            io.StringIO(text),
            delimiter=delimiter,
            ndmin=2,
            comments=None,
            quotechar='"',
            **conversion,
        )
    return table


def require_whole(file: File, table: NDArray[Any]) -> None:
    if len(odd := np.argwhere(~np.isfinite(table) | (table != np.floor(table)))):
        raise DataError(f"{locate_row(file, odd[0][0])}: {table[*odd[0]]} is not a whole number.")


def locate_row(file: File, row: int) -> str:
    lines = enumerate(numbers_text(file)[0].split("\n"), 1)
    return f"{file.origin}, line {[number for number, line in lines if line][row]}"
