"""Judges columns by their cells, to guess the roles of a table with no header and to check them."""

import re
from collections.abc import Mapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from .cells import MISSING_MARKS
from .headers import is_number
from .table import SAMPLE_ROWS, Table

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_CLOCK = r"\d\d?:\d\d"
_DATE = re.compile(
    rf"""(?ix)
    (?: (?:19|20)\d\d ([-/.]) [01]?\d \1 [0-3]?\d                     # 2020-04-03
      | [0-3]?\d ([-/.]) [0-3]?\d \2 (?:(?:19|20)\d\d | \d\d(?=,?\ {_CLOCK}))  # 03/04/2020
      | [0-3]?\d / [0-3]?\d / \d\d                                    # 3/4/20
      | (?:[a-z]{{3,9}},?\ )? (?:\d\d?\.?[\ -]{_MONTH} | {_MONTH}\ +\d\d?)  # Fri, 3 Apr 2020
        ,?[\ -] (?:\d{{4}} | {_CLOCK}.*)
      | (?:19|20)\d{{6}} (?=T\d{{4}})                                 # 20200403T1730
    ) (?: (?:T|,?\ +) \d\d?[:.\d].* )?"""
)
# Unix times from 2000 to 2033, in seconds, milliseconds, microseconds or nanoseconds.
_UNIX_TIME = re.compile(r"(9[5-9]\d{7}|1\d{9})(\d{3}){0,3}(\.\d+)?")
_COMPACT_DATE = re.compile(
    r"(19[7-9]|20[0-3])\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])([0-2]\d([0-5]\d){0,2})?"
)
_RATING = re.compile(r"(\d|10)([.,][05]0*)?")
_FRACTION = re.compile(r"\W?\d*[.,]\d*[1-9]\d*([eE][+-]?\d+)?\W?")
_TIME_OF_DAY = re.compile(rf"{_CLOCK}(:\d\d(\.\d+)?)?(Z|[+-]\d\d:?\d\d)?")
_CLOCK_WITH_SECONDS = re.compile(r"[0-2]?\d:[0-5]\d:[0-5]\d(\.\d+)?")
_OPEN_BRACKET = re.compile(r"[(\[{][^)\]}]*")
_DEGREES = re.compile(r"-?(0|[1-9]\d?|1[0-8]\d)[.,]\d+")
_CODE = re.compile(r"[^\W\d]\S*\d\w*")  # such as p17
_THOUSANDS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_GAPS = {"", "0", "0.0", "False", *MISSING_MARKS}
_FEWEST_WIDE_COLUMNS = 4
_MANY_ROWS = 50
_FEW = 11  # as many values as a scale of ratings has


def holds_numbers(cells: Sequence[str]) -> bool:
    """Whether most cells that are not empty are numbers. The others are then faults to report."""
    return 2 * sum(map(is_number, cells)) > sum(map(bool, cells))


def holds_dates(cells: Sequence[str]) -> bool:
    return _are_most(_DATE, cells)


def holds_times(cells: Sequence[str]) -> bool:
    return any(_are_most(form, cells) for form in (_DATE, _UNIX_TIME, _COMPACT_DATE))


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
    if free and _are_most(_OPEN_BRACKET, table.sample(free[0])):
        raise table.refusal(
            "has brackets around its rows, or ids in brackets that hold a separator. Remove the "
            "brackets, or separate the columns with tabs."
        )
    kept = [at for at in free if not holds_dates(table.sample(at))]
    kept = [at for at in kept if at == 0 or not is_date_before_clock(table, at - 1)]
    kept = [at for at in kept if not _are_most(_CLOCK_WITH_SECONDS, table.sample(at))]
    degrees = [at for at in kept[: needed + 2] if _are_most(_DEGREES, table.sample(at))]
    if len(degrees) == 2 and (kept != free or holds_fractions(table.sample(degrees[0]))):
        others = [at for at in kept if at not in degrees]
        if sum(not holds_times(table.sample(at)) for at in others) >= needed:
            kept = others  # a latitude and a longitude
    spares = [at for at in kept[needed : needed + 1] if table.names is None]
    moments = [at for at in kept[:needed] for spare in spares if _is_time(table, at, spare, roles)]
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
    """Whether the table is like a matrix of values, perhaps after a column of distinct ids."""
    if table.width < _FEWEST_WIDE_COLUMNS:
        return False
    if table.width > _FEWEST_WIDE_COLUMNS and _is_sparse(table):
        return True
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
    if may_be_matrix and max(ids.values()) <= table.index_columns + 1 and looks_wide(table):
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
    leading, _ = ids.values()
    has_spare_ids = any(_may_be_ids(table.sample(spare)) for spare in unused[:1])
    if may_be_matrix and has_spare_ids and _numbers_rows(table, leading):
        raise table.refusal(f"has the numbers of its rows in column {leading}. Set {options}.")
    # A file that is sorted by a column starts with small ids, so look at all of it.
    rated = [
        (role, at)
        for role, at in ids.items()
        if holds_ratings(table.sample(at)) and holds_ratings(_distinct(table.column(at)))
    ]
    if len(rated) != 1:
        return
    ((role, at),) = rated
    (other,) = set(ids.values()) - {at}
    has_halves = any(map(_FRACTION.fullmatch, _distinct(table.column(at))))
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
    if all(_CODE.fullmatch(cell) for cell in cells):
        return len(set(cells)) < len(cells) or len(cells) == SAMPLE_ROWS
    pairs, rival = (len({*zip(partners, c, strict=False)}) for c in (table.sample(suspect), cells))
    # Words may be remarks, and numbers of varying length counts. Only a long file can show more.
    if len(set(map(len, cells))) > 1 or not holds_numbers(cells):
        must_be_distinct = suspect < other or len(cells) < SAMPLE_ROWS
        if len(cells) < _MANY_ROWS or (must_be_distinct and rival < len(cells)):
            return False
    is_larger = len(set(cells)) >= len(set(table.sample(suspect)))
    return is_larger and pairs < rival and len(set(cells)) < rival


