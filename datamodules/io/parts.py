"""Finds the parts of a source that is already split: train, and optionally val and test."""

import os
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from ..errors import DataError
from .archives import File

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
    given = [(key, key, part) for key, part in source.items() if part is not None]
    return _one_per_split(given, "The source mapping")


def split_words(file: File) -> list[str]:
    """Return the words in the file's name that name a split, such as "valid"."""
    return [word for word in re.split(r"[._ -]", file.name.name.lower()) if word in SPLIT_SPELLINGS]


def parts_of_files(files: list[File], origin: str) -> dict[str, File]:
    """Pick each split's file by its name, such as train.csv or shop_test.tsv.gz."""
    found = [(word, file) for file in files for word in split_words(file)]
    # Only the least deeply nested files count. Among them test.txt wins over test_negatives.txt,
    # but not over a numbered file such as test_2.txt.
    top = min((len(file.name.parts) for _, file in found), default=0)
    found = [(word, file) for word, file in found if len(file.name.parts) == top]
    plain = [(word, file) for word, file in found if file.name.name.lower().startswith(word + ".")]
    taken = {SPLIT_SPELLINGS[word] for word, _ in plain}
    found = plain + [
        (word, file)
        for word, file in found
        if SPLIT_SPELLINGS[word] not in taken
        or re.match(rf"{word}[ _-]\d+\.", file.name.name.lower())
    ]
    return _one_per_split([(word, str(file.name), file) for word, file in found], origin)


def note_unread(files: list[File], read: Collection[File], origin: str, notes: list[str]) -> None:
    if unread := [str(file.name) for file in files if file not in read]:
        listed = ", ".join(unread[:5]) + (", ..." if len(unread) > 5 else "")
        notes.append(f"Files in {origin} that were not read: {len(unread):,} ({listed}).")


def _one_per_split(found: list[tuple[str, str, Any]], origin: str) -> dict[str, Any]:
    parts = {}
    for split in ("train", "val", "test"):
        matches = {name: part for word, name, part in found if SPLIT_SPELLINGS[word] == split}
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
