"""Finds the files of a source that hold the claims, the pages and the candidate lists."""

import os
import re
from collections.abc import Iterable, Mapping, Sized
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ...errors import DataError
from ...io.archives import File, is_container, list_files
from ...io.download import Download
from ...io.frames import is_frame
from ...io.jsonl import records_as_file
from ...io.parts import (
    SPLIT_SPELLINGS,
    existing_path,
    parts_of_files,
    parts_of_mapping,
    split_words,
)
from ...io.sources import UNSPLIT as UNSPLIT_TABLE
from ...io.sources import Parts, group_files, is_paths, list_source, name_of, one_part
from ..synthetic import synthetic_source

ADDRESS = "https://fever.ai/download/fever"
DOWNLOADS = {
    "train": ("train.jsonl", "eba7e8f87076753f8494718b9a857827af7bf73e76c9e4b75420207d26e588b6"),
    "val": ("paper_dev.jsonl", "41158707810008747946bf23471e82df53e77a513524b9e3ec1c2e674ef5ef8c"),
    "test": (
        "paper_test.jsonl",
        "fb7b0280a0adc2302bbb29bfb7af37274fa585de3171bcf908f180642d11d88e",
    ),
    "pages": ("wiki-pages.zip", "4b06d95da6adf7fe02d2796176c670dacccb21348da89cba4c50676ab99665f2"),
}
UNSPLIT = "claims"

_KEYS = ("train", "val", "dev", "valid", "validation", "test", UNSPLIT, "pages", "candidates")
_JSON_LINES = re.compile(r".*\.(jsonl?|ndjson)(\.(gz|bz2|xz|zst))?", re.IGNORECASE)
_PAGES = re.compile(r"wiki[-_]?(pages|\d+)(\..*)?|pages(\..*)?", re.IGNORECASE)
_PAGE_FOLDER = re.compile(r"wiki[-_]?pages", re.IGNORECASE)
_BARE_SHARD = re.compile(r"[^.]+\.(gz|bz2|xz|zst)|wiki[-_]?\d+", re.IGNORECASE)
_EXAMPLE = "{train:train.jsonl,val:dev.jsonl,pages:wiki-pages.zip}"
NEEDS_PAGES = (
    f"FEVER's claims need pages or candidates: name their folder, or a mapping such as {_EXAMPLE}."
)


@dataclass(frozen=True)
class Layout:
    """The files of a source, by what they hold.

    Attributes:
        origin: A description of the source, for messages.
        claims: The file of each split, or a single file under UNSPLIT. For BEIR these are the
            qrels, which say what documents are relevant to each query.
        pages: The files of the corpus. Without any, it has the titles that the others name.
        queries: BEIR's file of queries. It is None for FEVER's format.
        text_pairs: The tables of each part, if the source has pairs of texts and no pages.
    """

    origin: str
    claims: dict[str, File]
    pages: list[File]
    candidates: list[File] = field(default_factory=list)
    queries: File | None = None
    text_pairs: Parts | None = None
    notes: list[str] = field(default_factory=list)


def find_layout(source: Any, candidates: Any = None) -> Layout:
    """Find the files of a folder, an archive or a mapping. "fever" downloads the official data.

    `candidates` replace those of the source.
    """
    if candidates is not None:
        lists = _files(candidates, "candidates")
        if isinstance(source, Mapping):
            return _of_mapping({**source, "candidates": lists}, None)
        if is_paths(source) and source != "fever" and not isinstance(source, list | tuple):
            path = existing_path(source)
            return (
                _of_folder(path, lists)
                if is_container(path)
                else _of_mapping({UNSPLIT: path, "candidates": lists}, None)
            )
        if (layout := find_layout(source)).text_pairs is not None:
            raise DataError("Pairs of texts have their negatives as lists. Leave candidates out.")
        return replace(layout, candidates=lists)
    if source is None:
        return _of_mapping(synthetic_source(), "synthetic claims and pages")
    if isinstance(source, Mapping):
        return _of_mapping(source, None)
    if not isinstance(source, str | os.PathLike) or _is_glob(source):
        return _of_text_pairs({UNSPLIT_TABLE: source})
    if source == "fever" and not _holds_data(Path(source)):
        paths = {
            key: Download(f"{ADDRESS}/{name}", f"sha256:{digest}", "fever").fetch()
            for key, (name, digest) in DOWNLOADS.items()
        }
        return _of_mapping(paths, "FEVER (Thorne et al. 2018)")
    path = existing_path(source)
    if not is_container(path):
        return _of_text_pairs({UNSPLIT_TABLE: path})
    return _of_folder(path)


