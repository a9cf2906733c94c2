"""Reads qrels, the table that says how relevant a document is to a query, as in BEIR and TREC."""

from collections.abc import Collection, Iterator

import pyarrow as pa
import pyarrow.compute as pc

from ...errors import DataError
from ...io.archives import File
from ...io.cells import NUMBER, first_row
from ...io.roles import Positions, Role, TableSpec, in_order
from ...io.table import Table
from ...io.table_reader import TableReader

_ENDINGS = ("id", "no", "")
_QUERIES = ("query", "q", "topic", "question", "claim")
_DOCUMENTS = ("corpus", "doc", "document", "d", "passage", "p")
_SCORES = ("score", "relevance", "rel", "grade", "label", "judgment", "judgement", "relevancy")
_ROLES = (
    Role("query", "id", [name + end for name in _QUERIES for end in _ENDINGS], is_required=True),
    Role(
        "document", "id", [name + end for name in _DOCUMENTS for end in _ENDINGS], is_required=True
    ),
    Role("score", "text", _SCORES, is_required=True),
)


class QrelsReader:
    """Reads the qrels of one source, whose queries have the ids `queries`."""

    def __init__(self, queries: Collection[str], notes: list[str]) -> None:
        self._queries = queries
        spec = TableSpec(_ROLES, _in_order, has_raw_quotes=True, has_options=False)
        self.tables = TableReader(spec, notes, [pa.chunked_array([list(queries)], pa.string())])

    def judgements(self, file: File) -> Iterator[tuple[str, str, str, float]]:
        """Yield the location, query id, document id and relevance grade of each row."""
        columns = self.tables.read(file)
        if not columns.positions:
            return
        table = columns.table
        query, document, score = (columns.cells[role.name].cast(pa.string()) for role in _ROLES)
        if table.delimiter == ";":  # such files come from places with a decimal comma
            score = pc.replace_substring(score, ",", ".")
        if (row := first_row(pc.invert(pc.match_substring_regex(score, NUMBER)))) is not None:
            raise DataError(
                f"{table.locate(row)}: expected a number as the score, not {score[row].as_py()!r}."
            )
        rows = zip(
            *(c.to_pylist() for c in (query, document, score.cast(pa.float64()))), strict=True
        )
        for row, (query_id, document_id, grade) in enumerate(rows):
            # Finding a line is slow, and only the error about an unknown query needs it.
            place = file.origin if query_id in self._queries else table.locate(row)
            yield place, query_id, document_id, grade


def _in_order(table: Table, found: Positions, free: list[int]) -> Positions:
    names = [role.name for role in _ROLES]
    spare = len(free) - len(set(names) - set(found))
    if spare == 1 and not found:  # TREC's format has a second column that nothing uses
        free = [free[0], *free[2:]]
    elif spare:
        raise table.refusal(
            "should have the three columns query-id, corpus-id and score, or TREC's four. Give "
            "it a header with those names."
        )
    return in_order(names, found, free)
