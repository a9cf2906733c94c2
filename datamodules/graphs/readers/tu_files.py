"""Reads the text files of one TU data set (Morris et al. 2020), and checks that they agree."""

import io
import re
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ...errors import DataError
from ...io.archives import File, is_container, list_files
from ...io.text import read_text

Table = NDArray[np.float64]

_EDGES = "_a.txt"
_MOST_EMPTY_GRAPHS = 1 << 16
_OPTIONAL = [
    f"{of}_{kind}" for of in ("node", "edge", "graph") for kind in ("labels", "attributes")
]
ROLES = ("a", "graph_indicator", *_OPTIONAL)


@dataclass(frozen=True)
class TUFiles:
    """The content of the files, with nodes and graphs numbered from 0.

    Attributes:
        edges: int64 [edges, 2].
        graph_of_node: int64 [nodes].
        tables: The optional files that are there, such as "node_labels": [rows, columns].
    """

    edges: NDArray[np.int64]
    graph_of_node: NDArray[np.int64]
    num_graphs: int
    tables: dict[str, Table]


def find_sets(path: Path) -> list[dict[str, File]]:
    """Find the data sets in a folder or archive. Each maps roles, such as "a", to its files."""
    if not is_container(path):
        is_edges = path.name.lower().endswith(_EDGES)
        beside = [File.at(m) for m in path.parent.iterdir() if m.is_file()] if is_edges else []
        return [_roles(File.at(path), beside)] if is_edges else []
    files = list_files(path)
    return [_roles(file, files) for file in files if file.name.name.lower().endswith(_EDGES)]


def read_set(files: dict[str, File]) -> TUFiles:
    if "graph_indicator" not in files:
        wanted = files["a"].name.name[: -len(_EDGES)] + "_graph_indicator.txt"
        raise DataError(f"{files['a'].origin} needs {wanted} beside it, which is missing.")
    tables = {role: _read_table(files[role]) for role in _OPTIONAL if role in files}
    graph_of_node = _read_numbers(files["graph_indicator"], 1, None, "graph")[:, 0]
    edges = _read_numbers(files["a"], 2, len(graph_of_node), "node")
    graphs = graph_of_node[edges]
    if len(across := np.flatnonzero(graphs[:, 0] != graphs[:, 1])):
        first, second = graphs[across[0]] + 1
        raise DataError(
            f"{_locate(files['a'], across[0])}: the edge joins graphs {first} and {second}. "
            f"Check it against {files['graph_indicator'].name.name}."
        )
    # Graphs with no nodes show only in the labels.
    labelled = [len(table) for role, table in tables.items() if role.startswith("graph")]
    num_graphs = max([int(graph_of_node.max(initial=-1)) + 1, *labelled])
    rows = {"node": len(graph_of_node), "edge": len(edges), "graph": num_graphs}
    for role, table in tables.items():
        if len(table) != rows[of := role.partition("_")[0]]:
            raise DataError(
                f"{files[role].origin} has {len(table):,} lines, but there are {rows[of]:,} "
                f"{of}s. It needs one line for each, and no header."
            )
        if role.endswith("labels") and role != "graph_labels":
            _require_whole(files[role], table)
    if not labelled and num_graphs > len(graph_of_node) + _MOST_EMPTY_GRAPHS:
        raise DataError(
            f"{files['graph_indicator'].origin} names graph {num_graphs:,}, but has only "
            f"{len(graph_of_node):,} nodes. Number the graphs from 1, without gaps."
        )
    return TUFiles(edges, graph_of_node, num_graphs, tables)


def _roles(edges: File, files: list[File]) -> dict[str, File]:
    prefix = edges.name.name.lower().removesuffix("a.txt")
    return {
        name.removeprefix(prefix).removesuffix(".txt"): file
        for file in files
        if file.name.parent == edges.name.parent
        and (name := file.name.name.lower()).startswith(prefix)
        and name.endswith(".txt")
    }


def _read_numbers(file: File, width: int, limit: int | None, of: str) -> NDArray[np.int64]:
    table = _read_table(file)
    if len(table) and table.shape[1] != width:
        raise DataError(f"{file.origin} has {table.shape[1]} numbers a line, but needs {width}.")
    table = table.reshape(-1, width)
    _require_whole(file, table)
    limit = 2**31 if limit is None else limit
    if len(outside := np.argwhere((table < 1) | (table > limit))):
        raise DataError(
            f"{_locate(file, outside[0][0])}: there is no {of} {table[*outside[0]]:.0f}. "
            f"The format numbers {of}s from 1" + (f", here to {limit:,}." if of == "node" else ".")
        )
    return table.astype(np.int64) - 1


def _require_whole(file: File, table: Table) -> None:
    if len(odd := np.argwhere(~np.isfinite(table) | (table != np.floor(table)))):
        raise DataError(f"{_locate(file, odd[0][0])}: {table[*odd[0]]} is not a whole number.")


def _text(file: File) -> tuple[str, str | None]:
    """Return the text, stripped of trailing blanks and delimiters, and the delimiter it uses."""
    text = read_text(file).decode()
    if re.search(r"[ \t,;](?:\n|\Z)", text):
        text = "\n".join(line.rstrip(" \t,;") for line in text.split("\n"))
    return text, next((mark for mark in ";,\t" if mark in text), None)


def _read_table(file: File) -> Table:
    text, delimiter = _text(file)
    try:
        return _parse(text, delimiter)
    except ValueError as error:
        width = None
        for number, line in enumerate(text.split("\n"), 1):
            try:
                cells = _parse(line, delimiter).size
            except ValueError:
                cells = -1
            width = width or cells
            if cells == -1 or cells not in (0, width):
                wanted = f"{width} number(s)" if width > 0 else "numbers"
                raise DataError(
                    f"{file.origin}, line {number}: {line[:60]!r} is not {wanted} with commas "
                    "between them. TU files have no header, and a point as the decimal mark."
                ) from error
        raise DataError(f"{file.origin} cannot be read: {error}") from error


def _parse(text: str, delimiter: str | None) -> Table:
    with warnings.catch_warnings(action="ignore"):  # NumPy warns about an empty edge file.
        return np.loadtxt(
            io.StringIO(text), delimiter=delimiter, ndmin=2, comments=None, quotechar='"'
        )


def _locate(file: File, row: int) -> str:
    filled = [number for number, line in enumerate(_text(file)[0].split("\n"), 1) if line]
    return f"{file.origin}, line {filled[row]}"