def _is_glob(source: str | os.PathLike[str]) -> bool:
    return "*" in os.fspath(source) and not Path(source).exists()


def _of_text_pairs(given: Mapping[Any, Any]) -> Layout:
    parts: Parts = {}
    notes: list[str] = []
    for name, part in given.items():
        if not is_paths(part):
            parts[name] = [_as_table(part, "source" if name == UNSPLIT_TABLE else name)]
        elif name == UNSPLIT_TABLE:
            parts = group_files(list_source(part), notes)
        else:
            parts[name] = one_part(part, name, notes)
    tables = [table for part in parts.values() for table in part]
    origin = name_of([getattr(table, "origin", "texts in memory") for table in tables])
    return Layout(origin, {}, [], text_pairs=parts, notes=notes)


def _as_table(part: Any, name: str) -> Any:
    """A frame, or a file of the rows of any other collection, such as a Hugging Face Dataset."""
    if is_frame(part):
        return part
    if not isinstance(part, Iterable) or isinstance(part, bytes):
        raise DataError(
            f"{name} must be a table of text pairs, a folder, a mapping such as {_EXAMPLE} or "
            f"'fever', not {type(part).__name__}."
        )
    if isinstance(part, Mapping):
        if len({len(column) if isinstance(column, Sized) else -1 for column in part.values()}) > 1:
            raise DataError(f"The columns of {name} must be lists of one length.")
        part = [dict(zip(part, row, strict=True)) for row in zip(*part.values(), strict=True)]
    return records_as_file(part, name)


def _holds_data(path: Path) -> bool:
    """Tell whether a folder has JSON Lines files.

    A project may have a package of its own named fever, which must not hide the data set.
    """
    return path.is_dir() and any(_JSON_LINES.fullmatch(f.name.name) for f in list_files(path))


def _of_mapping(source: Mapping[Any, Any], origin: str | None) -> Layout:
    given = {key: part for key, part in source.items() if part is not None}
    if given and set(given).isdisjoint(_KEYS) and all(isinstance(p, list) for p in given.values()):
        return _of_text_pairs({UNSPLIT_TABLE: given})
    if unknown := [key for key in given if key not in _KEYS]:
        raise DataError(
            f"A source mapping takes train, val, test (or {UNSPLIT}, to be split), pages and "
            f"candidates, not {unknown}."
        )
    if given and set(given) <= set(SPLIT_SPELLINGS):
        return _of_text_pairs(parts_of_mapping(given))
    if "pages" not in given and "candidates" not in given:
        raise DataError(f"The source mapping has no pages. Write it like {_EXAMPLE}.")
    pages, candidates = given.pop("pages", None), given.pop("candidates", [])
    if UNSPLIT in given and len(given) > 1:
        raise DataError(f"Give either {UNSPLIT}, to be split, or train, val and test; not both.")
    if not given:
        raise DataError(f"The source mapping has no claims. Write it like {_EXAMPLE}.")
    claims = {}
    parts = given if UNSPLIT in given else parts_of_mapping({"train": []} | given)
    for split, part in parts.items():
        files = _files(part, split) or [records_as_file([], split)]
        if len(files) > 1:
            raise DataError(f"{split} must be one file, but {part} holds {len(files)}.")
        claims[split] = files[0]
    page_files = [] if pages is None else _files(pages, "pages") or [records_as_file([], "pages")]
    origin = origin or ", ".join(file.origin for file in claims.values())
    return Layout(origin, claims, page_files, _files(candidates, "candidates"))


def _files(part: Any, name: str) -> list[File]:
    """Return the files for one entry of a mapping: a path, a list of paths or a list of records."""
    if isinstance(part, str | os.PathLike):
        path = existing_path(part)
        if not is_container(path):
            return [File.at(path)]
        if not (files := _page_shards(list_files(path)) if name == "pages" else list_files(path)):
            raise DataError(f"{path} holds no files of {name}. Add them, or name another path.")
        return files
    # A data frame is refused, because iterating over it gives its column names and not its rows.
    if isinstance(part, Mapping) or not isinstance(part, Iterable) or hasattr(part, "columns"):
        raise DataError(f"{name} must be a path or a list of records, not {type(part).__name__}.")
    items = list(part)
    if all(isinstance(item, File) for item in items):
        return items
    if all(isinstance(item, str | os.PathLike) for item in items):
        return [file for item in items for file in _files(item, name)]
    return [records_as_file(items, name)]


