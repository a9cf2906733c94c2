"""Reads JSON Lines, with errors that name the file and the line."""

import io
import json
from collections.abc import Iterable, Iterator
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from ..errors import DataError
from .archives import File, Holder
from .text import read_text

Record = dict[str, Any]


def numbered_lines(file: File) -> Iterator[tuple[str, str]]:
    """Yield (location, text) for each non-blank line. A location is like "train.jsonl, line 7"."""
    for number, line in enumerate(io.BytesIO(read_text(file)), 1):
        # Files that were concatenated can have a byte order mark at the start of any line.
        if text := line.decode().lstrip("\ufeff").strip():
            yield f"{file.origin}, line {number}", text


def read_records(file: File) -> Iterator[tuple[str, Record]]:
    """Yield (location, object) for each non-blank line."""
    for place, line in numbered_lines(file):
        yield place, parse_record(place, line)


def parse_record(place: str, line: str) -> Record:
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
