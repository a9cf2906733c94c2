"""Finds which columns of a file or an item set hold the heads, relations and tails."""

from collections.abc import Sequence
from dataclasses import dataclass

from ... import options
from ...errors import DataError
from ...io.headers import USUAL_NAMES, fold_name

LABEL_NAMES = ("label", "labels")

# Each role's names are in order of preference. Single letters are left out, because they are as
# likely to be the ids of nodes.
_USERS, _ITEMS = ([n for n in USUAL_NAMES[role] if len(n) > 1] for role in ("user", "item"))
_NAMES = {
    "head": ("head", "source", "src", "from", "subject", "start", "node1", "id1", *_USERS),
    "relation": ("relation", "rel", "predicate", "relationship", "relationtype", "edgetype"),
    "tail": (
        "tail",
        "target",
        "dst",
        "destination",
        "to",
        "object",
        "end",
        "node2",
        "id2",
        *_ITEMS,
    ),
}
_ENDINGS = ("", "id", "node", "nodeid", "entity", "entityid", "name")
_NO_NODES = (*LABEL_NAMES, *USUAL_NAMES["value"], *USUAL_NAMES["time"])


@dataclass(frozen=True)
class EdgeColumns(options.Options):
    head_column: str | int | None
    relation_column: str | int | None
    tail_column: str | int | None
    header: bool | None
    bipartite: bool | None

    def check(self) -> None:
        for role in _NAMES:
            if not isinstance(self.choice(role), str):
                options.optional_whole_number(f"{role}_column, if no name,", self.choice(role), 0)
        options.optional_flag("header", self.header)
        options.optional_flag("bipartite", self.bipartite)

    def choice(self, role: str) -> str | int | None:
        columns = {
            "head": self.head_column,
            "relation": self.relation_column,
            "tail": self.tail_column,
        }
        return columns[role]

    def named(self, role: str, cells: Sequence[str]) -> int | None:
        """Where `cells`, taken as a header, have the role's column."""
        choice, folded = self.choice(role), [fold_name(cell) for cell in cells]
        if isinstance(choice, str) and choice in cells:
            return cells.index(choice)
        usual = [name + ending for name in _NAMES[role] for ending in _ENDINGS]
        wanted = [fold_name(choice)] if isinstance(choice, str) else usual
        return next((folded.index(name) for name in wanted if name in folded), None)

    def is_header(self, cells: Sequence[str]) -> bool:
        if self.header is False or not cells or cells[0].startswith("#"):
            return False
        return all(self.named(role, cells) is not None for role in ("head", "tail"))

    def positions(self, first: list[str], has_header: bool, name: str) -> dict[str, int]:
        """Each role's place in the row `first`. Those not named or chosen stand in order."""
        found = {}
        is_plain = self.relation_column == "none"
        for role in ("head", "tail") if is_plain else _NAMES:
            choice = self.choice(role)
            at = self.named(role, first) if has_header else None
            if isinstance(choice, str) and at is None:
                raise DataError(
                    f"{name} has no column {choice!r}; its first row is {first}. Set {role}_column "
                    "to a name in the header, or to a position from 0."
                )
            if (at := choice if isinstance(choice, int) else at) is not None:
                found[role] = at
        free = [at for at in range(len(first)) if at not in found.values()]
        missing = [role for role in ("head", "tail") if role not in found]
        while has_header and len(free) > len(missing) and fold_name(first[free[-1]]) in _NO_NODES:
            free.pop()
        if missing and not is_plain and "relation" not in found and len(free) > len(missing):
            if len(first) > 3:
                raise DataError(
                    f"{name} has {len(first)} columns, starting {first}. Set head_column and "
                    "tail_column, and relation_column if there is one."
                )
            missing = [role for role in _NAMES if role not in found]
        found |= dict(zip(missing, free, strict=False))
        if len(free) < len(missing) or max(found.values()) >= len(first):
            raise DataError(
                f"{name} has too few columns for a head and a tail where they are expected: "
                f"{first}. Columns count from 0, and in files are separated by commas, "
                "semicolons, tabs or spaces."
            )
        if len(set(found.values())) < len(found):
            raise DataError(f"{name}: one column has two roles, in {found}. Name each column.")
        return found

    def is_bipartite(self, header: Sequence[str] | None, positions: dict[str, int]) -> bool:
        """Unless the option says, by the names of the columns: user 7 is not item 7."""
        if self.bipartite is not None or not header:
            return bool(self.bipartite)
        head, tail = (fold_name(header[positions[role]]) for role in ("head", "tail"))
        return head.startswith(tuple(_USERS)) and tail.startswith(tuple(_ITEMS))