def _of_folder(path: Path, lists: list[File] | None = None) -> Layout:
    files = list_files(path)
    candidates = [f for f in files if any(p.startswith("candidates") for p in f.name.parts[-2:])]
    files = [file for file in files if file not in candidates]
    records, candidates = _json_lines(files), lists or candidates
    if corpus := _with_stem(records, "corpus"):
        return _of_beir(path, files, corpus, candidates)
    pages = list(filter(_is_among_pages, _page_shards(files)))
    records = [file for file in records if file not in pages]
    packed = [Path(f.origin) for f in files if _PAGES.fullmatch(f.name.name) and path.is_dir()]
    if not pages and (archive := next(filter(is_container, packed), None)):
        pages = _page_shards(list_files(archive))
    if not pages and not candidates:
        try:
            return _of_text_pairs({UNSPLIT_TABLE: path})
        except DataError as error:
            raise DataError(
                f"{path} has no wiki-pages folder or wiki-pages.zip, nor BEIR's corpus.jsonl, nor "
                f"only tables of text pairs. Name the files in a mapping such as {_EXAMPLE}."
            ) from error
    return Layout(str(path), _claim_files(path, records), pages, candidates)


def _is_among_pages(file: File) -> bool:
    parts = file.name.parts
    return any(map(_PAGES.fullmatch, parts[-2:])) or any(map(_PAGE_FOLDER.fullmatch, parts))


def _claim_files(path: Path, records: list[File]) -> dict[str, File]:
    # The official download has both paper_* and shared_task_* files. We prefer the former, since
    # shared_task_dev is only paper_dev and paper_test together.
    if _with_stem(records, "paper_dev"):
        covered = ("shared_task",) if _with_stem(records, "paper_test") else ("shared_task_dev",)
        records = [f for f in records if not f.name.name.startswith(covered)]
    split = [file for file in records if split_words(file)]
    if (unsplit := _with_stem(records, UNSPLIT)) and not _with_stem(records, "train"):
        if len(found := {str(file.name) for file in unsplit + split}) > 1:
            raise DataError(
                f"{path} has {sorted(found)}. Keep either one {UNSPLIT} file, to be split, or "
                f"train, dev and test; or name the files in a mapping such as {_EXAMPLE}."
            )
        return {UNSPLIT: unsplit[0]}
    if not split:
        raise DataError(
            f"{path} has no train.jsonl, dev.jsonl, test.jsonl or {UNSPLIT}.jsonl. "
            f"Name the files in a mapping such as {_EXAMPLE}."
        )
    if all(SPLIT_SPELLINGS[word] != "train" for file in split for word in split_words(file)):
        beside = min((file.name for file in split), key=lambda name: len(name.parts))
        split.append(replace(records_as_file([], "train"), name=beside.with_name("train.jsonl")))
    return parts_of_files(split, str(path))


def _of_beir(path: Path, files: list[File], corpus: list[File], candidates: list[File]) -> Layout:
    qrels = [file for file in files if file.name.parent.name == "qrels"]
    names = {"train": ["train"], "val": ["dev", "val", "valid", "validation"], "test": ["test"]}
    found = {split: _with_stem(qrels, *stems) for split, stems in names.items()}
    queries = _with_stem(_json_lines(files), "queries")
    if not queries or not any(found.values()):
        raise DataError(
            f"{path} has corpus.jsonl, so it is read as BEIR, which also needs queries.jsonl and "
            "qrels/train.tsv, dev.tsv or test.tsv."
        )
    for matches in (corpus, queries, *found.values()):
        if len(matches) > 1:
            raise DataError(f"{path} holds {[str(f.name) for f in matches]}. Keep one of them.")
    claims = {split: matches[0] for split, matches in found.items() if matches}
    return Layout(str(path), claims, corpus, candidates, queries[0])


def _json_lines(files: list[File]) -> list[File]:
    return [file for file in files if _JSON_LINES.fullmatch(file.name.name)]


def _page_shards(files: list[File]) -> list[File]:
    """Keep the files that can hold pages. The official archive also contains a licence."""
    forms = _JSON_LINES, _BARE_SHARD
    return [file for file in files if any(form.fullmatch(file.name.name) for form in forms)]


def _with_stem(files: list[File], *stems: str) -> list[File]:
    """Keep the files whose name, up to its first dot and in lower case, is one of `stems`."""
    return [file for file in files if file.name.name.lower().partition(".")[0] in stems]
