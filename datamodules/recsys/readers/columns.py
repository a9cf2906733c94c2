"""Finds which columns of a table hold the users, the items, the values, the times and the split."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from ... import options
from ...errors import DataError
from ...io.delimited import DelimitedText
from ...io.headers import USUAL_NAMES, fold_name, is_number, starts_with_header

TextFormat = Literal["auto", "table", "lists"]

_REQUIRED = ("user", "item")
# Matches a number that is too long for a rating or a count, or a date such as 03.04.2020.
_TIMESTAMP = re.compile(r"\d{8}|\d+\.\d\d?\.\d")


@dataclass(frozen=True)
class ReadOptions(options.Options):
    user_column: str | int | None
    item_column: str | int | None
    value_column: str | int | None
    time_column: str | int | None
    split_column: str | int | None
    format: TextFormat
    header: bool | None
    decimal: str | None
    day_first: bool | None

    def check(self) -> None:
        for role, choice in self.choices.items():
            if not isinstance(choice, str):
                options.optional_whole_number(f"{role}_column, if not a name,", choice, 0)
        options.optional_flag("header", self.header)
        options.optional_flag("day_first", self.day_first)
        options.one_of("format", self.format, TextFormat)
        options.one_of("decimal", self.decimal, Literal[".", ",", None])

    @property
    def choices(self) -> dict[str, str | int | None]:
        return {
            "user": self.user_column,
            "item": self.item_column,
            "value": self.value_column,
            "time": self.time_column,
            "split": self.split_column,
        }

    def is_header(self, cells: Sequence[str]) -> bool:
        """Whether `cells` name both a user and an item column."""
        return self.header is not False and all(self._named(role, cells) for role in _REQUIRED)

    def by_name(self, names: Sequence[str], origin: str) -> dict[str, int]:
        """Each role's position among the columns `names`."""
        positions = {}
        for role, choice in self.choices.items():
            found = [choice] if isinstance(choice, int) else self._named(role, names)
            if choice is None:
                found = [at for at in found if at not in self._chosen_positions(names)]
            if (
                role == "time"
                and choice is None
                and [fold_name(names[at]) for at in found] == ["time"]
            ):
                # Beside a date, it is the time of day.
                found += [at for at, name in enumerate(names) if fold_name(name) == "date"]
            if len(found) > 1:
                raise DataError(
                    f"{origin} has several {role} columns: {[names[at] for at in found]}. "
                    f"Set {role}_column to a name, or to a position from 0."
                )
            if found:
                positions[role] = found[0]
            elif role in _REQUIRED or choice not in (None, "none"):
                problem = f"no {role} column" if choice is None else f"no column {choice!r}"
                raise DataError(
                    f"{origin} has {problem} among {list(names)}. Set {role}_column to one of "
                    "them, or header=False if that row is data."
                )
        return _checked(positions, len(names), origin)

    def by_position(self, sample: Sequence[Sequence[str]], origin: str) -> dict[str, int]:
        """Each role's position in a table with no header: user, item, then value and time."""
        positions: dict[str, int] = {}
        for role, choice in self.choices.items():
            if isinstance(choice, int):
                positions[role] = choice
            elif choice not in (None, "none"):
                raise DataError(
                    f"{origin} has no header with the column {choice!r}; its first row is "
                    f"{list(sample[0])}. Set {role}_column to a position from 0."
                )
        for position, role in enumerate(_REQUIRED):
            positions.setdefault(role, position)
        third = [row[2] for row in sample if len(row) > 2]
        for at, role in enumerate(("value", "time") if _are_values(third) else ("time",), 2):
            if self.choices[role] is None and at < len(sample[0]) and at not in positions.values():
                positions[role] = at
        return _checked(positions, len(sample[0]), origin)

    def has_header(self, text: DelimitedText) -> bool:
        """Whether the first row names the columns."""
        if self.header is not None:
            return self.header
        first = text.sample[0]
        named = [role for role in _REQUIRED if self._named(role, first)]
        if len(named) == 2 or (named and not any(map(is_number, first))):
            return True
        return starts_with_header(text, (0, 1))

    def _named(self, role: str, names: Sequence[str]) -> list[int]:
        choice = self.choices[role]
        if choice == "none":
            return []
        if isinstance(choice, str):
            exact = [at for at, name in enumerate(names) if name == choice]
            return exact or [
                at for at, name in enumerate(names) if fold_name(name) == fold_name(choice)
            ]
        folded = [fold_name(name) for name in names]
        for usual in USUAL_NAMES[role]:
            for spelling in (usual + "id", usual):
                if spelling in folded:
                    return [at for at, name in enumerate(folded) if name == spelling]
        return []

    def _chosen_positions(self, names: Sequence[str]) -> set[int]:
        chosen = {role: choice for role, choice in self.choices.items() if choice is not None}
        return {
            at
            for role, choice in chosen.items()
            for at in ([choice] if isinstance(choice, int) else self._named(role, names))
        }


def _are_values(cells: Sequence[str]) -> bool:
    small = [cell for cell in cells if is_number(cell) and not _TIMESTAMP.match(cell)]
    return 2 * len(small) > len(cells)


def _checked(positions: dict[str, int], width: int, origin: str) -> dict[str, int]:
    for role, position in positions.items():
        if position >= width:
            raise DataError(
                f"{origin} has {width} column(s), so none at position {position} for the {role}. "
                "Columns are separated by commas, semicolons, tabs or spaces, and count from 0."
            )
    if len(set(positions.values())) < len(positions):
        raise DataError(f"{origin}: one column has two roles, in {positions}. Name each column.")
    return positions
