"""Reads one column of a file: the ids or the texts that a trained model is asked about."""

from typing import Any

from ..errors import DataError
from .archives import File
from .headers import USUAL_NAMES
from .roles import Role, TableSpec
from .table_reader import TableReader
from .text import read_text

_TABLE_SUFFIXES = {".csv", ".tsv", ".json", ".jsonl", ".parquet"}


def read_entries(file: File, role: str, notes: list[str]) -> list[Any]:
    """A table's column for `role`, such as "item" or "claim". Any other file gives its lines."""
    if _TABLE_SUFFIXES.isdisjoint(suffix.lower() for suffix in file.name.suffixes):
        lines = (line.strip() for line in read_text(file).decode().split("\n"))
        return [line for line in lines if line]
    names = [name + ending for name in USUAL_NAMES.get(role, [role]) for ending in ("id", "")]
    column = Role(role, "id", [*names, "id"], is_required=True)
    if role == "claim":
        column = Role(role, "text", ["claim", "text", "query"], is_required=True)
    reader = TableReader(TableSpec([column], needs_names=True, takes_any_id=True), notes)
    try:
        columns = reader.read(file)
    except DataError as error:
        raise DataError(
            f"{error} This file has no options for reading: give it a column named {role}, or save "
            f"it as .txt with one {role} on each line."
        ) from error
    reader.note_unread(columns.table, columns.unread)
    entries: list[Any] = columns.cells[role].to_pylist()
    return entries