def _may_be_ids(cells: Sequence[str]) -> bool:
    is_measured = holds_times(cells) or holds_ratings(cells) or holds_fractions(cells)
    return len(set(cells)) > 1 and "" not in cells and not is_measured


def _is_time(table: Table, at: int, spare: int, roles: Sequence[str]) -> bool:
    """Whether the numbers at `at` are times, so that `spare` holds ids. Raises if it is unclear.

    Ids can look like times too. But ids repeat, which only the whole column shows.
    """
    cells, rivals = table.sample(at), table.sample(spare)
    is_calendar = all(map(_COMPACT_DATE.fullmatch, cells))
    if len(cells) <= 3 or not (is_calendar or all(map(_UNIX_TIME.fullmatch, cells))):
        return False
    if holds_times(rivals) or holds_fractions(rivals) or "" in rivals or rivals[0][0] in "[{":
        return False
    own, other = table.read([at, spare])
    times, ids = len(own.unique()), len(other.unique())
    are_keys = all(_CODE.fullmatch(cell) or (cell.isdigit() and len(cell) > 3) for cell in rivals)
    ones = pc.sum(pc.equal(other.cast(pa.string()), "1")).as_py() or 0
    is_count = 4 * ones > len(own)
    if ids == 1 or (len(own) >= _MANY_ROWS and (is_count or (ids <= _FEW and not are_keys))):
        return False  # in so many rows, these are counts, ratings or kinds of event
    # A run of ids may look like the days of one month, but hardly like whole minutes.
    if is_calendar:
        is_dated = len({cell[:6] for cell in cells}) > 1
    else:
        is_dated = times > 3 and all(int(cell[:10].partition(".")[0]) % 60 == 0 for cell in cells)
    if is_dated or times > 0.8 * len(own):
        spans_decades = len({cell[:2] for cell in cells}) > 4
        are_kinds = ids <= _FEW and (holds_ratings(rivals) or not re.search(r"\d", "".join(rivals)))
        if not spans_decades and (are_keys or not (is_count or are_kinds)):
            return True
    elif is_count or not (is_calendar or (are_keys and times > ids > _FEW)):
        return False
    options = " and ".join(f"{role}_column" for role in roles)
    raise table.refusal(f"has numbers in column {at} that may be times or ids. Set {options}.")


def _is_sparse(table: Table) -> bool:
    """Whether all columns but the first hold numbers, of which many are gaps or fractions."""

    def share(cells: Sequence[str]) -> float:
        return sum(c in _GAPS or bool(_FRACTION.fullmatch(c)) for c in cells) / max(len(cells), 1)

    start = table.index_columns + 1
    cells = [cell for at in range(start, min(table.width, 50)) for cell in table.sample(at)]
    if not all(is_number(c) or c in _GAPS or c == "True" for c in cells) or share(cells) < 0.3:
        return False
    if share(table.sample(start)) < 0.2 or any(map(_UNIX_TIME.fullmatch, cells)):
        return False
    column = table.column(start)  # a list that is sorted by item starts with many a 0
    return share([str(c or "") for c in column[-SAMPLE_ROWS:].to_pylist()]) >= 0.2


def _numbers_rows(table: Table, at: int) -> bool:
    """Whether the column counts the rows, as pandas' index does, before ids that repeat."""
    cells, after = table.sample(at), table.sample(at + 1)
    is_counter = any(cells == [str(n + first) for n in range(len(cells))] for first in (0, 1))
    return is_counter and len(cells) > 4 and len(set(after)) <= 0.8 * len(after)


def _distinct(column: pa.ChunkedArray) -> list[str]:
    """Enough of a column's distinct cells to tell whether all are ratings."""
    return [str(cell) for cell in column.unique().drop_null()[:100].to_pylist()]


def _are_most(pattern: re.Pattern[str], cells: Sequence[str]) -> bool:
    return 2 * sum(pattern.fullmatch(cell) is not None for cell in cells) > len(cells)
