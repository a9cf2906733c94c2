"""Reads one column of a file: the ids or the texts that a trained model is asked about."""

from typing import Any

from .archives import File
from .headers import USUAL_NAMES
from .roles import Kind, Role, TableSpec
from .table_reader import TableReader
from .text import read_text

_TABLE_SUFFIXES = {".csv", ".tsv", ".json", ".jsonl", ".parquet"}


def read_ids(file: File, role: str, notes: list[str]) -> list[Any]:
    """The ids of a file with one on each line, or of a table with a column named for `role`."""
    names = [name + ending for name in USUAL_NAMES.get(role, [role]) for ending in ("id", "")]
    return _read_column(file, role, "id", [*names, "id"], notes)


def read_texts(file: File, notes: list[str]) -> list[Any]:
    """The texts of a table with a column such as "claim", or else the lines of the file."""
    if _TABLE_SUFFIXES & {suffix.lower() for suffix in file.name.suffixes}:
        return _read_column(file, "claim", "text", ["claim", "text", "query"], notes)
    return [line.strip() for line in read_text(file).decode().split("\n") if line.strip()]


def _read_column(
    file: File, name: str, kind: Kind, headers: list[str], notes: list[str]
) -> list[Any]:
    reader = TableReader(
        TableSpec(
            [Role(name, kind, headers, is_required=True)], needs_names=True, takes_any_id=True
        ),
        notes,
    )
    columns = reader.read(file)
    reader.note_unread(columns.table, columns.unread)
    cells: list[Any] = columns.cells[name].to_pylist()
    return cells
