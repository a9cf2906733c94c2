"""Finds the parts of a source that is already split: train, and optionally val and test."""

import os
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ..errors import DataError
from .archives import File
from .cells import Locate, first_row
from .headers import words_of

SplitName = Literal["train", "val", "test"]
SPLIT_NAMES: tuple[SplitName, ...] = ("train", "val", "test")
HELD_OUT = SPLIT_NAMES[1:]
SPLIT_SPELLINGS = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "dev": "val",
    "test": "test",
    "testing": "test",
}
_WORD_ENDING = re.compile(r"(data|set|dataset|2id)$")
_QUOTING = "'datamodule.source={train:a.csv,val:b.csv}'"


def existing_path(source: str | os.PathLike[str], names: Sequence[str] = ()) -> Path:
    """Return `source` as a path that exists. The error lists `names`, the known data sets."""
    path = Path(os.path.expanduser(source))  # noqa: PTH111 - Path's own raises for unknown users
    if str(source) and os.path.exists(path):  # noqa: PTH110 - Path's own raises for long names
        return path
    hint = ""
    if names and re.fullmatch(r"[\w-]+", str(source)):
        hint = f" The data sets known by name are {', '.join(names)}."
    if re.match(r"\{?(train|val|test):", str(source)):
        hint = f" On a command line, quote a mapping whole: {_QUOTING}."
    raise DataError(f"{str(source)!r} does not exist (looked at {path.absolute()}).{hint}")


def parts_of_mapping(source: Mapping[Any, Any]) -> dict[str, Any]:
    """Return the mapping's sources under the keys train, val and test, in that order."""
    if unknown := [key for key in source if key not in SPLIT_SPELLINGS]:
        raise DataError(f"A source mapping takes the keys train, val and test, not {unknown}.")
    given: dict[str, dict[str, Any]] = {}
    for key, part in source.items():
        if part is not None:
            given.setdefault(SPLIT_SPELLINGS[key], {})[key] = part
    return _one_per_split(given, "The source mapping")


def as_splits(column: pa.ChunkedArray, locate: Locate) -> NDArray[np.int8]:
    """Each cell's place in `SPLIT_NAMES`."""
    names = pc.utf8_lower(column)
    spelling = pc.index_in(names, pa.array(list(SPLIT_SPELLINGS)))
    if (row := first_row(pc.is_null(spelling))) is not None:
        raise DataError(
            f"{locate(row)}: the split {column[row].as_py()!r} is not train, val or test."
        )
    codes = np.array([SPLIT_NAMES.index(name) for name in SPLIT_SPELLINGS.values()], np.int8)
    return codes.take(np.asarray(spelling))


def split_words(file: File, is_strict: bool = False) -> list[str]:
    """Return the words in the file's name that name a split, such as "valid".

    If `is_strict`, only punctuation ends a word. Otherwise so do capitals and digits.
    """
    words = re.split(r"[._ -]", file.name.name.lower())
    if not is_strict:
        words = [_WORD_ENDING.sub("", word) for word in words_of(file.name.name)]
    return [word for word in words if word in SPLIT_SPELLINGS]


def files_by_split(files: list[File]) -> dict[str, list[File]]:
    """Find each split's files by name, such as shop_test.tsv.gz, or else by their folder."""
    found: list[tuple[str, File]] = []
    for words in (_plain_words, split_words, _folder_words):
        own = [(word, file) for file in files for word in words(file)]
        if any(SPLIT_SPELLINGS[word] == "train" for word, _ in own):
            found = own
            break
        found = found or (own if words is not _folder_words else [])
    # Only the least deeply nested files count. Among them test.txt wins over test_negatives.txt,
    # but not over a numbered file such as test_2.txt.
    top = min((len(file.name.parts) for _, file in found), default=0)
    found = [(word, file) for word, file in found if len(file.name.parts) == top]
    plain = {
        SPLIT_SPELLINGS[word]
        for word, file in found
        if file.name.name.lower().startswith(word + ".")
    }
    by_split: dict[str, dict[File, None]] = {name: {} for name in SPLIT_NAMES}
    for word, file in found:
        is_plain_or_numbered = re.match(rf"{word}([ _-]\d+)?\.", file.name.name.lower())
        if is_plain_or_numbered or SPLIT_SPELLINGS[word] not in plain:
            by_split[SPLIT_SPELLINGS[word]][file] = None
    return {name: list(members) for name, members in by_split.items() if members}


def parts_of_files(files: list[File], origin: str) -> dict[str, File]:
    """Pick the one file of each split, for a task whose splits cannot have several."""
    return one_per_split(files_by_split(files), origin)


def one_per_split(by_split: Mapping[str, list[File]], origin: str) -> dict[str, Any]:
    named = {name: {str(file.name): file for file in own} for name, own in by_split.items()}
    return _one_per_split(named, origin)


def _plain_words(file: File) -> list[str]:
    """The split words that cannot be there by chance: that of trainData, but not of devNotes."""
    words = (_WORD_ENDING.sub("", word) for word in re.split(r"[._ -]", file.name.name.lower()))
    return [word for word in words if word in SPLIT_SPELLINGS]


def _folder_words(file: File) -> list[str]:
    folders = (
        folder.lower().rpartition("=")[2].partition(".")[0] for folder in file.name.parts[:-1]
    )
    is_marker = file.name.name.startswith("_")
    return [] if is_marker else [folder for folder in folders if folder in SPLIT_SPELLINGS][-1:]


def note_unread(files: list[File], read: Collection[File], origin: str, notes: list[str]) -> None:
    read = set(read)
    if unread := [str(file.name) for file in files if file not in read]:
        listed = ", ".join(unread[:5]) + (", ..." if len(unread) > 5 else "")
        notes.append(f"Files in {origin} that were not read: {len(unread):,} ({listed}).")


def _one_per_split(found: Mapping[str, Mapping[str, Any]], origin: str) -> dict[str, Any]:
    parts: dict[str, Any] = {}
    for split in SPLIT_NAMES:
        matches = found.get(split, {})
        if len(matches) > 1:
            raise DataError(
                f"{origin} has several {split} parts: {list(matches)}. "
                f"Name one of each in a mapping, such as {_QUOTING}."
            )
        if matches:
            (parts[split],) = matches.values()
    if "train" not in parts:
        raise DataError(
            f"{origin} has no train part. Name a single file, or a mapping such as {_QUOTING}."
        )
    return parts
