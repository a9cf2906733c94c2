"""Sources that come split: a mapping or a folder with train, and perhaps val and test."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from freshbatch.errors import DataError

_SPELLINGS = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "dev": "val",
    "test": "test",
}
_QUOTING = "'datamodule.source={train:a.csv,val:b.csv}'"


def existing_path(source: str | os.PathLike[str]) -> Path:
    path = Path(os.path.expanduser(source))  # noqa: PTH111 - Path's own raises for unknown users
    if str(source) and os.path.exists(path):  # noqa: PTH110 - Path's own raises for long names
        return path
    hint = ""
    if re.match(r"\{?(train|val|test):", str(source)):
        hint = f" On a command line, quote a mapping whole: {_QUOTING}."
    raise DataError(
        f"The source {str(source)!r} does not exist (looked at {path.absolute()}).{hint}"
    )


def parts_of_mapping(source: Mapping[Any, Any]) -> dict[str, Any]:
    """The mapping's sources under the keys train, val and test, in that order."""
    if unknown := [key for key in source if key not in _SPELLINGS]:
        raise DataError(f"A source mapping takes the keys train, val and test, not {unknown}.")
    given = [(key, key, part) for key, part in source.items() if part is not None]
    return _one_per_split(given, "The source mapping")


def parts_of_folder(folder: Path) -> dict[str, Path]:
    """The files named like train.csv, valid.tsv.gz or shop_test.txt."""
    files = [path for path in sorted(folder.iterdir()) if path.is_file() and path.name[0] != "."]
    words = [(path, re.split(r"[._-]", path.name.lower())) for path in files]
    found = [(word, path.name, path) for path, ws in words for word in ws if word in _SPELLINGS]
    # test.txt wins over test_negatives.txt.
    plain = {_SPELLINGS[word] for word, name, _ in found if name.lower().startswith(word + ".")}
    found = [
        (word, name, path)
        for word, name, path in found
        if _SPELLINGS[word] not in plain or name.lower().startswith(word + ".")
    ]
    return _one_per_split(found, f"The folder {folder}")


def _one_per_split(found: list[tuple[str, str, Any]], origin: str) -> dict[str, Any]:
    parts = {}
    for split in ("train", "val", "test"):
        matches = {name: part for word, name, part in found if _SPELLINGS[word] == split}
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
