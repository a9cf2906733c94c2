"""Reads FEVER and HoVer claims and BEIR queries, and finds their gold evidence in the corpus."""

import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...core.splits import GroupSplitter, SplitOptions
from ...errors import DataError
from ...io import jsonl
from ...io.archives import File
from ...io.parts import SPLIT_NAMES
from ...ops.offsets import offsets_of
from ..tables import NO_VERDICT, NOT_ENOUGH_INFO, VERDICTS, Claims, Corpus
from .layout import UNSPLIT, Layout
from .pages import find_pages, find_titles, string_array, to_nfc
from .qrels import QrelsReader

# A page's title and a line number, or None for the whole page.
Reference = tuple[str, int | None]

_HOVER_VERDICTS = {"SUPPORTED": "SUPPORTS", "NOT SUPPORTED": "REFUTES"}


@dataclass
class _Claim:
    """A claim as it was read. `place` is its location in its file, for error messages."""

    place: str
    id: int | str
    text: str
    verdict: int = NO_VERDICT
    sets: list[list[Reference]] = field(default_factory=list)
    cites_plain_titles: bool = False


def read_claims(layout: Layout, corpus: Corpus, split_options: SplitOptions) -> Claims:
    notes: list[str] = []
    roles: list[str] = []
    if layout.queries is None:
        splits = {name: list(fever_claims(file, notes)) for name, file in layout.claims.items()}
    else:
        splits = _beir_claims(layout.queries, layout.claims, notes, roles)
    if UNSPLIT in splits:
        splits = _split(splits[UNSPLIT], split_options)
    splits = {name: splits.get(name, []) for name in SPLIT_NAMES}
    claims = [claim for part in splits.values() for claim in part]
    if not claims:
        raise DataError(f"{layout.origin} has no claims.")
    _index_by_id(claims)  # refuses repeated ids

    titles = list({title for claim in claims for group in claim.sets for title, _ in group})
    page_of = dict(zip(titles, find_pages(corpus, titles).tolist(), strict=True))
    plain = {title for claim in claims if claim.cites_plain_titles for title, _ in claim.sets[0]}
    page_of |= find_titles(plain, corpus)
    absent: list[tuple[_Claim, Reference]] = []
    golds = [_resolve(claim, corpus, page_of, absent) for claim in claims]
    members = np.array([member for gold in golds for member in gold], np.int64).reshape(-1, 2)
    references = sum(len(group) for claim in claims for group in claim.sets)
    titles_in_form = [
        sum(unicodedata.is_normalized(f, title) for title in titles) for f in ("NFD", "NFC")
    ]
    return Claims(
        ids=string_array([str(claim.id) for claim in claims]),
        id_is_number=np.array([isinstance(claim.id, int) for claim in claims]),
        texts=string_array([to_nfc(claim.text) for claim in claims]),
        verdicts=np.array([claim.verdict for claim in claims], np.int64),
        split_sizes={name: len(part) for name, part in splits.items()},
        gold_offsets=offsets_of([len(gold) for gold in golds]),
        gold_index=members[:, 0].copy(),
        gold_set=members[:, 1].copy(),
        references=references,
        cites_decomposed=layout.queries is None and titles_in_form[0] >= titles_in_form[1],
        missing=_describe_absent(absent, references, corpus),
        notes=notes,
        roles=roles,
    )


def verdict_of(label: Any, place: str) -> int:
    """Return the index of `label` in VERDICTS. Case is ignored, and "_" may stand for a space."""
    if (name := _label_name(label)) not in VERDICTS:
        raise DataError(f"{place}: the label must be one of {list(VERDICTS)}, not {label!r}.")
    return VERDICTS.index(name)


def evidence_sets(evidence: Any, place: str) -> list[list[Reference]]:
    """Return the (page, line) references of each set, without the nulls that mean no evidence."""
    shape = "a list of sets, each a list of [annotation, id, page, line]"
    if not isinstance(evidence, list) or not all(isinstance(group, list) for group in evidence):
        raise DataError(f"{place}: evidence must be {shape}, not {str(evidence)[:60]}.")
    sets = []
    for group in evidence:
        references: list[Reference] = []
        for entry in group:
            match entry:
                case [_, _, None, None]:
                    pass
                case [_, _, str(page), int(line)] if not isinstance(line, bool):
                    references.append((jsonl.checked_text(page, place), line))
                case _:
                    raise DataError(f"{place}: evidence must be {shape}, but holds {entry!r}.")
        if references:
            sets.append(references)
    return sets


