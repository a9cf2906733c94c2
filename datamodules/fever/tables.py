"""Claims, the evidence that they are checked against, and ranked lists that join the two."""

from dataclasses import dataclass
from typing import Any, Literal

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
    """Units of evidence, numbered in the order of their files.

    Attributes:
        page_ids: [pages], as the source spells them, in NFC.
        texts: [units].
        first_unit: int64 [pages + 1] where units are sentences, else empty.
        lines: int32 [units], each sentence's line number, else empty.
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
        """A page id for each of `units`, or (page id, line) for sentences."""
        if self.unit != "sentence":
            return list(self.page_ids.take(units).to_pylist())
        pages = self.page_ids.take(np.searchsorted(self.first_unit, units, "right") - 1)
        return list(zip(pages.to_pylist(), self.lines[units].tolist(), strict=True))

    def units(self, page: int, line: int | None) -> range:
        """The units that stand for a line of a page, or with None for all of it. May be empty."""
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
    """The claims of all splits: train, then val, then test.

    Attributes:
        id_is_number: bool [claims]; `ids` holds each as text.
        verdicts: int64 [claims], into VERDICTS, or NO_VERDICT.
        gold_offsets: int64 [claims + 1], into `gold_index` and `gold_set`.
        gold_index: int64, the members of each claim's distinct evidence sets, set by set. Evidence
            that the corpus lacks has a number below -1 of its own.
        gold_set: int64, the set of each member, from 0 within its claim.
        references: How many references to evidence the files make, repeats included.
        cites_decomposed: Whether the claims spell titles in NFD, as the official files do.
        missing: Says how much gold the corpus lacks, if any.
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

    def __len__(self) -> int:
        return len(self.ids)

    def rows(self, split: str) -> NDArray[np.int64]:
        start = int(offsets_of(list(self.split_sizes.values()))[[*self.split_sizes].index(split)])
        return np.arange(start, start + self.split_sizes[split])

    def original_ids(self) -> list[int | str]:
        pairs = zip(self.ids.to_pylist(), self.id_is_number, strict=True)
        return [int(text) if is_number else text for text, is_number in pairs]

    def gold_pairs(self) -> NDArray[np.int32]:
        """[n, 2]: sorted, distinct (claim, unit), over all sets, of what the corpus has."""
        pairs = np.stack([rows_of_entries(self.gold_offsets), self.gold_index], axis=1)
        return np.unique(pairs[self.gold_index >= 0], axis=0).astype(np.int32)


@dataclass(frozen=True)
class Rankings:
    """Lists of evidence, best first.

    Attributes:
        lists: int32 [claims, depth], each ending in NO_EVIDENCE if it is short.
        is_listed: bool [claims], whether the claim has a list at all, be it empty.
        missing: Says how many entries the corpus lacks, if any.
    """

    lists: NDArray[np.int32]
    is_listed: NDArray[np.bool_]
    missing: list[str]
    notes: list[str]
