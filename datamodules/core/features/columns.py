"""Tells what kind of feature a column holds, and turns its cells into numbers or tokens."""

import re
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse
from numpy.typing import NDArray

from ...errors import DataError
from ...io import cells
from ...io.guesses import holds_dates
from ...io.headers import words_of
from ...io.table import SAMPLE_ROWS
from ...io.times import parse_times
from ...ops.offsets import rows_of_entries
from ..words import split_words
from .tables import GivenFeatures

FeatureKind = Literal["number", "date", "category", "list", "text", "ignore"]

# The last words of the names of columns whose numbers are labels, and not amounts.
_CODES = {"id", "ids", "code", "zip", "zipcode", "postcode", "category", "class", "type", "group"}
_SPELLED_NUMBER = r"^[+\-\x{2212}]?[\d.,' \x{a0}\x{202f}]*\d\.?([eE][+-]?\d+)?$|^[+-]?(?i:inf)$"
_UNIT = r"\s*[\p{Sc}%]\s*"  # a currency's sign, or per cent
# A list in a text cell: a|b, a;b, or a list as Python, NumPy and JSON print it.
_BRACKETED = r"(?s)^\[.*\]$"
_QUOTED = re.compile(r"""(['"])(.*?)\1(?=\s*[,\]'"]|\s*$)""")
# Scripts that put no spaces between words. Each of their characters counts as a word.
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}]"
# With more distinct cells than this share, cells that have spaces are text and not categories.
_CATEGORY_SHARE = 0.5
_MOST_CATEGORY_WORDS = 3


class Tokens(NamedTuple):
    """Row `rows[i]` has the token `names[codes[i]]`, with `values[i]` if there are values."""

    rows: NDArray[np.int64]
    codes: NDArray[Any]
    names: list[str]
    values: NDArray[np.float32] | None = None


def kind_of(given: GivenFeatures, name: str, rows: NDArray[np.int64]) -> FeatureKind:
    """Judge a column by its cells in `rows`."""
    column = given.columns[name]
    if not isinstance(column, pa.ChunkedArray):
        return "list" if scipy.sparse.issparse(column) else "number"
    if pa.types.is_nested(column.type):
        column = _as_lists(given, name, column)
    column = with_nulls(column.take(rows)).drop_null()
    if len(column) == 0:
        return "ignore"
    is_code = not _CODES.isdisjoint(words_of(name)[-1:])
    if pa.types.is_temporal(column.type):
        return "date"
    if pa.types.is_floating(column.type) or pa.types.is_decimal(column.type):
        return "category" if is_code else "number"
    if not pa.types.is_nested(column.type):
        column = _as_text(column)
    if pa.types.is_nested(column.type) or _matches(column, _BRACKETED).all():
        lists = _as_lists(given, name, column)
        entries = pc.list_flatten(lists)
        is_vector = pa.types.is_floating(entries.type) or (
            _matches(text := _as_text(entries), cells.NUMBER).all()
            and _matches(text, r"[.e]").any()
        )
        return "number" if is_vector and len(pc.list_value_length(lists).unique()) == 1 else "list"
    return _kind_of_text(column, is_code, f"{given.origin}, column {name!r}", name)


def _kind_of_text(column: pa.ChunkedArray, is_code: bool, place: str, name: str) -> FeatureKind:
    is_number = _matches(pc.replace_substring_regex(column, _UNIT, ""), _SPELLED_NUMBER)
    if not _matches(column, r"^\d+$").all() and holds_dates(column[:SAMPLE_ROWS].to_pylist()):
        return "date"
    if is_number.mean() > 0.5 and not (is_code or _matches(column, r"^0\d|\|").any()):
        if is_number.all():
            return "number"
        raise DataError(
            f"{place} has numbers, but also {column[int(is_number.argmin())].as_py()!r}. Mend it, "
            f"or say what it holds, as in feature_kinds={{{name!r}: 'category'}}."
        )
    for separator in ("[|;]", ","):
        if _matches(column, separator).mean() > 0.05:
            entries = pc.list_flatten(pc.split_pattern_regex(column, separator))
            if not _is_prose(pc.utf8_trim_whitespace(entries)):
                return "list"
    return "text" if _is_prose(column) else "category"


def _is_prose(column: pa.ChunkedArray) -> bool:
    words = np.asarray(pc.count_substring_regex(column, r"\s+")) + 1
    has_several = (words > 1) | _matches(column, _UNSPACED + "{4}")
    is_varied = len(column.unique()) > _CATEGORY_SHARE * len(column) and has_several.mean() > 0.25
    return bool(is_varied or words.mean() > _MOST_CATEGORY_WORDS)


