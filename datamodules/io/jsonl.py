"""Reads JSON records, as lines or as an array, with errors that name the file and the place."""

import io
import json
import re
from collections.abc import Iterable, Iterator
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from ..errors import DataError
from .archives import File, Holder
from .text import read_text

Record = dict[str, Any]

# An array, or an object that goes on after its first line, as pretty-printers write it.
_SPANS_LINES = re.compile(rb"\s*(\[|\{[ \t]*\n)")
_GAP = re.compile(r"[\s\ufeff]*")


def numbered_lines(file: File) -> Iterator[tuple[str, str]]:
    """Yield (location, text) for each non-blank line. A location is like "train.jsonl, line 7"."""
    return lines_in(read_text(file), file.origin)


def read_records(file: File) -> Iterator[tuple[str, Record]]:
    """Yield (location, object) for JSON Lines, an array of objects, or pretty-printed objects."""
    return records_in(read_text(file), file.origin)


def lines_in(data: bytes, origin: str) -> Iterator[tuple[str, str]]:
    """Like `numbered_lines`, for UTF-8 text that is read already."""
    for number, line in enumerate(io.BytesIO(data), 1):
        # Files that were concatenated can have a byte order mark at the start of any line.
        if text := line.decode().lstrip("\ufeff").strip():
            yield f"{origin}, line {number}", text


def records_in(data: bytes, origin: str) -> Iterator[tuple[str, Record]]:
    """Like `read_records`, for UTF-8 text that is read already."""
    if not _SPANS_LINES.match(data):
        for place, line in lines_in(data, origin):
            yield place, _parse_line(place, line)
        return
    for number, record in enumerate(entries(data.decode(), origin), 1):
        place = f"{origin}, record {number}"
        if not isinstance(record, dict):
            found = json.dumps(record)[:60]
            raise DataError(f"{place}: each record must be one JSON object, not {found}.")
        yield place, record


def _parse_line(place: str, line: str) -> Record:
    try:
        record = json.loads(line)
    except (ValueError, RecursionError) as error:
        raise DataError(
            f"{place}: broken JSON ({getattr(error, 'msg', error)}) in {line[:60]!r}. "
            "Each line must be one whole object; mend or remove it."
        ) from error
    if not isinstance(record, dict):
        raise DataError(f"{place}: each line must be one JSON object, not {line[:60]!r}.")
    return record


def entries(text: str, origin: str) -> Iterator[Any]:
    """Yield the values that follow one another in `text`. An array gives its entries."""
    decoder, end = json.JSONDecoder(), 0
    while (gap := _GAP.match(text, end)) and gap.end() < len(text):
        try:
            value, end = decoder.raw_decode(text, gap.end())
        except json.JSONDecodeError as error:
            raise DataError(
                f"{origin}, line {error.lineno}, column {error.colno}: broken JSON ({error.msg}). "
                "Mend it, and check that the file is whole."
            ) from error
        except (ValueError, RecursionError) as error:  # an endless number, or endless nesting
            raise DataError(f"{origin}: broken JSON ({error}).") from error
        yield from value if isinstance(value, list) else [value]


def text_field(record: Record, name: str, place: str, required: bool = True) -> str:
    value = record.get(name)
    if value is None and not required:
        return ""
    if not isinstance(value, str):
        raise DataError(f"{place}: {_found(record, name)}; it must be text.")
    return checked_text(value, place)


def checked_text(text: str, place: str) -> str:
    if not text.isascii():
        try:
            text.encode()
        except UnicodeEncodeError as error:
            half = ascii(text[error.start])
            raise DataError(f"{place}: {half} is half of a character. Mend it.") from error
    return text


def id_field(record: Record, name: str, place: str) -> int | str:
    value = record.get(name)
    # pandas can write whole-number ids as floats.
    if type(value) is float and value.is_integer() and abs(value) < 2**53:
        return int(value)
    if type(value) is int:
        return value
    if not isinstance(value, str):
        raise DataError(f"{place}: {_found(record, name)}; it must be a whole number or text.")
    return checked_text(value, place)


def records_as_file(records: Iterable[Any], name: str) -> File:
    """Serialise records in memory as a `File`, so that they are checked and cached like one."""
    try:
        data = "\n".join(json.dumps(record, default=_plain) for record in records).encode()
    except (TypeError, ValueError) as error:
        raise DataError(f"{name} must be a path, or a list of records: {error}.") from error
    return File(PurePosixPath("records.jsonl"), f"<{name}>", Holder(data))


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    raise TypeError(f"{type(value).__name__} has no JSON form")


def _found(record: Record, name: str) -> str:
    if name in record:
        return f'"{name}" is {json.dumps(record[name])[:60]}'
    return f'there is no "{name}" among {list(record)}'
