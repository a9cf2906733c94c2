"""Reads tables of (query, positive) or (query, positive, negative) texts.

Equal queries become one claim, and equal texts one document. Each text is its own id.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ...core.splits import GroupSplitter, SplitOptions
from ...errors import DataError
from ...io.cache import Inputs
from ...io.guesses import holds_numbers
from ...io.headers import fold_name, words_of
from ...io.parts import SPLIT_NAMES, as_splits
from ...io.roles import Role, TableSpec
from ...io.sources import UNSPLIT, with_part_names
from ...io.table import Table
from ...io.table_reader import TableReader
from ...ops.offsets import offsets_of, places_in_rows
from ..tables import NO_EVIDENCE, NO_VERDICT, Claims, Corpus, EvidenceUnit, Rankings
from .layout import NEEDS_PAGES
from .pages import string_array, to_nfc

_QUERIES = ("query", "anchor", "question", "claim", "sentence1", "sentence0", "text1", "texta")
_POSITIVES = ("positive", "pos", "positives", "answer", "passage", "document", "context")
_ROLES = (
    Role("query", "text", _QUERIES, is_required=True),
    Role("positive", "text", (*_POSITIVES, "sentence2", "text2", "textb"), is_required=True),
)
_SPLIT = Role("split", "text", ("split",))
_SPEC = TableSpec(_ROLES, has_raw_quotes=True, has_options=False, has_long_texts=True)
_NEGATIVE = re.compile(r"(hard)?neg(ative)?s?(text|passage|document)?s?\d*|(sentence|text)3")
# A header with such a word, as in gold_label, names a column that judges the pairs.
_JUDGEMENTS = re.compile(
    r"(label|score|rating|judge?ment)s?|relevan(t|ce)|similar(ity)?|(is)?(duplicate|match)|entailment"
)


@dataclass
class _Query:
    """The dicts are sets that keep their order."""

    positives: dict[str, None] = field(default_factory=dict)
    negatives: dict[str, None] = field(default_factory=dict)


@dataclass(frozen=True)
class TextPairs:
    """`negatives` has those of each training claim in turn, and `counts` how many each has."""

    corpus: Corpus
    claims: Claims
    negatives: NDArray[np.int32]
    counts: NDArray[np.int64]

    def rankings(self, depth: int) -> Rankings | None:
        """The given negatives as candidate lists. Held-out claims get none, as they lack gold."""
        if len(self.negatives) == 0:
            return None
        lists = np.full((len(self.claims), depth), NO_EVIDENCE, np.int32)
        claim, place = np.arange(len(self.counts)).repeat(self.counts), places_in_rows(self.counts)
        fits = place < depth
        lists[claim[fits], place[fits]] = self.negatives[fits]
        beyond = int(np.count_nonzero(~fits))
        notes = [f"Negatives beyond candidate_depth={depth}, not listed: {beyond:,}."] * (
            beyond > 0
        )
        return Rankings(lists, lists[:, 0] >= 0, [], notes)


def read_text_pairs(inputs: Inputs, unit: EvidenceUnit, splitting: SplitOptions) -> TextPairs:
    notes: list[str] = []
    roles: dict[str, None] = {}
    parts: dict[str, dict[str, _Query]] = {}
    references = 0
    for part, source in with_part_names(inputs.parts):
        table = _open(source, inputs.origin, notes)
        for split, query, positives, negatives in _rows(table, part, roles, notes):
            own = parts.setdefault(split, {}).setdefault(query, _Query())
            own.positives |= dict.fromkeys(positives)
            own.negatives |= dict.fromkeys(negatives)
            references += len(positives)
    if references == 0:
        raise DataError(f"{inputs.origin} has no pairs of texts.")
    if unit == "sentence":
        raise DataError(
            f"{inputs.origin} has pairs of texts, with neither sentences nor verdicts. Use "
            "task='retrieve', and leave evidence out."
        )
    if UNSPLIT in parts and len(parts) > 1:
        raise DataError(f"Only some files of {inputs.origin} have a split column. Give all one.")
    if UNSPLIT in parts:
        parts = _split(parts[UNSPLIT], splitting)
    splits = {name: sorted(parts.get(name, {}).items()) for name in SPLIT_NAMES}
    trained = parts.get("train", {})
    if again := sum(text in trained for name in SPLIT_NAMES[1:] for text, _ in splits[name]):
        notes.append(f"Held-out queries that training has too: {again:,}.")
    mirrored = sum(
        other in trained and text in trained[other].positives
        for name in SPLIT_NAMES[1:]
        for text, query in splits[name]
        for other in query.positives
    )
    if mirrored:
        notes.append(
            f"Held-out pairs that training has the other way round: {mirrored:,}. They flatter "
            "the metrics, so give each pair once."
        )
    return _as_tables(splits, unit, references, notes, list(roles))


def _open(source: Any, origin: str, notes: list[str]) -> Table:
    """Open a table. A first row that names no column is a header only if it cannot be texts."""
    table = TableReader(_SPEC, notes).open(source, origin)
    names = table.names or ()
    if not table.has_guessed_header or any(role.named(names) for role in _ROLES):
        return table
    if any(" " in name for name in names):
        return TableReader(replace(_SPEC, header=False), []).open(source, origin)
    columns = range(table.index_columns, table.width)
    below = [cell for at in columns for cell in table.sample(at) if cell]
    if sum(" " in cell for cell in below) < 0.9 * len(below):
        raise DataError(
            f"{table.origin}: the first row {list(names)} may be a header or data. Start the file "
            "with a header that names the columns query and positive."
        )
    return table


def _rows(
    table: Table, part: str, roles: dict[str, None], notes: list[str]
) -> Iterator[tuple[str, str, list[str], list[str]]]:
    """Yield each row's split, query, positives and negatives. `part` is the whole table's split."""
    if table.width == 0:
        notes.append(f"{table.origin} is empty.")
        return
    marking = _SPLIT.named(table.names or ())[:1] if part == UNSPLIT else []
    positions = _positions(table, marking, notes)
    marks = as_splits(table.read(marking)[0].cast(pa.string()), table.locate) if marking else None
    named = zip(("query", "positive", *["negative"] * table.width), positions, strict=False)
    shown = (
        f"{role} = column {at}" + (f" ({table.names[at]})" if table.names else "")
        for role, at in named
    )
    roles[f"Columns: {', '.join(shown)}"] = None
    columns = (table.as_text() if table.as_text else table).read(positions)
    for row, cells in enumerate(zip(*(column.to_pylist() for column in columns), strict=True)):
        queries, positives, *negatives = map(_texts, cells)
        if len(queries) != 1 or not positives:
            raise DataError(
                f"{table.locate(row)}: a row needs one query and a positive text. Mend or remove "
                "it."
            )
        split = part if marks is None else SPLIT_NAMES[marks[row]]
        yield split, queries[0], positives, [text for texts in negatives for text in texts]


def _positions(table: Table, marking: list[int], notes: list[str]) -> list[int]:
    """The columns of the query, the positive and any negatives. `marking` has that of splits."""
    names = [fold_name(name) for name in table.names or [""] * table.width]
    if "claim" in names and not _ROLES[1].named(names):
        raise DataError(f"{table.origin} holds claims and no pages. {NEEDS_PAGES}")
    judged = [n for n in table.names or () if any(map(_JUDGEMENTS.fullmatch, words_of(n)))]
    if judged:
        raise table.refusal(
            f"has the column {judged[0]!r}, so some of its pairs may not be positives. Keep the "
            "rows that are, and remove that column."
        )
    if table.width < len(_ROLES):
        raise table.refusal(f"has one column, but pairs of texts need two. {NEEDS_PAGES}")
    positions = list(_SPEC.positions(table).values())
    if any(_NEGATIVE.fullmatch(names[at]) for at in positions):
        raise table.refusal("has negatives, but lacks a column of queries or of positives.")
    others = [at for at in range(table.index_columns, table.width) if at not in positions + marking]
    negatives = [at for at in others if _NEGATIVE.fullmatch(names[at])]
    is_by_order = not _SPEC.is_header(names)
    if is_by_order and len(others) == 1:
        negatives = others
    unread = [at for at in others if at not in negatives]
    if is_by_order and (
        unread or any(holds_numbers(table.sample(at)) for at in positions + others)
    ):
        raise table.refusal(
            "should have only texts: a query, a positive and perhaps a negative. To choose among "
            f"more columns, name them query, positive and negative. {NEEDS_PAGES}"
        )
    TableReader(_SPEC, notes).note_unread(table, unread)
    for at, column in zip(positions + negatives, table.read(positions + negatives), strict=True):
        if pa.types.is_nested(getattr(column.type, "value_type", column.type)):
            raise DataError(f"{table.origin}: column {at} must hold texts, or lists of texts.")
    return positions + negatives


def _texts(cell: Any) -> list[str]:
    """Texts are equal if they differ only in Unicode form, or in the spaces around them."""
    given = cell if isinstance(cell, list) else [cell]
    texts = (to_nfc(str(one)).strip() for one in given if one is not None and one == one)
    return [text for text in texts if text]


def _split(queries: dict[str, _Query], splitting: SplitOptions) -> dict[str, dict[str, _Query]]:
    if splitting.split == "none":
        return {"train": queries}
    splits: dict[str, dict[str, _Query]] = {}
    parts = GroupSplitter(splitting, list(queries)).assign([]).tolist()
    for (text, query), part in zip(queries.items(), parts, strict=True):
        splits.setdefault(SPLIT_NAMES[part], {})[text] = query
    return splits


def _as_tables(
    splits: Mapping[Any, Sequence[tuple[str, _Query]]],
    unit: EvidenceUnit,
    references: int,
    notes: list[str],
    roles: list[str],
) -> TextPairs:
    texts, queries = zip(*(entry for part in splits.values() for entry in part), strict=True)
    documents = sorted({text for query in queries for text in query.positives | query.negatives})
    number_of = {text: number for number, text in enumerate(documents)}
    gold = [sorted(map(number_of.__getitem__, query.positives)) for query in queries]
    counts = np.array([len(own) for own in gold])
    own = np.array(
        [
            NO_EVIDENCE if text in query.positives else number_of.get(text, NO_EVIDENCE)
            for text, query in zip(texts, queries, strict=True)
        ]
    )
    if count := np.count_nonzero(own >= 0):
        notes.append(f"Queries that are documents too, and never their own negative: {count:,}.")
    claim_texts, document_texts = string_array(texts), string_array(documents)
    claims = Claims(
        ids=claim_texts,
        id_is_number=np.zeros(len(texts), bool),
        texts=claim_texts,
        verdicts=np.full(len(texts), NO_VERDICT, np.int64),
        split_sizes={name: len(part) for name, part in splits.items()},
        gold_offsets=offsets_of(counts),
        gold_index=np.concatenate(gold),
        gold_set=places_in_rows(counts),  # one positive is enough, so each is a set of its own
        references=references,
        cites_decomposed=False,
        missing=[],
        notes=notes,
        roles=roles,
        own_document=own if count else None,
    )
    nothing = np.zeros(0, np.int64), np.zeros(0, np.int32)
    corpus = Corpus(unit, document_texts, document_texts, *nothing, notes=[])
    given = [query.negatives for _, query in splits["train"]]
    negatives = np.array([number_of[text] for own in given for text in own], np.int32)
    return TextPairs(corpus, claims, negatives, np.array([*map(len, given)], np.int64))
