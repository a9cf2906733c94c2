"""Parses timestamps in any usual format to int64 microseconds since 1970. The default is UTC."""

import re
import warnings
from datetime import UTC, datetime, timedelta
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from dateutil import parser
from numpy.typing import NDArray

from ..errors import DataError
from .cells import Locate, first_row

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_YEAR_LAST = re.compile(
    r"(?<![\d:./-])(\d{1,2})(?:[./-] ?(\d{1,2})[./-] ?(\d{4}|\d\d)| (\d{1,2}) (\d{4}))(?![\d:]),?"
)
_ANY_ORDER = re.compile(r"\d\d-\d\d-\d\d(?!\d)")  # the year is as likely to be first as last
_ZONE_NAME = re.compile(r"(GMT|UTC)(?=[+-]\d)| \(.*\)$")  # dateutil would read GMT+2 as -2
_NUMBER = re.compile(r"[+-]?\d+([.,]\d+)?")
# Unix timestamps of at least these magnitudes are milli-, micro- and nanoseconds.
_UNIT_STARTS = np.array([1e11, 1e14, 1e17])
_PLAUSIBLE_SECONDS = 1e8  # a time in 1973; smaller numbers are taken as counters, not dates


def parse_times(
    column: pa.ChunkedArray, locate: Locate, day_first: bool | None
) -> NDArray[np.int64]:
    """Parse a column of Arrow times, Unix timestamps or text. It must hold no null."""
    if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
        return _microseconds(column)
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
        return _from_numbers(column.to_numpy(), locate)
    column = column.cast(pa.string())
    for fast_type in (pa.int64(), pa.timestamp("us"), pa.timestamp("us", "UTC")):
        try:
            # Try one row first, because a cast goes through every row before it fails.
            column[:1].cast(fast_type)
            return parse_times(column.cast(fast_type), locate, day_first)
        except pa.ArrowInvalid:
            pass
    encoded = column.dictionary_encode().combine_chunks()
    texts = [text.strip() for text in encoded.dictionary.to_pylist()]

    def locate_text(at: int) -> str:
        return locate(first_row(pc.equal(encoded.indices, at)) or 0)

    return _from_texts(texts, locate_text, day_first).take(np.asarray(encoded.indices))


def parse_time(name: str, value: Any, day_first: bool | None) -> int:
    """Parse the single time that the option `name` gives."""
    return int(parse_times(pa.chunked_array([[str(value)]]), lambda _: name, day_first)[0])


def _microseconds(column: pa.ChunkedArray) -> NDArray[np.int64]:
    zone = getattr(column.type, "tz", None)
    return np.asarray(column.cast(pa.timestamp("us", zone), safe=False).cast(pa.int64()))


def _from_numbers(numbers: NDArray[Any], locate: Locate) -> NDArray[np.int64]:
    size = np.abs(numbers.astype(np.float64))
    if not (size < 2**63).all():
        row = int((size < 2**63).argmin())
        raise DataError(f"{locate(row)}: {numbers[row]} is not a time. Mend or remove the row.")
    if numbers.dtype.kind in "iu" and len(size) and 19e6 < size.min() <= size.max() < 21e6:
        try:  # dates written as integers, such as 20200403
            days = pc.strptime(pa.chunked_array([numbers]).cast(pa.string()), "%Y%m%d", "us")
            return _microseconds(days)
        except pa.ArrowInvalid:
            pass
    year = size % 10**4
    if len(size) and ((size > 1e6) & (size < 32e6) & (year >= 1970) & (year < 2100)).all():
        raise DataError(
            f"{locate(0)}: {numbers[0]} looks like a date that ends with the year, which does not "
            "sort. Write it like 2020-04-03."
        )
    # A real timestamp's magnitude shows its unit, even in a column of mixed units. Counters all
    # take the unit of the largest, which keeps their order.
    are_dates = size.min(initial=np.inf) >= _PLAUSIBLE_SECONDS
    unit = np.searchsorted(_UNIT_STARTS, size if are_dates else size.max(), side="right")
    if numbers.dtype.kind == "f":
        return np.asarray(np.rint(numbers * np.array([1e6, 1e3, 1, 1e-3])[unit]), np.int64)
    factor, divisor = np.array([10**6, 10**3, 1, 1])[unit], np.array([1, 1, 1, 10**3])[unit]
    return np.asarray(numbers.astype(np.int64) * factor // divisor)


def _from_texts(texts: list[str], locate: Locate, day_first: bool | None) -> NDArray[np.int64]:
    if day_first is None:
        day_first = _is_day_first(texts, locate)
    times = np.empty(len(texts), np.int64)
    numeric = [at for at, text in enumerate(texts) if _NUMBER.fullmatch(text)]
    numbers = np.array([float(texts[at].replace(",", ".")) for at in numeric])
    times[numeric] = _from_numbers(numbers, lambda at: locate(numeric[at]))
    for at in np.setdiff1d(np.arange(len(texts)), numeric).tolist():
        try:
            moment = _from_text(texts[at], day_first)
        except (ValueError, OverflowError, parser.UnknownTimezoneWarning) as error:
            raise DataError(
                f"{locate(at)}: {texts[at]!r} is not a time. Write it like 2020-04-03 17:30:00, "
                "or as epoch seconds."
            ) from error
        times[at] = (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) // timedelta.resolution
    return times


def _from_text(text: str, day_first: bool) -> datetime:
    text = _ZONE_NAME.sub("", text)
    if match := _YEAR_LAST.search(text):
        first, second, year = _numbers(match)
        day, month = (first, second) if day_first else (second, first)
        year += 0 if year >= 100 else 2000 if year < 69 else 1900  # as POSIX reads two digits
        rest = (text[: match.start()] + text[match.end() :]).strip()
        text = f"{datetime(year, month, day).date()} {rest}".strip()
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        pass
    with warnings.catch_warnings():
        warnings.simplefilter("error")  # dateutil only warns of an unknown zone, and ignores it
        # dateutil fills missing fields from `default`, so two defaults reveal a date with no year.
        one, other = (parser.parse(text, default=datetime(year, 1, 1)) for year in (2000, 2004))
    if one != other:
        raise ValueError("no year")
    return one


def _numbers(date: re.Match[str]) -> list[int]:
    return [int(part) for part in date.groups() if part]


def _is_day_first(texts: list[str], locate: Locate) -> bool:
    dates = {at: _numbers(m) for at, text in enumerate(texts) if (m := _YEAR_LAST.search(text))}
    for at in (at for at in dates if _ANY_ORDER.match(texts[at])):
        raise DataError(
            f"{locate(at)}: {texts[at]!r} may start or end with the year. Write the year in full, "
            "or if it comes last set day_first=True or day_first=False."
        )
    for first, second, _ in dates.values():
        if max(first, second) > 12:
            return first > 12
    for at, (first, second, _) in dates.items():
        if first != second:
            raise DataError(
                f"{locate(at)}: {texts[at]!r} may start with the day or the month, and no other "
                "date shows which. Set day_first=True or day_first=False."
            )
    return False
