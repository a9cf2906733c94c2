"""The roles of user-item data, and their order in a table that has no header."""

import re
from dataclasses import dataclass
from typing import Literal

from ... import options
from ...io import guesses
from ...io.headers import USUAL_NAMES, is_number
from ...io.roles import (
    Kind,
    Positions,
    Role,
    TableSpec,
    TextFormat,
    check_choices,
    in_order,
    last_word_in,
)
from ...io.table import Table

_IDS = ("user", "item")
# Matches a number that is too long for a rating or a count, or a date such as 03.04.2020.
_TIMESTAMP = re.compile(r"\d{8}|\d+\.\d\d?\.\d")
_MORE_ITEMS = ("anime", "app", "course", "news", "place", "poi", "recipe", "venue")
# A name such as Book-Rating or "Rating (1-5)", but not that of an average or a total.
_RATING_NAME = re.compile(
    r"(?!.*\b(avg|average|mean|total|num)\b)"
    r"((.* )?(ratings?|overall|stars|(review|user) score)|rate)( (value|score|given))?( \d+ \d+)?"
)
_HINTS = {
    "user": last_word_in(*USUAL_NAMES["user"]),
    "item": last_word_in(*USUAL_NAMES["item"], *_MORE_ITEMS),
    "value": lambda words: _RATING_NAME.fullmatch(" ".join(words)) is not None,
    "time": last_word_in("timestamp", "time", "datetime", "date", "ts"),
}
_FITS = {"value": guesses.holds_numbers, "time": guesses.holds_times}


@dataclass(frozen=True)
class ReadOptions(options.Options):
    """The options for reading user-item tables. docs/sources.md describes each of them."""

    user_column: str | int | None
    item_column: str | int | None
    value_column: str | int | None
    time_column: str | int | None
    split_column: str | int | None
    format: TextFormat
    header: bool | None
    decimal: str | None
    day_first: bool | None
    weight_column: str | int | None = None

    @property
    def weighs_by_value(self) -> bool:
        return self.weight_column is not None and self.weight_column in ("value", self.value_column)

    def check(self) -> None:
        check_choices(self.spec().roles)
        options.optional_flag("header", self.header)
        options.optional_flag("day_first", self.day_first)
        options.one_of("format", self.format, TextFormat)
        options.one_of("decimal", self.decimal, Literal[".", ",", None])

    def spec(self, unneeded: tuple[str, ...] = ()) -> TableSpec:
        """The roles to read. Those in `unneeded` are recognised, but their cells are not read."""

        def role(name: str, kind: Kind) -> Role:
            choice = getattr(self, f"{name}_column")
            headers = [usual + ending for usual in USUAL_NAMES[name] for ending in ("id", "")]
            is_by_row = name == "time" and choice == "row"
            if is_by_row:  # a column that really has this name is still read
                headers, choice = ["row"], None
            hints = last_word_in() if is_by_row else _HINTS.get(name, last_word_in())
            is_required, is_needed = name in _IDS, name not in unneeded
            return Role(name, kind, headers, choice, is_required, hints, _FITS.get(name), is_needed)

        roles = [role("user", "id"), role("item", "id"), role("value", "number")]
        roles += [role("time", "time"), role("split", "text")]
        if self.weight_column not in (None, "none") and not self.weighs_by_value:
            roles.append(Role("weight", "number", [], self.weight_column))
        return TableSpec(
            roles,
            self._in_order,
            needs_names=True,
            header=self.header,
            format=self.format,
            decimal=self.decimal,
            day_first=self.day_first,
        )

    def _in_order(self, table: Table, found: Positions, free: list[int]) -> Positions:
        """User, item, value and time, except that a column of times may stand anywhere."""
        user, item, third, fourth = range(table.index_columns, table.index_columns + 4)
        if self.user_column is None and self.item_column is None:
            is_guess, found = "user" not in found, in_order(_IDS, found, free)
            is_usual = (found.get("user"), found.get("item")) == (user, item)
        else:
            is_guess, is_usual, found = False, True, {"user": user, "item": item} | found
        if not all(found.get(role, table.width) < table.width for role in _IDS):
            return found
        rest = [at for at in range(user, table.width) if at not in found.values()]
        if is_guess:
            guesses.check_ids(table, {role: found[role] for role in _IDS}, rest)

        times = [at for at in rest if guesses.holds_times(table.sample(at))]
        value = time = None
        if is_usual and third < table.width:
            value, time = (third, fourth) if _are_values(table.sample(third)) else (None, third)
        elif not is_usual and (after := found["item"] + 1) in rest:
            # What follows the item may as well be a category, so take only clear ratings.
            cells = table.sample(after)
            value = after if guesses.holds_ratings(cells) and {"", "0"}.isdisjoint(cells) else None
        # A column of whole numbers in the usual place may be a counter, which orders the rows too.
        if times and not (time in rest and (time in times or _are_whole(table, time))):
            time = times[0]
        if self.value_column is None and value in rest:
            found["value"] = value
        if self.time_column is None and time in rest and time not in found.values():
            found["time"] = time
        return found


def _are_values(cells: list[str]) -> bool:
    small = [cell for cell in cells if is_number(cell) and not _TIMESTAMP.match(cell)]
    return 2 * len(small) > len(cells)


def _are_whole(table: Table, at: int) -> bool:
    cells = table.sample(at)
    return guesses.holds_numbers(cells) and not guesses.holds_fractions(cells)
