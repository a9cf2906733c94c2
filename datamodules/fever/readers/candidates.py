"""Reads the candidate lists that another system retrieved, from TREC run files or JSON."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import chain, pairwise
from typing import Any

import numpy as np

from ...errors import DataError
from ...io import jsonl
from ...io.archives import File
from ...io.text import read_text
from ..tables import NO_EVIDENCE, Claims, Corpus, Rankings
from .claims import Reference
from .pages import find_titles

_LIST_KEYS = ("candidates", "predicted_evidence", "predicted_pages", "pages", "titles", "evidence")


def read_candidates(files: list[File], claims: Claims, corpus: Corpus, depth: int) -> Rankings:
    """Read each claim's list from `files`, and keep its first `depth` pieces of evidence."""
    row_of = {claim_id: row for row, claim_id in enumerate(claims.ids.to_pylist())}
    named: dict[str, list[Reference]] = {}
    places: dict[str, str] = {}
    counts: Counter[str] = Counter()
    for place, claim_id, references in chain.from_iterable(_read_lists(f, counts) for f in files):
        if claim_id in named:
            raise DataError(
                f"{place}: claim {claim_id} already has a list, at {places[claim_id]}. Keep one."
            )
        named[claim_id], places[claim_id] = references, place
    known = {claim_id: names for claim_id, names in named.items() if claim_id in row_of}
    if not known:
        raise DataError(
            f"No list in {files[0].origin} has the id of a claim. Its ids are like "
            f"{list(named)[:3]}, and the claims' like {list(row_of)[:3]}."
        )
    page_of = find_titles({name for references in known.values() for name, _ in references}, corpus)

    lists = np.full((len(claims), depth), NO_EVIDENCE, np.int32)
    is_listed = np.zeros(len(claims), np.bool_)
    absent, first_absent, cut = 0, "", 0
    for claim_id, references in known.items():
        units: dict[int, None] = {}
        for name, line in references:
            found = corpus.units(page_of[name], line)
            units.update(dict.fromkeys(found))
            if not found:
                absent += 1
                first_absent = first_absent or f"{name!r}, for claim {claim_id}"
        if claims.own_document is not None:
            units.pop(int(claims.own_document[row_of[claim_id]]), None)
        lists[row_of[claim_id], : len(units)] = list(units)[:depth]
        is_listed[row_of[claim_id]] = True
        cut += len(units) > depth
        counts["Candidates repeated in a list, kept once"] += len(references) - len(set(references))
    counts["Candidate lists left out because no claim has their id"] = len(named) - len(known)
    counts[f"Candidate lists cut to their first {depth:,} (see candidate_depth)"] = cut
    missing = f"Candidates missing from the corpus: {absent:,} (the first is {first_absent})."
    notes = [f"{what}: {count:,}." for what, count in counts.items() if count]
    return Rankings(lists, is_listed, [missing] if absent else [], notes)


def _read_lists(file: File, counts: Counter[str]) -> Iterator[tuple[str, str, list[Reference]]]:
    """Yield the location in the file, the claim id and the candidates of each list."""
    data = read_text(file)
    lines = jsonl.lines_in(data, file.origin)
    if (first := next(lines, None)) is None:
        return
    if not first[1].startswith(("{", "[")):
        yield from _trec_lists(chain([first], lines), counts)
        return
    for place, record in jsonl.records_in(data, file.origin):
        keys = [key for key in _LIST_KEYS if isinstance(record.get(key), list)]
        if not keys:
            raise DataError(f"{place}: expected a list under one of {list(_LIST_KEYS)}.")
        # A page retriever's output may hold an empty predicted_evidence beside its pages.
        key = next(filter(record.get, keys), keys[0])
        references = [_reference(entry, key, place) for entry in record[key]]
        yield place, str(jsonl.id_field(record, "id", place)), references


def _reference(entry: Any, key: str, place: str) -> Reference:
    match entry:
        case [str(name), int(line)] | {"title": str(name), "line": int(line)} if (
            key != "predicted_pages"
        ):
            return jsonl.checked_text(name, place), line
        case str(name) | [str(name), float() | int()] | {"title": str(name)} | {"url": str(name)}:
            return jsonl.checked_text(name, place), None
    raise DataError(
        f"{place}: a candidate must be a title, a Wikipedia address or [title, line], "
        f"not {str(entry)[:60]}."
    )


def _trec_lists(
    lines: Iterator[tuple[str, str]], counts: Counter[str]
) -> Iterator[tuple[str, str, list[Reference]]]:
    """Read a TREC run. As in trec_eval, each list is ordered by score and not by line."""
    runs: defaultdict[str, list[tuple[float, float, str]]] = defaultdict(list)
    places: dict[str, str] = {}
    for place, line in lines:
        try:
            cells = line.split("\t" if line.count("\t") == 5 else None)
            claim_id, _, name, rank, score, _ = map(str.strip, cells)
            entry = -float(score), float(rank), name
            if math.isnan(entry[0]) or math.isnan(entry[1]):
                raise ValueError(score)
        except ValueError as error:
            raise DataError(
                f"{place}: expected JSON Lines, or a TREC run's 'claim Q0 page rank score tag', "
                f"not {line[:60]!r}."
            ) from error
        runs[claim_id].append(entry)
        places.setdefault(claim_id, place)
    for claim_id, place in places.items():
        run = sorted(runs.pop(claim_id))
        disagrees = any(entry[1] > following[1] for entry, following in pairwise(run))
        counts["TREC lists whose ranks and scores disagree, put highest score first"] += disagrees
        yield place, claim_id, [(name, None) for *_, name in run]