def fever_claims(file: File, notes: list[str]) -> Iterator[_Claim]:
    """Read claims with FEVER's fields, or with HoVer's `uid`, `supporting_facts` and labels."""
    unsupported = 0
    for place, record in jsonl.read_records(file):
        id_key = "uid" if "uid" in record and "id" not in record else "id"
        claim_id = jsonl.id_field(record, id_key, place)
        claim = _Claim(place, claim_id, jsonl.text_field(record, "claim", place))
        if (label := record.get("label")) is not None:
            name = _label_name(label)
            claim.verdict = verdict_of(_HOVER_VERDICTS.get(name, label), place)
            unsupported += name == "NOT SUPPORTED"
        if record.get("evidence") is not None:
            claim.sets = evidence_sets(record["evidence"], place)
        elif record.get("supporting_facts") not in (None, []):
            claim.sets = [_supporting_facts(record["supporting_facts"], place)]
            claim.cites_plain_titles = True
        if claim.sets and claim.verdict == NOT_ENOUGH_INFO:
            raise DataError(
                f"{place}: a NOT ENOUGH INFO claim cites {claim.sets[0][0][0]!r}. Make its page "
                "and line null, and give retrieved evidence as candidates."
            )
        yield claim
    if unsupported:
        notes.append(f"NOT_SUPPORTED claims of {file.origin}, read as REFUTES: {unsupported:,}.")


def _supporting_facts(facts: Any, place: str) -> list[Reference]:
    """Return HoVer's one evidence set. Its copy on the Hugging Face Hub has keys and values."""
    references: list[Reference] = []
    for fact in facts if isinstance(facts, list) else [facts]:
        match fact:
            case [str(page), int(line)] | {"key": str(page), "value": int(line)} if not isinstance(
                line, bool
            ):
                references.append((jsonl.checked_text(page, place), line))
            case _:
                raise DataError(
                    f"{place}: supporting_facts must be a list of [page, line], but holds "
                    f"{str(fact)[:60]}."
                )
    return references


def _label_name(label: Any) -> str:
    return label.strip().upper().replace("_", " ") if isinstance(label, str) else ""


def _beir_claims(
    file: File, qrels: dict[str, File], notes: list[str], roles: list[str]
) -> dict[str, list[_Claim]]:
    queries = _index_by_id(
        [
            _Claim(at, jsonl.id_field(record, "_id", at), jsonl.text_field(record, "text", at))
            for at, record in jsonl.read_records(file)
        ]
    )
    splits, reader = {}, QrelsReader(queries, notes)
    for split, judged in qrels.items():
        claims: dict[str, _Claim] = {}
        for place, query_id, document, grade in reader.judgements(judged):
            if query_id not in queries:
                raise DataError(f"{place}: {file.origin} has no query {query_id!r}. Add it.")
            query = queries[query_id]
            claim = claims.setdefault(query_id, _Claim(place, query.id, query.text))
            if grade > 0:  # one relevant document is enough, so each forms a set of its own
                claim.sets.append([(document, None)])
        splits[split] = list(claims.values())
    roles += reader.tables.summary_lines()
    if unjudged := len(queries) - sum(map(len, splits.values())):
        notes.append(f"Queries left out because no qrels file names them: {unjudged:,}.")
    return splits


def _index_by_id(claims: list[_Claim]) -> dict[str, _Claim]:
    found: dict[str, _Claim] = {}
    for claim in claims:
        if (first := found.setdefault(str(claim.id), claim)) is not claim:
            raise DataError(
                f"{claim.place}: the claim id {claim.id!r} is also at {first.place}. "
                "Each claim needs an id of its own, over all splits."
            )
    return found


def _split(claims: list[_Claim], split_options: SplitOptions) -> dict[str, list[_Claim]]:
    """Split the claims. Those with the same text stay together, so no training text is tested."""
    if split_options.split == "none":
        return {"train": claims}
    parts = GroupSplitter(split_options, [claim.text for claim in claims]).assign([])
    splits: dict[str, list[_Claim]] = {}
    for claim, part in zip(claims, parts.tolist(), strict=True):
        splits.setdefault(SPLIT_NAMES[part], []).append(claim)
    return splits


def _resolve(
    claim: _Claim, corpus: Corpus, page_of: dict[str, int], absent: list[tuple[_Claim, Reference]]
) -> list[tuple[int, int]]:
    """Return (unit, set number) for each member of the claim's distinct evidence sets.

    A reference that the corpus lacks gets a placeholder below -1, and is appended to `absent`.
    """
    placeholders: dict[Reference, int] = {}
    sets: dict[tuple[int, ...], None] = {}
    for group in claim.sets:
        members = set()
        for title, line in group:
            if units := corpus.units(page_of[title], line):
                members.add(units[0])
            else:
                absent.append((claim, (title, line)))
                name = to_nfc(title), line if corpus.unit == "sentence" else None
                members.add(placeholders.setdefault(name, -2 - len(placeholders)))
        sets[tuple(sorted(members))] = None
    return [(unit, number) for number, members in enumerate(sets) for unit in members]


def _describe_absent(
    absent: list[tuple[_Claim, Reference]], references: int, corpus: Corpus
) -> list[str]:
    if not absent:
        return []
    claim, (title, line) = absent[0]
    where = f"line {line} of {title!r}" if corpus.unit == "sentence" else repr(title)
    return [
        f"Gold references missing from the corpus: {len(absent):,} of {references:,}, in "
        f"{len({claim.id for claim, _ in absent}):,} claims (the first is {where}, for claim "
        f"{claim.id!r})."
    ]
