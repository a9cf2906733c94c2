"""Reads the text files of one TU data set (Morris et al. 2020), and checks that they agree."""

import math
from dataclasses import dataclass
from decimal import Decimal
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...errors import DataError
from ...io.archives import File, is_container, list_files
from ...io.number_files import locate_row, numbers_text, parse_file, parse_numbers, require_whole
from ...ops.offsets import starts_of

# float64, or Python's numbers for labels that are too large for float64 to tell apart.
Table = NDArray[Any]

_EDGES = "_a.txt"
_MOST_EMPTY_GRAPHS = 1 << 16
_EXACT_BELOW = 2**53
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
        later_pairs: For each file of temporal labels, how many pairs of time and label follow the
            first of their line. Its table holds only the first label of each line.
    """

    edges: NDArray[np.int64]
    graph_of_node: NDArray[np.int64]
    num_graphs: int
    tables: dict[str, Table]
    later_pairs: dict[str, int]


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
    tables: dict[str, Table] = {}
    later_pairs: dict[str, int] = {}
    for role in filter(files.__contains__, _OPTIONAL):
        if role.endswith("labels"):
            tables[role], later = _read_labels(files[role])
            later_pairs |= {role: later} if later else {}
        else:
            tables[role] = parse_file(files[role], *numbers_text(files[role]))
    graph_of_node = _read_numbers(files["graph_indicator"], 1, None, "graph")[:, 0]
    edges = _read_numbers(files["a"], 2, len(graph_of_node), "node")
    graphs = graph_of_node[edges]
    if len(across := np.flatnonzero(graphs[:, 0] != graphs[:, 1])):
        first, second = graphs[across[0]] + 1
        raise DataError(
            f"{locate_row(files['a'], across[0])}: the edge joins graphs {first} and {second}. "
            f"Check it against {files['graph_indicator'].name.name}."
        )
    # Graphs with no nodes show only in the labels.
    labelled = [len(table) for role, table in tables.items() if role.startswith("graph")]
    named = int(graph_of_node.max(initial=-1)) + 1
    num_graphs = max([named, *labelled])
    if num_graphs == len(graph_of_node) >= 2 * named > 2:
        num_graphs = named  # a line for each node is a mistake, and not so many empty graphs
    rows = {"node": len(graph_of_node), "edge": len(edges), "graph": num_graphs}
    for role, table in tables.items():
        if len(table) != rows[of := role.partition("_")[0]]:
            raise DataError(
                f"{files[role].origin} has {len(table):,} lines, but there are {rows[of]:,} "
                f"{of}s. It needs one line for each, and no header."
            )
        if role.endswith("labels") and role != "graph_labels":
            require_whole(files[role], table.astype(np.float64, copy=False))
    if "graph_labels" in tables:
        _require_int64(files["graph_labels"], tables["graph_labels"])
    if not labelled and num_graphs > len(graph_of_node) + _MOST_EMPTY_GRAPHS:
        raise DataError(
            f"{files['graph_indicator'].origin} names graph {num_graphs:,}, but has only "
            f"{len(graph_of_node):,} nodes. Number the graphs from 1, without gaps."
        )
    return TUFiles(edges, graph_of_node, num_graphs, tables, later_pairs)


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
    table = parse_file(file, *numbers_text(file))
    if len(table) and table.shape[1] != width:
        raise DataError(f"{file.origin} has {table.shape[1]} numbers a line, but needs {width}.")
    table = table.reshape(-1, width)
    require_whole(file, table)
    limit = 2**31 if limit is None else limit
    if len(outside := np.argwhere((table < 1) | (table > limit))):
        raise DataError(
            f"{locate_row(file, outside[0][0])}: there is no {of} {table[*outside[0]]:.0f}. "
            f"The format numbers {of}s from 1" + (f", here to {limit:,}." if of == "node" else ".")
        )
    return table.astype(np.int64) - 1


def _require_int64(file: File, labels: Table) -> None:
    """Classes are reported under their labels, as int64. Fractions are no classes."""
    if labels.dtype != object or not are_classes(labels):
        return
    for row, column in np.argwhere(np.isfinite(labels.astype(np.float64))):
        if not -(2**63) <= labels[row, column] < 2**63:
            raise DataError(
                f"{locate_row(file, row)}: the class {labels[row, column]} does not fit in int64. "
                "Renumber the classes, or give a regression target as graph_attributes."
            )


def are_classes(labels: Table) -> bool:
    """Whether all the graph labels that are known are whole numbers."""
    rounded = labels.astype(np.float64, copy=False)
    return not (rounded[np.isfinite(rounded)] % 1).any()


def _read_labels(file: File) -> tuple[Table, int]:
    """Return the exact labels, and how many later pairs were left out if they are temporal."""
    text, delimiter = numbers_text(file)
    later_pairs = 0
    try:
        table = parse_file(file, text, delimiter)
    except DataError:
        if (temporal := _first_labels(text, delimiter)) is None:
            raise
        text, later_pairs = temporal
        table = parse_numbers(text, delimiter)
    if (np.abs(table) >= _EXACT_BELOW).any():
        table = parse_numbers(text, delimiter, dtype=object, converters=_exact)
    return table, later_pairs


def _first_labels(text: str, delimiter: str | None) -> tuple[str, int] | None:
    """Read lines of one or more pairs of a time and a label, in order of time, or return None.

    The result is each line's first label, one to a line, and the number of later pairs.
    """
    rows = [line.split(delimiter) for line in text.split("\n") if line.strip()]
    pairs, odd = np.divmod([len(row) for row in rows], 2)
    if odd.any():
        return None
    try:
        times = parse_numbers("\n".join(chain(*rows)), delimiter).reshape(pairs.sum(), 2)[:, 0]
    except ValueError:
        return None
    is_in_order = np.diff(times, prepend=-np.inf) >= 0
    is_in_order[starts_of(pairs)] = True
    if not is_in_order.all():
        return None
    return "\n".join(row[1] for row in rows), int(pairs.sum()) - len(rows)


def _exact(cell: str) -> int | float:
    rounded = float(cell)
    return int(Decimal(cell)) if _EXACT_BELOW <= abs(rounded) < math.inf else rounded
