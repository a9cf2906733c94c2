"""Edges from delimited text: two columns of nodes, or head, relation and tail."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from freshbatch import options
from freshbatch.errors import DataError
from freshbatch.sources.archives import File
from freshbatch.sources.cells import first_row
from freshbatch.sources.columns import USUAL_NAMES
from freshbatch.sources.delimited import DelimitedText
from freshbatch.sources.headers import fold_name, is_number, starts_with_header
from freshbatch.sources.link_blocks import BIPARTITE, PLAIN, Block
from freshbatch.sources.text import read_text

# Most telling first. Single letters are left out: they are as likely to be nodes.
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
_PERCENT_COMMENTS = re.compile(rb"(%([ %].*)?\n)+")  # as KONECT and Matrix Market write them


@dataclass(frozen=True)
class EdgeColumns:
    head_column: str | int | None
    relation_column: str | int | None
    tail_column: str | int | None
    header: bool | None
    bipartite: bool | None

    def __post_init__(self) -> None:
        for role in _NAMES:
            if not isinstance(self.choice(role), str):
                options.optional_whole_number(f"{role}_column, if no name,", self.choice(role), 0)
        for name in ("header", "bipartite"):
            if getattr(self, name) is not None:
                options.flag(name, getattr(self, name))

    def choice(self, role: str) -> str | int | None:
        choice: str | int | None = getattr(self, f"{role}_column")
        return choice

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


class EdgeFileReader:
    """Reads the files of one source, training first. What that shows holds for the others."""

    def __init__(self, settings: EdgeColumns, notes: list[str]) -> None:
        self._settings, self._notes = settings, notes
        self._is_first = True
        self._header: list[str] | None = None
        self._is_bipartite = bool(settings.bipartite)

    def read(self, file: File, part: str) -> list[Block]:
        data, name = read_text(file), file.origin
        if comments := _PERCENT_COMMENTS.match(data):
            data = re.sub(rb"(?m)^%", b"#", comments[0]) + data[comments.end() :]
        text = DelimitedText(data, name, self._settings.is_header)
        if not text.sample:
            return []
        if text.title_lines:
            self._notes.append(
                f"Lines above the table in {name}, skipped as a title: {text.title_lines}."
            )
        first = text.sample[0]
        has_header = self._has_header(text)
        # A separator at the end of each line makes no column.
        width = 1 + max(at for row in text.sample for at, cell in enumerate(row) if cell)
        positions = self._positions(first[:width], has_header, name)
        columns = dict(zip(positions, text.read([*positions.values()], has_header), strict=True))
        for role, column in columns.items():
            if (row := first_row(pc.equal(column, ""))) is not None:
                raise DataError(
                    f"{text.locate(row)}: the {role} is empty. Mend or remove the line."
                )
        if has_header:
            self._check_header(text, positions, columns)
        if self._is_first:
            self._learn_from_first(first if has_header else None, positions, columns, name)
        edge_type = BIPARTITE if self._is_bipartite else PLAIN
        head, tail, relation = columns["head"], columns["tail"], columns.get("relation")
        return [Block(name, part, edge_type, head, tail, relation)]

    def _has_header(self, text: DelimitedText) -> bool:
        first, *rows = text.sample
        if self._settings.header is not None:
            return self._settings.header
        if self._settings.is_header(first) or first == self._header:
            return True
        if not self._is_first or not rows or any(map(is_number, first)):
            return False
        if any(isinstance(self._settings.choice(role), str) for role in ("head", "tail")):
            return True  # so that the error lists the names that it does have
        return starts_with_header(text, (0, -1))

    def _positions(self, first: list[str], has_header: bool, name: str) -> dict[str, int]:
        settings, found = self._settings, {}
        is_plain = settings.relation_column == "none"
        for role in ("head", "tail") if is_plain else _NAMES:
            choice = settings.choice(role)
            at = settings.named(role, first) if has_header else None
            if isinstance(choice, str) and at is None:
                raise DataError(
                    f"{name} has no column {choice!r}; its first row is {first}. Set {role}_column "
                    "to a name in the header, or to a position from 0."
                )
            if (at := choice if isinstance(choice, int) else at) is not None:
                found[role] = at
        free = [at for at in range(len(first)) if at not in found.values()]
        missing = [role for role in ("head", "tail") if role not in found]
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
                f"{first}. Columns are separated by commas, semicolons, tabs or spaces, and count "
                "from 0."
            )
        if len(set(found.values())) < len(found):
            raise DataError(f"{name}: one column has two roles, in {found}. Name each column.")
        return found

    def _check_header(
        self, text: DelimitedText, positions: dict[str, int], columns: dict[str, pa.ChunkedArray]
    ) -> None:
        header = text.sample[0]
        repeats = (pc.equal(columns[role], header[positions[role]]) for role in ("head", "tail"))
        if (row := first_row(pc.and_(*repeats))) is not None:
            raise DataError(f"{text.locate(row)}: the header stands here again. Remove the line.")
        unread = [cell for at, cell in enumerate(header) if cell and at not in positions.values()]
        if unread and self._is_first:
            self._notes.append(f"Columns of {text.name} that are not read: {unread}.")

    def _learn_from_first(
        self,
        header: list[str] | None,
        positions: dict[str, int],
        columns: dict[str, pa.ChunkedArray],
        name: str,
    ) -> None:
        settings = self._settings
        self._is_first, self._header = False, header
        if header and settings.bipartite is None:  # user 7 is not item 7
            head, tail = (fold_name(header[positions[role]]) for role in ("head", "tail"))
            self._is_bipartite = head.startswith(tuple(_USERS)) and tail.startswith(tuple(_ITEMS))
        is_said = settings.relation_column is not None or (
            header and settings.named("relation", header) is not None
        )
        if "relation" in columns and not is_said and not _are_triples(**columns):
            raise DataError(
                f"{name} has three columns, but the second does not look like relations. Set "
                "relation_column=1 if it is, relation_column=2 if the relation comes last, or "
                "relation_column='none' if the third is a weight or a time."
            )


def _are_triples(head: pa.ChunkedArray, relation: pa.ChunkedArray, tail: pa.ChunkedArray) -> bool:
    """Heads have more in common with tails than with relations, in their values and their looks."""
    heads, relations, tails = (set(pc.unique(c).to_pylist()) for c in (head, relation, tail))
    if not heads:
        return True
    with_relations, with_tails = (len(heads & o) / len(heads | o) for o in (relations, tails))
    if with_relations or with_tails:
        return with_tails >= with_relations
    return not all(map(is_number, tails)) or len(relations) <= len(tails)
