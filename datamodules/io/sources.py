"""Finds the files of a path, a folder, an archive, a glob or a list, and groups them into parts."""

import glob
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import pyarrow as pa

from ..errors import DataError
from .archives import File, is_container, list_files
from .parts import (
    SPLIT_NAMES,
    existing_path,
    files_by_split,
    note_unread,
    one_per_split,
    split_words,
)

UNSPLIT = "whole"  # the only part of a source that does not come split

# The files or objects that make up each part, such as "train".
Parts = dict[str, list[Any]]

_COUNTER = re.compile(r"[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}|(?<=-)[0-9a-f]{16}\b|\d+")
# Unlike train_1.csv and train_2.csv, which may be folds, these names belong to one table.
_SHARD = re.compile(r"\d-of-\d|(part|shard|chunk)[._-]?\d|(?<!\d)0\d\d")
_SHARD_COUNT = re.compile(r"\d-of-(\d+)")
_KONECT = r"out\.(?!(txt|log|csv|json)$).+"  # the edges, beside files that describe them
_NO_DATA = re.compile(r"(?i)(readme|licen[cs]e|notice)\b.*|.*\.md|(dataset_\w+|state)\.json")


@dataclass(frozen=True)
class Listing:
    """The files of a source. They are `chosen` if the user named them all, as by a glob."""

    origin: str
    files: list[File]
    kind: Literal["chosen", "folder", "archive"]


def is_paths(source: Any) -> bool:
    """Whether `source` is a path, a glob, or a list of those."""
    paths = source if isinstance(source, list | tuple) and source else [source]
    return all(isinstance(path, str | os.PathLike) for path in paths)


def list_source(source: Any, names: Sequence[str] = ()) -> Listing:
    """List the files of a source that `is_paths`. Errors list `names`, the known data sets."""
    given = source if isinstance(source, list | tuple) else [source]
    paths = [path for one in given for path in _matches(one, names)]
    if len(paths) == 1 and is_container(path := paths[0]):
        return Listing(str(path), list_files(path), "folder" if path.is_dir() else "archive")
    if len(paths) == 1:
        return Listing(str(paths[0]), [File.at(paths[0])], "chosen")
    root = Path(os.path.commonpath([path.absolute().parent for path in paths]))
    files: list[File] = []
    for path in paths:
        own = _data_files(list_files(path)) if is_container(path) else [File.at(path)]
        above = path.absolute().relative_to(root)
        above = above if is_container(path) else above.parent
        files += [File(above.as_posix() / f.name, f.origin, f.holder, f.member) for f in own]
    return Listing(name_of([str(one) for one in given]), files, "chosen")


def group_files(listing: Listing, notes: list[str], whole: str = "") -> Parts:
    """Group the files by split, or all under UNSPLIT. Those that are left over go into `notes`.

    Args:
        whole: A pattern for the name under which publishers ship all the data in one file.
    """
    files, origin = listing.files, listing.origin
    if listing.kind == "chosen":
        by_split = files_by_split(files)
        is_split = "train" in by_split and len(by_split) > 1
        if is_split and sum(map(len, by_split.values())) == len(files):
            return dict(by_split)
        return {UNSPLIT: files}
    if any("_delta_log" in file.name.parts for file in files):
        raise DataError(f"{origin} is a Delta table, whose files hold deleted rows too. Export it.")
    data = _data_files(files)
    usual = ([f for f in files if re.fullmatch(name, f.name.name)] for name in (whole, _KONECT))
    single = next(filter(None, usual), data)
    is_marked = any(file.name.name == "_SUCCESS" for file in files)
    has_train = any("train" in split_words(file, is_strict=True) for file in files)
    if len(single) == 1 and not has_train:
        parts = {UNSPLIT: single}
    elif by_split := {name: _data_files(own) for name, own in files_by_split(files).items()}:
        shards = {name: _in_order(own) for name, own in by_split.items() if _are_shards(own)}
        others = {name: own[:1] if name in shards else own for name, own in by_split.items()}
        parts = {name: [file] for name, file in one_per_split(others, origin).items()} | shards
    elif len({_pattern(file, is_marked) for file in data}) == 1:
        parts = {UNSPLIT: _in_order(data)}
    else:
        parts = one_per_split({}, origin)  # raises, because nothing is named train
    for own in parts.values():
        count = _SHARD_COUNT.search(own[0].name.name)
        if count and len(own) < int(count[1]):
            raise DataError(
                f"{origin} has {len(own)} of the {int(count[1])} parts of {own[0].name}. Add the "
                "others, or name these with a glob."
            )
    shown = [file for file in files if not _is_marker(file.name.parts)]
    note_unread(shown, [file for own in parts.values() for file in own], origin, notes)
    return parts


