"""Judges columns by their cells, to guess the roles of a table with no header and to check them."""

import re
from collections.abc import Mapping, Sequence

import pyarrow as pa

from .headers import is_number
from .table import SAMPLE_ROWS, Table

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_CLOCK = r"\d\d?:\d\d"
_DATE = re.compile(
    rf"""(?ix)
    (?: (?:19|20)\d\d ([-/.]) [01]?\d \1 [0-3]?\d                     # 2020-04-03
      | [0-3]?\d ([-/.]) [0-3]?\d \2 (?:(?:19|20)\d\d | \d\d(?=,?\ {_CLOCK}))  # 03/04/2020
      | (?:[a-z]{{3,9}},?\ )? (?:\d\d?\.?[\ -]{_MONTH} | {_MONTH}\ +\d\d?)  # Fri, 3 Apr 2020
        ,?[\ -] (?:\d{{4}} | {_CLOCK}.*)
      | (?:19|20)\d{{6}} (?=T\d{{4}})                                 # 20200403T1730
    ) (?: (?:T|,?\ +) \d\d?[:.\d].* )?"""
)
# Unix times from 2000 to 2033, in seconds, milliseconds, microseconds or nanoseconds.
_UNIX_TIME = re.compile(r"(9[5-9]\d{7}|1\d{9})(\d{3}){0,3}(\.\d+)?")
_RATING = re.compile(r"(\d|10)([.,][05]0*)?")
_FRACTION = re.compile(r"\W?\d*[.,]\d*[1-9]\d*([eE][+-]?\d+)?\W?")
_TIME_OF_DAY = re.compile(rf"{_CLOCK}(:\d\d(\.\d+)?)?(Z|[+-]\d\d:?\d\d)?")
_DEGREES = re.compile(r"-?(0|[1-9]\d?|1[0-8]\d)[.,]\d*[1-9]\d*")
_THOUSANDS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_FEWEST_WIDE_COLUMNS = 4


def holds_numbers(cells: Sequence[str]) -> bool:
    """Whether most cells that are not empty are numbers. The others are then faults to report."""
    return 2 * sum(map(is_number, cells)) > sum(map(bool, cells))


def holds_dates(cells: Sequence[str]) -> bool:
    return _are_most(_DATE, cells)


def holds_times(cells: Sequence[str]) -> bool:
    return holds_dates(cells) or _are_most(_UNIX_TIME, cells)


def is_date_before_clock(table: Table, at: int) -> bool:
    """Whether a table with no header has dates at `at`, and their times of day after them."""
    if table.names is not None or at + 1 >= table.width:
        return False
    return holds_dates(table.sample(at)) and _are_most(_TIME_OF_DAY, table.sample(at + 1))


def holds_fractions(cells: Sequence[str]) -> bool:
    return _are_most(_FRACTION, cells)


def holds_ratings(cells: Sequence[str]) -> bool:
    """Whether all cells are from 0 to 10, in whole or half steps. Gaps are passed over."""
    return bool(cells) and all(_RATING.fullmatch(cell) or cell in ("", "nan") for cell in cells)


def id_columns(table: Table, free: list[int], roles: Sequence[str]) -> list[int]:
    """Return those of the `free` columns that may hold ids, which the `roles` still need."""
    needed = len(roles)
    kept = [at for at in free if not holds_dates(table.sample(at))]
    kept = [at for at in kept if at == 0 or not is_date_before_clock(table, at - 1)]
    degrees = [at for at in kept[: needed + 1] if _are_most(_DEGREES, table.sample(at))]
    others = [at for at in kept if at not in degrees]
    if (
        len(degrees) == 2
        and len(others) >= needed
        and _may_be_ids(table.sample(others[needed - 1]))
    ):
        kept = others  # a latitude and a longitude
    if table.names is None and len(kept) > needed and _may_be_ids(table.sample(kept[needed])):
        # Ids can look like Unix times too. But times seldom repeat, and leave a column to spare.
        moments = [at for at in kept[:needed] if _holds_moments(table.sample(at))]
        kept = [at for at in kept if [at] != moments]
    if kept[:needed] == free[:needed]:
        return kept
    # A table with a time in front has no usual order, so its measurements are passed over too.
    measured = [at for at in kept if holds_fractions(table.sample(at))]
    if len(measured) != 1 or not _are_most(_THOUSANDS, table.sample(measured[0])):
        kept = [at for at in kept if at not in measured]
    if len(kept) < needed:
        time = next(at for at in free if at not in kept)
        raise table.refusal(
            f"has times in column {time}, which leaves no column for the {roles[-1]}. If they are "
            f"ids, set {roles[-1]}_column={time}."
        )
    return kept


