"""What a task wants of a table, and which columns the options and the header give it."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from .. import options
from ..errors import DataError
from .guesses import holds_numbers, id_columns, looks_wide
from .headers import fold_name, words_of
from .table import Table

Kind = Literal["id", "number", "time", "text"]
TextFormat = Literal["auto", "table", "lists", "matrix"]
Positions = dict[str, int]
# Places the roles that no option or name has placed. It gets the table, the roles placed so far,
# and the free columns that may hold ids.
Order = Callable[[Table, Positions, list[int]], Positions]

# A column with such a word describes the whole item or user, and not the row.
_AGGREGATES = {"avg", "average", "mean", "total", "num"}


@dataclass(frozen=True, eq=False)
class Role:
    """A column that a task can use. The option `<name>_column` chooses it.

    Attributes:
        headers: Its usual names as `fold_name` spells them, in order of preference.
        choice: The user's option: a name, a position, "none", or None to find the column.
        hints: Tells from its words whether a header such as "Book-Rating" may be the role's.
            It counts where no usual name is found, if `fits` accepts the column's first cells.
        is_needed: False if the column is to be recognised, but not read.
    """

    name: str
    kind: Kind
    headers: Sequence[str]
    choice: str | int | None = None
    is_required: bool = False
    hints: Callable[[Sequence[str]], bool] = lambda _: False
    fits: Callable[[Sequence[str]], bool] | None = None
    is_needed: bool = True

    def named(self, names: Sequence[str]) -> list[int]:
        """The columns that have the chosen name, or else the best of the usual names."""
        if self.choice == "none":
            return []
        if isinstance(self.choice, str) and self.choice in names:
            return [at for at, name in enumerate(names) if name == self.choice]
        folded = [fold_name(name) for name in names]
        wanted = [fold_name(self.choice)] if isinstance(self.choice, str) else self.headers
        best = next((name for name in wanted if name in folded), None)
        return [at for at, name in enumerate(folded) if name == best]

    def hinted(self, names: Sequence[str]) -> list[int]:
        words = [words_of(name) for name in names] if self.choice is None else []
        return [at for at, own in enumerate(words) if own and self.hints(own)]


def last_word_in(*nouns: str) -> Callable[[Sequence[str]], bool]:
    """Make a `Role.hints` that accepts a header whose last word, before any "id", is a noun."""

    def accepts(words: Sequence[str]) -> bool:
        last = re.sub(r"(?<=..)(id|idx|index|name)$", "", words[-1])
        if last in ("id", "idx", "index", "name", "no", "code", "key") and len(words) > 1:
            last = words[-2]
        return last in nouns and _AGGREGATES.isdisjoint(words)

    return accepts


def check_choices(roles: Sequence[Role]) -> None:
    for role in roles:
        if not isinstance(role.choice, str):
            options.optional_whole_number(f"{role.name}_column, if not a name,", role.choice, 0)


def in_order(roles: Sequence[str], found: Positions, free: Sequence[int]) -> Positions:
    """Give the `roles` that are not yet `found` the first of the `free` columns."""
    return found | dict(zip((role for role in roles if role not in found), free, strict=False))


@dataclass(frozen=True)
class TableSpec:
    """A task's roles, and the user's options for reading. docs/sources.md describes those.

    Attributes:
        order: Places the roles in a table with no header. By default the required ones come first.
        needs_names: Whether a header must name the required roles. If not, `order` places them.
        has_raw_quotes: Whether a tab-separated cell may start with a quote that quotes nothing.
        has_options: False for a task with no column options. Its columns are not checked against
            guesses, and each of its rows must have a number, which tells it from a header.
        takes_any_id: True if the ids are only looked up, so that one like "NA" can do no harm.
        is_keyed: Whether each id has one row, so that a JSON object may map ids to their rows.
        has_long_texts: Whether a quoted cell may run over several lines. That is noted.
    """

    roles: Sequence[Role]
    order: Order | None = None
    needs_names: bool = False
    header: bool | None = None
    format: TextFormat = "table"
    decimal: str | None = None
    day_first: bool | None = None
    has_raw_quotes: bool = False
    has_options: bool = True
    takes_any_id: bool = False
    is_keyed: bool = False
    has_long_texts: bool = False

    @property
    def required(self) -> list[Role]:
        return [role for role in self.roles if role.is_required]

    def is_header(self, cells: Sequence[str]) -> bool:
        """Whether `cells` name every required role, and at least one of them by a usual name."""
        if self.header is False or not any(role.named(cells) for role in self.required):
            return False
        return all(role.named(cells) or role.hinted(cells) for role in self.required)

    def positions(self, table: Table, known: Positions | None = None) -> Positions:
        """Find each role's column: by the options, then by name, and then by order.

        Args:
            known: Positions that an earlier file of the same layout has settled.
        """
        found = (known or {}) | self._chosen(table)
        if table.names is not None:
            found |= self._by_name(table, table.names, found)
        missing = [role.name for role in self.required if role.name not in found]
        if missing and table.header is not None and self.needs_names:
            hint = " Give the index a name if it holds ids." if table.unread_index else ""
            if looks_wide(table) or (table.width > 2 and holds_numbers(table.header[1:])):
                hint += " If it is a matrix, set format='matrix'."
            raise DataError(
                f"{table.origin} has no {missing[0]} column among {list(table.header)[:40]}. Set "
                f"{missing[0]}_column to one of them, or header=False if that row is data.{hint}"
            )
        if missing or table.names is None:
            taken = set(found.values())
            free = [at for at in range(table.index_columns, table.width) if at not in taken]
            if missing and self.has_options:
                free = id_columns(table, free, missing)
            if self.order is None or table.declared.format:
                found = in_order(missing, found, free)
            else:
                found = self.order(table, found, free)
        return self._checked(table, found)

    def _chosen(self, table: Table) -> Positions:
        found = {}
        for role in self.roles:
            if isinstance(role.choice, int):
                found[role.name] = role.choice
            elif role.choice not in (None, "none"):
                if not (named := role.named(table.names or ())):
                    among = (
                        f" among {list(table.names)}" if table.names else ", as it has no header"
                    )
                    raise table.refusal(
                        f"has no column {role.choice!r}{among}. Set {role.name}_column to a name "
                        "in the header, or to a position from 0."
                    )
                found[role.name] = _only(role, named, table)
        return found

    def _by_name(self, table: Table, names: Sequence[str], chosen: Positions) -> Positions:
        found: Positions = {}
        unplaced = [role for role in self.roles if role.choice is None and role.name not in chosen]
        for role in unplaced:
            named = [at for at in role.named(names) if at not in chosen.values()]
            if role.kind == "time" and [fold_name(names[at]) for at in named] == ["time"]:
                # Beside a date, it is the time of day.
                named += [at for at, name in enumerate(names) if fold_name(name) == "date"]
            if named:
                found[role.name] = _only(role, named, table)
        for role in (role for role in unplaced if role.name not in found and role.is_needed):
            taken = {*chosen.values(), *found.values()}
            hinted = [at for at in role.hinted(names) if at not in taken]
            hinted = [at for at in hinted if role.fits is None or role.fits(table.sample(at))]
            if len(hinted) == 1 or (hinted and role.is_required):
                found[role.name] = _only(role, hinted, table)
        return found

    def _checked(self, table: Table, found: Positions) -> Positions:
        wanted = [role.name for role in self.required]
        if (
            any(role not in found for role in wanted)
            or max(found.values(), default=0) >= table.width
        ):
            raise table.refusal(
                f"has {table.width} column(s): too few columns for {' and '.join(wanted)} where "
                "they are expected. Columns count from 0, and in files are separated by commas, "
                "semicolons, tabs or spaces."
                + (" For a list on each line, set format='lists'." if self.format == "auto" else "")
            )
        if len(set(found.values())) < len(found):
            raise DataError(f"{table.origin}: one column has two roles, in {found}. Name each.")
        return {role.name: found[role.name] for role in self.roles if role.name in found}


def _only(role: Role, positions: list[int], table: Table) -> int:
    if len(positions) > 1 and role.is_needed:
        names = [(table.names or ())[at] for at in positions]
        raise DataError(
            f"{table.origin} has several {role.name} columns: {names}. "
            f"Set {role.name}_column to a name, or to a position from 0."
        )
    return positions[0]