def numbers_of(given: GivenFeatures, name: str, kind: FeatureKind) -> NDArray[np.floating]:
    """[rows, k], with NaN for gaps. A column of vectors has k above 1."""
    column, rows = given.columns[name], len(given.ids)
    if not isinstance(column, pa.ChunkedArray):
        numbers: Any = column if isinstance(column, np.ndarray) else column.toarray()
        numbers = numbers.astype(np.result_type(numbers.dtype, np.float32), copy=False)
    else:
        column = with_nulls(column)
        filled = np.flatnonzero(np.asarray(column.is_valid()))
        values, width = column.drop_null(), 1
        is_listed = values.type == pa.string() and _matches(values, _BRACKETED).any()
        if pa.types.is_nested(values.type) or is_listed:
            lengths = np.asarray(pc.list_value_length(values := _as_lists(given, name, values)))
            width, values = int(lengths.max(initial=1)), pc.list_flatten(values)
            if (lengths != width).any():
                place = given.locate(name, filled[lengths.argmin()])
                raise DataError(f"{place}: {lengths.min()} numbers, where others have {width}.")

        def locate(at: int) -> str:
            return given.locate(name, int(filled[at // width]))

        numbers = np.full((rows, width), np.nan)
        if len(values) and kind == "date":
            numbers[filled, 0] = parse_times(values, locate, given.day_first)
        elif len(values):
            parsed = cells.numbers_with_gaps(
                _without_unit(values, locate), locate, given.decimal, given.delimiter
            )
            numbers[filled] = parsed.reshape(-1, width)
    if (is_infinite := np.isinf(numbers).any(1)).any():
        raise DataError(f"{given.locate(name, int(is_infinite.argmax()))}: infinity. Mend it.")
    return numbers  # type: ignore[no-any-return]


def tokens_of(given: GivenFeatures, name: str, kind: FeatureKind) -> Tokens:
    """The categories or words of each row, in lower case."""
    column = given.columns[name]
    if not isinstance(column, pa.ChunkedArray):
        cell = scipy.sparse.coo_array(column)
        if len(wrong := cell.row[~np.isfinite(cell.data)]):
            raise DataError(f"{given.locate(name, int(wrong[0]))}: NaN or infinity. Mend it.")
        names = list(map(str, range(cell.shape[1])))
        return Tokens(cell.row.astype(np.int64), cell.col, names, cell.data.astype(np.float32))
    column, rows = with_nulls(column), np.arange(len(column))
    if kind == "list" or pa.types.is_nested(column.type):
        lists = _as_lists(given, name, column).combine_chunks()
        rows, column = np.asarray(pc.list_parent_indices(lists)), pc.list_flatten(lists)
    texts = pc.utf8_normalize(_as_text(pa.chunked_array(column)).fill_null(""), "NFKC")
    if kind == "text" and len(texts):
        texts = pc.replace_substring_regex(texts, _UNSPACED, r" \0 ")
        words = split_words([texts.cast(pa.large_string()).combine_chunks()])
        return Tokens(rows[rows_of_entries(words.offsets)], words.words, words.lexicon.to_pylist())
    texts = pc.utf8_lower(pc.utf8_trim_whitespace(texts))
    is_filled = np.asarray(pc.not_equal(texts, ""))
    encoded = texts.filter(is_filled).combine_chunks().dictionary_encode()
    return Tokens(rows[is_filled], encoded.indices.to_numpy(), encoded.dictionary.to_pylist())


def with_nulls(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Make every gap a null. A mark such as NA is one among numbers, and else a category."""
    if pa.types.is_nested(column.type):
        return column
    is_gap = cells.is_empty(column)
    if column.type == pa.string():
        is_mark = pc.is_in(column, pa.array(cells.MISSING_MARKS))
        others = column.filter(pc.invert(pc.or_(is_gap, is_mark)))
        if _matches(others, r"^[\d\[+\-.\x{2212}\p{Sc}]").all():
            is_gap = pc.or_(is_gap, is_mark)
    return pc.if_else(is_gap, pa.scalar(None, column.type), column)


def _without_unit(column: pa.ChunkedArray, locate: cells.Locate) -> pa.ChunkedArray:
    if column.type != pa.string() or not (has_unit := _matches(column, _UNIT)).any():
        return column
    units = pc.replace_substring_regex(column.filter(has_unit), r"[^\p{Sc}%]", "").unique()
    if len(units) > 1:
        place = locate(int(has_unit.argmax()))
        raise DataError(f"{place}: the column mixes {units.to_pylist()}. Give it one unit.")
    return pc.replace_substring_regex(column, _UNIT, "")


def _matches(texts: pa.ChunkedArray, pattern: str) -> NDArray[np.bool_]:
    return np.asarray(pc.match_substring_regex(texts, pattern).fill_null(False), bool)


def _as_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """pandas writes the code 7 as 7.0 if its column has a gap."""
    return pc.replace_substring_regex(column.cast(pa.string()), r"^(\d+)\.0$", r"\1")


def _as_lists(given: GivenFeatures, name: str, column: pa.ChunkedArray) -> pa.ChunkedArray:
    if not pa.types.is_nested(column.type):
        lists = [(cell and _entries(cell)) or [] for cell in column.cast(pa.string()).to_pylist()]
        return pa.chunked_array([lists], pa.list_(pa.string()))
    while hasattr(getattr(column.type, "value_type", None), "value_type"):  # Amazon's categories
        lists = [
            [entry for inner in own or () for entry in inner or ()] for own in column.to_pylist()
        ]
        column = pa.chunked_array([lists], column.type.value_type)
    if not hasattr(column.type, "value_type") or pa.types.is_nested(column.type.value_type):
        raise DataError(
            f"{given.origin}, column {name!r} holds objects. Give each of their fields a column, "
            f"or set feature_kinds={{{name!r}: 'ignore'}}."
        )
    return column


def _entries(cell: str) -> list[str]:
    if re.match(_BRACKETED, cell):
        quoted = [text for _, text in _QUOTED.findall(cell)]
        return quoted or re.findall(r"[^,\s][^,]*" if "," in cell else r"\S+", cell[1:-1])
    return re.split(r"[|;]" if re.search(r"[|;]", cell) else ",", cell)
