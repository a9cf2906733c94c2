"""Lists the usual column names, and tells a header from data when it uses other names."""

import re
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from ..errors import DataError
from .delimited import DelimitedText
from .table import are_positions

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


def words_of(name: str) -> list[str]:
    """Split a name at punctuation, capitals and digits: trainData.2 gives train, data and 2."""
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+", name)]


def is_number(cell: str) -> bool:
    return re.fullmatch(r"[+-]?[\d.,]*\d([eE][+-]?\d+)?", cell) is not None


def has_numbered_header(sample: Sequence[Sequence[str]]) -> bool:
    """Whether the first row is 0, 1, 2 from pandas, above rows among which it cannot be data."""
    first, *rows = sample
    has_index = first[0] == ""
    names = [cell for cell in first if cell]
    if len(names) < 2 or not are_positions(names) or not rows:
        return False
    if has_index:
        return True
    columns = [column for column in zip(*rows, strict=False) if any(column)]
    if any(not any(map(is_number, column)) for column in columns):
        return True
    if len(columns) > 2 and all(re.match(r"\d{9}", cell) for cell in columns[-1]):
        return True  # a column of times
    return all(is_number(cell) and len(cell) > 2 for column in columns[:2] for cell in column)


def look_like_ids(sample: Sequence[Sequence[str]]) -> bool:
    """Whether the first rows start with ids such as "u17". Names of columns rarely have digits."""
    columns = [column for column in zip(*sample[:2], strict=False) if any(column)]
    have_digits = [all(re.search(r"\d", cell) for cell in column) for column in columns]
    return len(columns) > 1 and have_digits[0] and (have_digits[1] or have_digits[-1])


def starts_with_header(text: DelimitedText) -> bool:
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
    if look_like_ids(text.sample):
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
