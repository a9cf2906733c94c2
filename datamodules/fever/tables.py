"""The host's tables of claims, of evidence, and of the candidate evidence for each claim."""

from dataclasses import dataclass
from itertools import chain
from typing import Any, Literal, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ..ops.offsets import offsets_of, rows_of_entries

EvidenceUnit = Literal["title", "text", "sentence"]

VERDICTS = ("SUPPORTS", "REFUTES", "NOT ENOUGH INFO")
NOT_ENOUGH_INFO = 2
NO_VERDICT = -1
NO_EVIDENCE = -1


@dataclass(frozen=True)
class Corpus:
    """All the evidence, numbered in the order of its files.

    A unit is one piece of evidence: a page's title, a page's text or a sentence, as `unit` says.

    Attributes:
        page_ids: [pages], spelt as in the source, in the Unicode form NFC.
        texts: [units], the text of each unit.
        first_unit: int64 [pages + 1], the offsets of each page's sentences. It is empty unless the
            units are sentences.
        lines: int32 [units], the line number of each sentence. It is empty for other units too.
    """

    unit: EvidenceUnit
    page_ids: pa.LargeStringArray
    texts: pa.LargeStringArray
    first_unit: NDArray[np.int64]
    lines: NDArray[np.int32]
    notes: list[str]

    def __len__(self) -> int:
        return len(self.texts)

    def ids(self, units: NDArray[Any]) -> list[Any]:
        """Return the page id of each of `units`, or (page id, line) if they are sentences."""
        pages: list[Any] = self.page_ids.take(self.pages_of(units)).to_pylist()
        if self.unit != "sentence":
            return pages
        return list(zip(pages, self.lines[units].tolist(), strict=True))

    def pages_of(self, units: NDArray[Any]) -> NDArray[Any]:
        """Return the number of the page that each of `units` is on."""
        if self.unit != "sentence":
            return units
        return np.searchsorted(self.first_unit, units, "right") - 1

    def units(self, page: int, line: int | None) -> range:
        """Find the units for one line of a page, or for the whole page if `line` is None.

        The range is empty if the corpus lacks that page or line.
        """
        if page < 0:
            return range(0)
        if self.unit != "sentence":
            return range(page, page + 1)
        start, stop = self.first_unit[page : page + 2].tolist()
        if line is None:
            return range(start, stop)
        lines = self.lines[start:stop].tolist()
        return range(at := start + lines.index(line), at + 1) if line in lines else range(0)


@dataclass(frozen=True)
class Claims:
    """The claims of all splits: those of train, then val, then test.

    A claim's gold evidence consists of sets, each of which is enough to decide the claim.

    Attributes:
        id_is_number: bool [claims], whether the source's id is a number. `ids` holds all as text.
        verdicts: int64 [claims], each an index into VERDICTS, or NO_VERDICT.
        gold_offsets: int64 [claims + 1], the offsets of each claim in `gold_index` and `gold_set`.
        gold_index: int64, the members of each claim's distinct evidence sets, one set after
            another. Each piece of evidence that the corpus lacks gets its own number below -1.
        gold_set: int64, the set that each member belongs to, counted from 0 within its claim.
        references: How many references to evidence the files make, including repeats.
        cites_decomposed: Whether the claims spell titles in the Unicode form NFD, as the official
            files do.
        missing: A message that says how much gold evidence the corpus lacks, if it lacks any.
        own_document: int64 [claims], the document that is the query itself, or NO_EVIDENCE. It is
            never gold. The field is None if no claim has such a document.
        roles: The lines of the summary that say which column of the qrels was taken for what.
    """

    ids: pa.LargeStringArray
    id_is_number: NDArray[np.bool_]
    texts: pa.LargeStringArray
    verdicts: NDArray[np.int64]
    split_sizes: dict[str, int]
    gold_offsets: NDArray[np.int64]
    gold_index: NDArray[np.int64]
    gold_set: NDArray[np.int64]
    references: int
    cites_decomposed: bool
    missing: list[str]
    notes: list[str]
    roles: list[str]
    own_document: NDArray[np.int64] | None = None

    def __len__(self) -> int:
        return len(self.ids)

    def rows(self, split: str) -> NDArray[np.int64]:
        """Return the indices of the claims in `split`."""
        start = int(offsets_of(list(self.split_sizes.values()))[[*self.split_sizes].index(split)])
        return np.arange(start, start + self.split_sizes[split])

    def original_ids(self) -> list[int | str]:
        """Return each claim's id with the type that it has in the source."""
        pairs = zip(self.ids.to_pylist(), self.id_is_number, strict=True)
        return [int(text) if is_number else text for text, is_number in pairs]

    def gold_pairs(self) -> NDArray[np.int32]:
        """Return the sorted, distinct (claim, unit) pairs of all evidence sets: int32 [n, 2].

        Evidence that the corpus lacks is left out.
        """
        pairs = np.stack([rows_of_entries(self.gold_offsets), self.gold_index], axis=1)
        return np.unique(pairs[self.gold_index >= 0], axis=0).astype(np.int32)

    def excluded_pairs(self) -> NDArray[np.int32]:
        """Like `gold_pairs`, for all that is never a negative: gold, and a query's own document."""
        if self.own_document is None:
            return self.gold_pairs()
        own = np.stack([np.arange(len(self)), self.own_document], axis=1)[self.own_document >= 0]
        return np.unique(np.concatenate([self.gold_pairs(), own]), axis=0).astype(np.int32)


@dataclass(frozen=True)
class PageSentences:
    """All the sentences of the lists that name whole pages, which are yet to be ranked.

    Attributes:
        claims, offsets: List i is that of `claims[i]`, and has `units[offsets[i]:offsets[i + 1]]`.
        ranks: The place in its list of each unit's page, or -1 if the list names the unit itself.
    """

    claims: NDArray[np.int64]
    offsets: NDArray[np.int64]
    units: NDArray[np.int64]
    ranks: NDArray[np.int64]

    @classmethod
    def of(cls, ranks_by_claim: dict[int, dict[int, int]]) -> Self:
        lists = ranks_by_claim.values()
        units, ranks = (
            np.fromiter(chain.from_iterable(own), np.int64)
            for own in (lists, map(dict.values, lists))
        )
        return cls(np.array([*ranks_by_claim]), offsets_of([*map(len, lists)]), units, ranks)


@dataclass(frozen=True)
class Rankings:
    """A ranked list of candidate evidence for each claim, best first.

    Attributes:
        lists: int32 [claims, depth]. A short list is padded with NO_EVIDENCE.
        is_listed: bool [claims], whether the source gives the claim a list, even an empty one.
        missing: A message that says how many candidates the corpus lacks, if it lacks any.
    """

    lists: NDArray[np.int32]
    is_listed: NDArray[np.bool_]
    missing: list[str]
    notes: list[str]
    pages: PageSentences | None = None
