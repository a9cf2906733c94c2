"""Lists the usual column names, and tells a header from data when it uses other names."""

import re
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from ..errors import DataError
from .delimited import DelimitedText

# Each role's names are in order of preference. A trailing "id" is ignored, so "user" also matches
# user_id and userId.
USUAL_NAMES = {
    "user": ("user", "u", "customer", "visitor", "member", "client", "reviewer", "session"),
    "item": (
        *("item", "i", "product", "movie", "article", "sku", "stockcode", "asin", "book", "isbn"),
        *("track", "song", "artist", "business", "video", "game"),
    ),
    "value": ("rating", "value", "label", "score", "weight", "stars", "count", "plays"),
    "time": (
        *("timestamp", "time", "datetime", "date", "ts", "createdat", "eventtime", "invoicedate"),
        *("orderdate", "purchasedate", "unixreviewtime"),
    ),
    "split": ("split", "set", "subset", "partition"),
}


def fold_name(name: str) -> str:
    """Normalise a column name: User ID, userId and RecBole's user_id:token all become userid."""
    return re.sub(r":(token|float)$|[\W_]", "", name.casefold())


def is_number(cell: str) -> bool:
    return re.fullmatch(r"[+-]?[\d.,]*\d([eE][+-]?\d+)?", cell) is not None


def starts_with_header(text: DelimitedText, id_columns: Sequence[int]) -> bool:
    """Whether the first row is a header, judged by the rows below it. Raises if it is unclear."""
    first, *rows = text.sample
    if any(map(is_number, first)):
        return False
    columns = [column for column in zip(first, *rows, strict=False) if any(column)]
    if len(columns) < 2:
        return False  # one column is not a table, with or without a header; the caller reports it
    if rows and any(all(map(is_number, below)) for _, *below in columns):
        return True
    if _are_numbered_names(columns):
        return True
    # Ids such as "u17" have digits, and names of columns rarely do.
    if all(re.search(r"\d", cell) for at in id_columns for cell in columns[at][:2]):
        return False
    cells = pa.array([cell for cell in first if cell])
    below = text.read(range(len(first)), has_header=True)
    if any(pc.any(pc.is_in(column, cells)).as_py() for column in below):
        return False
    raise DataError(
        f"{text.name}: the first row {first} may be a header or data. Say which with "
        "header=True or header=False."
    )


def _are_numbered_names(columns: list[tuple[str, ...]]) -> bool:
    """Whether the first row is like col1, col2 or V1, V2, and no cell below shares that prefix."""
    prefix = columns[0][0][:-1]
    names = [column[0] for column in columns]
    is_run = any(names == [f"{prefix}{at + i}" for i in range(len(names))] for at in (0, 1))
    below = [cell for column in columns for cell in column[1:]]
    return is_run and bool(below) and not any(cell.startswith(prefix) for cell in below)
