"""Finds and reads the files of a data set in the Open Graph Benchmark's raw layout."""

import os
import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import DataError
from .archives import File, is_container, list_files
from .number_files import locate_row, numbers_text, parse_file, require_whole
from .parts import SPLIT_SPELLINGS, existing_path
from .roles import TableSpec
from .table_reader import TableReader

_MARKS = ("raw/num-node-list", "raw/num-node-dict", "raw/data")
_ENDING = re.compile(r"\.(csv|tsv|txt|npz|npy|pt)(\.(gz|xz|bz2|zst))?$", re.IGNORECASE)
_FRACTION = re.compile(r"[.eE]")


def find_ogb(source: Any) -> dict[str, File] | None:
    """The files of an OGB folder or archive by names such as "raw/edge", or None if it is none."""
    if not isinstance(source, str | os.PathLike) or not os.path.exists(os.path.expanduser(source)):  # noqa: PTH110, PTH111 - these never raise
        return None
    if not is_container(path := existing_path(source)):
        return None
    is_raw = path.absolute().name == "raw" and any(path.glob("num-node-*"))
    files = list_files(Path(os.path.normpath(path / "..")) if is_raw else path)
    names = {file: _ENDING.sub("", str(file.name)) for file in files}
    roots = {
        name.removesuffix(mark)
        for name in names.values()
        for mark in _MARKS
        if f"/{name}".endswith(f"/{mark}")
    }
    if len(roots) > 1:
        raise DataError(f"{source} holds several OGB data sets: {sorted(roots)}. Name one.")
    for root in roots:
        # An unpacked copy may lie beside a file. The order of their names lets OGB's own win.
        # A .pt file is a pickle, so it loses to a converted copy.
        found = sorted(names.items(), key=lambda own: own[0].name.suffix.lower() != ".pt")
        own = {name.removeprefix(root): f for f, name in found if name.startswith(root)}
        return {name: file for name, file in own.items() if name.startswith(("raw/", "split/"))}
    return None


@dataclass(frozen=True)
class OgbFolder:
    """`files` are those that `find_ogb` found, and messages call them `origin`."""

    files: dict[str, File]
    origin: str

    def file(self, name: str) -> File:
        if name not in self.files:
            raise DataError(f"{self.origin} is in OGB's layout, but lacks {name}.csv.gz.")
        return self.files[name]

    def values(self, name: str, rows: int, of: str) -> NDArray[Any]:
        """[rows, columns]: int64 if it is written in whole numbers, as in OGB, else float32."""
        file = self.file(name)
        text, delimiter = numbers_text(file, has_gaps=True)
        table = parse_file(file, text, delimiter)
        is_filled = ~np.isnan(table)
        if len(table) != rows:  # the rows of gaps may be empty lines after all
            table = table[is_filled.any(1)]
        if is_filled.any():  # a separator at the end of every line starts no column
            table = table[:, : np.flatnonzero(is_filled.any(0))[-1] + 1]
        if len(table) != rows:
            raise DataError(
                f"{file.origin} has {len(table):,} lines, but there are {rows:,} {of}. It needs "
                "one line for each, and no header."
            )
        is_whole = np.isfinite(table).all() and not _FRACTION.search(text)
        return table.astype(np.int64 if is_whole else np.float32)

    def attributes(self, place: str, of: str, rows: int) -> dict[str, NDArray[Any]]:
        """The `values` of the files in the folder `place` that are `of` each "node" or "edge"."""
        names = [name.removeprefix(f"{place}/") for name in self.files]
        return {
            name: self.values(f"{place}/{name}", rows, f"{of}s")
            for name in names
            if name.startswith((f"{of}-", f"{of}_")) and "/" not in name
        }

    def indices(self, name: str, width: int | None, limits: Any = 2**31) -> NDArray[np.int64]:
        """[n, width] whole numbers from 0 to below `limits`, which broadcast. None is any width."""
        file = self.file(name)
        table = parse_file(file, *numbers_text(file))
        width = width or (table.shape[1] if len(table) else 2)
        if len(table) and table.shape[1] != width:
            raise DataError(f"{file.origin} has {table.shape[1]} numbers a line, not {width}.")
        require_whole(file, table := table.reshape(-1, width))
        if np.ndim(limits) == 2 and len(limits) != len(table):
            raise DataError(f"{file.origin} has {len(table):,} lines, and not {len(limits):,}.")
        if len(outside := np.argwhere((table < 0) | (table >= limits))):
            at = tuple(outside[0])
            raise DataError(
                f"{locate_row(file, at[0])}: {table[at]:.0f} is outside 0 to "
                f"{np.broadcast_to(limits, table.shape)[at] - 1:,}."
            )
        return table.astype(np.int64)

    def only_count(self, counts: NDArray[Any]) -> int:
        """The one number of a list that has a number for each graph."""
        if counts.size != 1:
            raise DataError(
                f"{self.origin} holds {counts.size:,} graphs, where one is needed. Use "
                "DenseGraphDataModule (datamodule=graph)."
            )
        return int(counts.item())

    def sizes_by_type(self, notes: list[str]) -> dict[str, int]:
        """The number of nodes of each type, in a single graph with types."""
        reader = TableReader(TableSpec([], header=True, has_options=False), notes)
        table, sizes = reader.open(self.file("raw/num-node-dict")), {}
        for at, name in enumerate(table.names or ()):
            if not all(cell.isdigit() for cell in table.sample(at)):
                raise table.refusal("must have the node types' names, and below them their sizes.")
            sizes[name] = self.only_count(np.array(table.sample(at), np.int64))
        return sizes

    def edge_places(self, node_types: Collection[str]) -> dict[tuple[str, str, str], str]:
        """The folder of each edge type, in a graph with types."""
        places = {}
        for place in (name[:-5] for name in self.files if name.endswith("/edge")):
            words = place.rpartition("/")[2].split("___")
            if len(words) != 3 or not {*words[::2]} <= {*node_types}:
                raise DataError(f"{self.origin}: {place} joins none of {list(node_types)}.")
            places[words[0], words[1], words[2]] = place
        return places

    def pairs(self, place: str, sizes: tuple[int, ...]) -> NDArray[np.int64]:
        """[edges, 2] from the folder `place` of a single graph, whose ends have `sizes` nodes."""
        pairs = self.indices(f"{place}/edge", 2, np.array(sizes))
        if f"{place}/num-edge-list" in self.files:
            expected = self.only_count(self.indices(f"{place}/num-edge-list", 1))
            if expected != len(pairs):
                origin = self.file(f"{place}/edge").origin
                raise DataError(f"{origin} has {len(pairs):,} of {expected:,} edges. Is it whole?")
        return pairs

    def split_files(self, notes: list[str]) -> dict[str, dict[str, str]]:
        """The files' names by split, and then by node type, or by "" where there are no types."""
        paths = [name.split("/") for name in self.files if name.startswith("split/")]
        paths = [path for path in paths if len(path) in (3, 4) and path[-1] in SPLIT_SPELLINGS]
        schemes = sorted({path[1] for path in paths})
        if len(schemes) > 1:
            if "scaffold" not in schemes:
                raise DataError(f"{self.origin} has the splits {schemes}. Keep one of the folders.")
            notes.append(f"{self.origin} has the splits {schemes}, of which scaffold is used.")
        found: dict[str, dict[str, str]] = {}
        for path in (path for path in paths if len(schemes) == 1 or path[1] == "scaffold"):
            found.setdefault(SPLIT_SPELLINGS[path[-1]], {})["".join(path[2:-1])] = "/".join(path)
        return found