def looks_wide(table: Table) -> bool:
    """Whether the table is like a matrix of ratings, perhaps after a column of distinct ids."""
    if table.width < _FEWEST_WIDE_COLUMNS:
        return False
    if not all(holds_ratings(table.sample(at)) for at in range(1, min(table.width, 50))):
        return False
    first = table.sample(0)
    if table.width == _FEWEST_WIDE_COLUMNS:  # a user, an item, a rating and a flag are as narrow
        with_gaps = [at for at in range(1, table.width) if {"", "0"} & set(table.sample(at))]
        if len(with_gaps) < (3 if holds_ratings(first) else 2):
            return False
    has_row_ids = 1 < len(set(first)) == len(first)
    return (has_row_ids or holds_ratings(first)) and holds_ratings(_distinct(table.column(1)))


def check_ids(
    table: Table, ids: Mapping[str, int], unused: Sequence[int], may_be_matrix: bool = True
) -> None:
    """Refuse the guess that two columns hold the roles `ids`, if the cells speak against it.

    Args:
        unused: The other columns that have no role of ids.
        may_be_matrix: Whether the task has the option format="matrix".
    """
    options = " and ".join(f"{role}_column" for role in ids)
    first, second = (table.sample(at) for at in ids.values())
    as_matrix = ", or for a matrix set format='matrix'" if may_be_matrix else ""
    if may_be_matrix and looks_wide(table):
        raise table.refusal(
            "looks like a matrix, with a column for each item, and not like a list of pairs. "
            f"If it is one, set format='matrix'. If not, set {options}."
        )
    ends_in_ratings = holds_ratings(second) and not holds_ratings(first)
    may_hold_users = {"text": holds_numbers(second), "repeats": ends_in_ratings, "both": True}
    if table.names is None and table.unread_index and may_hold_users[table.unread_index]:
        raise table.refusal(
            "has an index with no name, which may hold ids. If so, move it into a column with "
            f"reset_index(){as_matrix}. If not, set {options}."
        )
    if holds_ratings(first) == holds_ratings(second):
        return
    (role, at), (_, other) = list(ids.items())[:: -1 if ends_in_ratings else 1]
    # A file that is sorted by this column starts with small ids, so look at all of it.
    if not holds_ratings(ratings := _distinct(table.column(at))):
        return
    has_halves = any(map(_FRACTION.fullmatch, ratings))
    if has_halves or any(_suits_better(table, spare, at, other) for spare in unused[:1]):
        raise table.refusal(
            f"has only a few small numbers in column {at}, which look like ratings and not like "
            f"{role} ids. Set {options}."
        )


def _suits_better(table: Table, spare: int, suspect: int, other: int) -> bool:
    """Whether the column `spare` is a likelier partner for the ids in `other` than `suspect` is."""
    cells, partners = table.sample(spare), table.sample(other)
    if not _may_be_ids(cells):
        return False
    if all(re.fullmatch(r"[^\W\d]\S*\d\w*", cell) for cell in cells):  # codes such as "p17"
        return len(set(cells)) < len(cells) or len(cells) == SAMPLE_ROWS
    # Numbers of varying length may be counts, so only a long file can show that they are ids.
    if len(set(map(len, cells))) > 1 and (suspect < other or len(cells) < SAMPLE_ROWS):
        return False
    pairs, rival = (len({*zip(partners, c, strict=False)}) for c in (table.sample(suspect), cells))
    is_larger = len(set(cells)) > len(set(table.sample(suspect)))
    return is_larger and pairs < rival and len(set(cells)) < rival


def _may_be_ids(cells: Sequence[str]) -> bool:
    is_measured = holds_times(cells) or holds_ratings(cells) or holds_fractions(cells)
    return len(set(cells)) > 1 and not is_measured and all(re.search(r"\d", c) for c in cells)


def _holds_moments(cells: Sequence[str]) -> bool:
    return all(map(_UNIX_TIME.fullmatch, cells)) and len(set(cells)) > max(3, 0.8 * len(cells))


def _distinct(column: pa.ChunkedArray) -> list[str]:
    """Enough of a column's distinct cells to tell whether all are ratings."""
    return [str(cell) for cell in column.unique().drop_null()[:100].to_pylist()]


def _are_most(pattern: re.Pattern[str], cells: Sequence[str]) -> bool:
    return 2 * sum(pattern.fullmatch(cell) is not None for cell in cells) > len(cells)