def one_part(source: Any, name: str, notes: list[str], whole: str = "") -> list[Any]:
    """Return the files, or the one object, that a mapping gives for its part `name`."""
    if not is_paths(source):
        return [source]
    listing = list_source(source)
    if listing.kind == "chosen":
        return listing.files
    files, *others = group_files(listing, notes, whole).values()
    if others:
        raise DataError(f"The {name} source holds splits of its own. Name one file.")
    return files


def by_key(parts: Parts) -> dict[str, Any]:
    """Give each file a key of its own for `Inputs`. The names of its partitions are data too."""
    return {
        f"{name} {at} {partition_values(one) if isinstance(one, File) else ''}": one
        for name, own in parts.items()
        for at, one in enumerate(own)
    }


def with_part_names(keyed: Mapping[str, Any]) -> list[tuple[str, Any]]:
    """Undo `by_key`: return each file or object with the name of its part."""
    return [(key.partition(" ")[0], one) for key, one in keyed.items()]


def name_of(origins: Sequence[str]) -> str:
    """Describe many files in one short line."""
    distinct = list(dict.fromkeys(origins))
    if len(distinct) <= len(SPLIT_NAMES) + 2:
        return ", ".join(distinct)
    return f"{distinct[0]}, {distinct[1]} and {len(distinct) - 2:,} more"


def partition_values(file: File) -> dict[str, str | None]:
    """The columns that Hive's layout keeps in the names of folders, such as day=2021-03-01."""
    keys = [folder.partition("=")[0] for folder in file.name.parts[:-1] if "=" in folder]
    if not keys:
        return {}
    import pyarrow.dataset  # it is slow to import, and few sources need it

    hive = pyarrow.dataset.HivePartitioning(pa.schema(dict.fromkeys(keys, pa.string())))
    return dict.fromkeys(keys) | dict(
        pyarrow.dataset.get_partition_keys(hive.parse(f"/{file.name}"))
    )


def _matches(source: str | os.PathLike[str], names: Sequence[str]) -> Iterator[Path]:
    text = os.path.expanduser(source)  # noqa: PTH111 - Path's own raises for unknown users
    if os.path.exists(text) or not re.search(r"[*?[]", text):  # noqa: PTH110
        yield existing_path(source, names)
        return
    paths = [Path(path) for path in glob.glob(text, recursive=True)]  # noqa: PTH207
    parents = {parent for path in paths for parent in path.parents}
    fixed = next(at for at, part in enumerate(Path(text).parts) if re.search(r"[*?[]", part))
    paths = [path for path in paths if path not in parents and not _is_marker(path.parts[fixed:])]
    paths = [path for path in paths if not _NO_DATA.fullmatch(path.name)] or paths
    if not paths:
        raise DataError(f"{text!r} does not exist, and matches no file (looked in {Path.cwd()}).")
    yield from sorted(set(paths), key=_natural)


def _natural(path: object) -> list[Any]:
    """Sort part-2 before part-10, because the order of the rows may be their time."""
    pieces = re.split(r"(\d+)", str(path))
    return [int(piece) if at % 2 else piece for at, piece in enumerate(pieces)]


def _in_order(files: list[File]) -> list[File]:
    return sorted(files, key=lambda file: _natural(file.name))


def _is_marker(path: Sequence[str]) -> bool:
    """Whether it is one of the files, such as _SUCCESS, that Spark and Hive put beside the data."""
    return any(part.startswith("_") and "=" not in part for part in path)


def _data_files(files: list[File]) -> list[File]:
    data = [f for f in files if not (_is_marker(f.name.parts) or _NO_DATA.fullmatch(f.name.name))]
    return data or files


def _pattern(file: File, is_marked: bool = False) -> tuple[str, ...]:
    """What the parts of one table have in common: the path without counters and partitions' values.

    In a partition, or in a folder that Spark has marked as its output, any name will do.
    """
    folders = [folder.partition("=")[0] for folder in file.name.parts[:-1]]
    is_any_name = is_marked or "=" in file.name.parent.name
    return (*folders, file.name.suffix if is_any_name else _COUNTER.sub("0", file.name.name))


def _are_shards(files: list[File]) -> bool:
    """Whether the files of one split are parts of one table, and not rivals."""
    is_by_folder = not split_words(files[0])
    are_counted = is_by_folder or all(_SHARD.search(file.name.name) for file in files)
    return are_counted and len(set(map(_pattern, files))) == 1
