"""The roles of an edge list, and their order where no header names them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from ... import options
from ...io import guesses
from ...io.headers import USUAL_NAMES, fold_name
from ...io.roles import Positions, Role, TableSpec, check_choices, in_order
from ...io.table import Table

LABEL_NAMES = ("label", "labels")
ROLES = ("head", "relation", "tail")

# Each role's names are in order of preference. Single letters are left out, because they are as
# likely to be the ids of nodes.
_USERS, _ITEMS = ([n for n in USUAL_NAMES[role] if len(n) > 1] for role in ("user", "item"))
_HEADS = ("head", "source", "src", "from", "subject", "start", "node1", "id1", *_USERS)
_RELATIONS = ("relation", "rel", "predicate", "relationship", "relationtype", "edgetype")
_TAILS = ("tail", "target", "dst", "destination", "to", "object", "end", "node2", "id2", *_ITEMS)
_ENDINGS = ("", "id", "node", "nodeid", "entity", "entityid", "name")
_NO_NODES = (*LABEL_NAMES, *USUAL_NAMES["value"], *USUAL_NAMES["time"])
_TYPES = re.compile(r"(edge|link|rel|relation|relationship|interaction|e)?(type|kind)(id)?")
_ENDS = ("head", "tail")


@dataclass(frozen=True)
class EdgeColumns(options.Options):
    """The options for reading edges. docs/sources.md describes each of them."""

    head_column: str | int | None
    relation_column: str | int | None
    tail_column: str | int | None
    header: bool | None
    bipartite: bool | None

    def check(self) -> None:
        check_choices(self.spec().roles)
        options.optional_flag("header", self.header)
        options.optional_flag("bipartite", self.bipartite)

    def spec(self) -> TableSpec:
        head, relation, tail = (
            [name + ending for name in names for ending in _ENDINGS]
            for names in (_HEADS, _RELATIONS, _TAILS)
        )
        roles = [
            Role("head", "id", head, self.head_column, is_required=True),
            Role("relation", "id", relation, self.relation_column, hints=_is_type, fits=_are_types),
            Role("tail", "id", tail, self.tail_column, is_required=True),
        ]
        return TableSpec(roles, self.in_order, header=self.header)

    def is_bipartite(self, table: Table, positions: Positions) -> bool:
        """Unless the option or the file says, by the names of the columns: user 7 is not item 7."""
        # What a file declares is about its first two columns, which may be head and relation.
        declared = None if positions.get("relation") == 1 else table.declared.bipartite
        for said in (self.bipartite, declared):
            if said is not None:
                return said
        if not table.names:
            return False
        head, tail = (fold_name(table.names[positions[role]]) for role in _ENDS)
        return head.startswith(tuple(_USERS)) and tail.startswith(tuple(_ITEMS))

    def in_order(self, table: Table, found: Positions, free: list[int]) -> Positions:
        """Head and tail, with the relation between them if there is a column to spare."""
        missing = [role for role in _ENDS if role not in found]
        while table.names and len(free) > len(missing):
            if fold_name(table.names[free[-1]]) not in _NO_NODES:
                break
            free = free[:-1]
        has_spare = self.relation_column != "none" and "relation" not in found
        if not missing or not has_spare or len(free) <= len(missing):
            placed = in_order(_ENDS, found, free)
            if not found and len(placed) == len(_ENDS):
                guesses.check_ids(table, placed, free[len(_ENDS) :], may_be_matrix=False)
            return placed
        if len(free) + len(found.keys() & {*ROLES}) > len(ROLES):
            raise table.refusal(
                f"has {table.width} columns. Set head_column and tail_column, and relation_column "
                "if there is one."
            )
        is_numeric = all(cell.isdigit() for at in free for cell in table.sample(at))
        if table.declared.sizes == 1 and is_numeric and not found:
            return _openke_order(table, free)
        return in_order(ROLES, found, free)


def _openke_order(table: Table, free: list[int]) -> Positions:
    """OpenKE writes the number of rows, and then head, tail and relation."""
    _, tails, relations = (len(column.unique()) for column in table.read(free))
    if relations > 2 * tails:
        raise table.refusal(
            "starts with a count, like OpenKE's files of head, tail and relation, but its last "
            "column does not look like relations. Set relation_column to 1, 2 or 'none'."
        )
    return in_order(("head", "tail", "relation"), {}, free)


def _is_type(words: Sequence[str]) -> bool:
    return _TYPES.fullmatch("".join(words)) is not None


def _are_types(cells: Sequence[str]) -> bool:
    """Gephi's column Type says whether an edge is directed, and not which relation it has."""
    return "" not in cells and not {"directed", "undirected"} & {cell.lower() for cell in cells}
