"""The usual names of columns, and how to tell a header from data where its names are others."""

import re
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from ..errors import DataError
from .delimited import DelimitedText

# Most telling first. A trailing "id" is ignored, so "user" stands for user_id and userId too.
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
    """User ID, userId and RecBole's user_id:token all become userid."""
    return re.sub(r":(token|float)$|[\W_]", "", name.casefold())


def is_number(cell: str) -> bool:
    return re.fullmatch(r"[+-]?[\d.,]*\d([eE][+-]?\d+)?", cell) is not None


def starts_with_header(text: DelimitedText, id_columns: Sequence[int]) -> bool:
    """Judge the first row by the rows below it. Where they do not tell, ask rather than guess."""
    first, *rows = text.sample
    if any(map(is_number, first)):
        return False
    columns = [column for column in zip(first, *rows, strict=False) if any(column)]
    if len(columns) < 2:
        return False  # no table either way, which the caller reports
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
    """As col1, col2 or V1, V2 are, unless the ids below are numbered in the same way."""
    prefix = columns[0][0][:-1]
    names = [column[0] for column in columns]
    is_run = any(names == [f"{prefix}{at + i}" for i in range(len(names))] for at in (0, 1))
    below = [cell for column in columns for cell in column[1:]]
    return is_run and bool(below) and not any(cell.startswith(prefix) for cell in below)
