"""Reads the candidate lists that another system retrieved, from TREC run files or JSON."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np

from ...errors import DataError
from ...io import jsonl
from ...io.archives import File
from ...io.text import read_text
from ..tables import NO_EVIDENCE, Claims, Corpus, PageSentences, Rankings
from .claims import Reference
from .pages import find_titles, to_nfc

_LIST_KEYS = ("candidates", "predicted_evidence", "predicted_pages", "pages", "titles", "evidence")


class Listed(NamedTuple):
    """One list as it was read. `claim` is the claim's id, or else its text."""

    place: str
    claim: str
    is_by_text: bool
    references: list[Reference]


def read_candidates(files: list[File], claims: Claims, corpus: Corpus, depth: int) -> Rankings:
    """Read each claim's list from `files`, and keep its first `depth` pieces of evidence."""
    counts: Counter[str] = Counter()
    given = [own for file in files for own in read_lists(file, counts)]
    known = _by_claim(given, files[0].origin, claims, counts)
    page_of = find_titles({name for references in known.values() for name, _ in references}, corpus)

    lists = np.full((len(claims), depth), NO_EVIDENCE, np.int32)
    is_listed = np.zeros(len(claims), np.bool_)
    absent, first_absent, cut = 0, "", 0
    unranked: dict[int, dict[int, int]] = {}
    for row, references in known.items():
        units: dict[int, int] = {}  # the rank of each one's page, or -1 if it is named itself
        for rank, (name, line) in enumerate(references):
            found = corpus.units(page_of[name], line)
            for unit in found:
                units[unit] = units.get(unit, rank) if line is None else -1
            if not found:
                absent += 1
                first_absent = first_absent or f"{name!r}, for claim {claims.ids[row].as_py()}"
        if claims.own_document is not None:
            units.pop(int(claims.own_document[row]), None)
        lists[row, : len(units)], is_listed[row] = list(units)[:depth], True
        if corpus.unit == "sentence" and max(units.values(), default=-1) >= 0:
            unranked[row] = units
        cut += len(units) > depth
        counts["Candidates repeated in a list, kept once"] += len(references) - len(set(references))
    counts[f"Candidate lists cut to their first {depth:,} (see candidate_depth)"] = cut
    missing = f"Candidates missing from the corpus: {absent:,} (the first is {first_absent})."
    notes = [f"{what}: {count:,}." for what, count in counts.items() if count]
    pages = PageSentences.of(unranked) if unranked else None
    return Rankings(lists, is_listed, [missing] if absent else [], notes, pages)


def _by_claim(
    lists: list[Listed], origin: str, claims: Claims, counts: Counter[str]
) -> dict[int, list[Reference]]:
    """The references of each claim index. Claims of one text share the list for that text."""
    rows_of: dict[tuple[bool, str], list[int]] = defaultdict(list)
    for row, (claim_id, text) in enumerate(
        zip(claims.ids.to_pylist(), claims.texts.to_pylist(), strict=True)
    ):
        rows_of[False, claim_id].append(row)
        rows_of[True, _plain(text)].append(row)
    named: dict[tuple[bool, str], Listed] = {}
    for own in lists:
        first = named.setdefault((own.is_by_text, own.claim), own)
        if first is not own and not own.is_by_text:
            raise DataError(
                f"{own.place}: claim {own.claim} already has a list, at {first.place}. Keep one."
            )
        if first is not own and first.references != own.references:  # FEVER repeats some texts
            counts["Different lists for one claim's text, joined"] += 1
            first.references.extend([one for one in own.references if one not in first.references])
    for is_by_text, what in enumerate(("id", "text")):
        counts[f"Candidate lists left out because no claim has their {what}"] = sum(
            key[0] == is_by_text and key not in rows_of for key in named
        )
    # A list for a claim's id wins over one for its text.
    keys = sorted(named, key=lambda key: not key[0])
    if known := {row: named[key].references for key in keys for row in rows_of.get(key, ())}:
        return known
    is_by_text = bool(lists) and lists[0].is_by_text
    what, theirs = ("text", claims.texts) if is_by_text else ("id", claims.ids)
    raise DataError(
        f"No list in {origin} has the {what} of a claim. Its {what}s are like "
        f"{[own.claim for own in lists[:3]]}, and the claims' like {theirs[:3].to_pylist()}."
    )


def read_lists(file: File, counts: Counter[str]) -> Iterator[Listed]:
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
        if record.get("id") is None and "claim" in record:
            yield Listed(place, _plain(jsonl.text_field(record, "claim", place)), True, references)
        else:
            yield Listed(place, str(jsonl.id_field(record, "id", place)), False, references)


def _plain(claim: str) -> str:
    """A claim's text without what a retriever may have changed: its Unicode form and spacing."""
    return " ".join(to_nfc(claim).split())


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


def _trec_lists(lines: Iterator[tuple[str, str]], counts: Counter[str]) -> Iterator[Listed]:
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
        yield Listed(place, claim_id, False, [(name, None) for *_, name in run])
