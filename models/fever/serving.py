"""`search` and `export`: a retriever's answers for new texts, in the source's own ids."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from torch import Tensor

from freshbatch.core.ids import listed
from freshbatch.core.rankings import ranked_entries
from freshbatch.errors import DataError
from freshbatch.fever.corpus import ClaimCorpusDataModule
from freshbatch.fever.numbering import TextReader
from freshbatch.fever.read import read_only_corpus
from freshbatch.fever.readers.pages import string_array, to_nfc
from freshbatch.fever.tables import Corpus
from freshbatch.ops.packed_text import PaddedText
from freshbatch.ops.tiles import DotProducts

from ..common.base import BaseModel
from ..common.serving import answering, best_of, list_length
from ..common.vector_files import with_vectors, write_vectors


@dataclass(frozen=True)
class _Index:
    """A corpus, and the vectors [evidence, dim] that a model gives it."""

    corpus: Corpus
    reader: TextReader
    vectors: Tensor

    def id_columns(self, units: Any) -> dict[str, pa.Array]:
        pages = self.corpus.page_ids.take(self.corpus.pages_of(units)).cast(pa.string())
        lines = (
            {"line": pa.array(self.corpus.lines[units])} if self.corpus.unit == "sentence" else {}
        )
        return {"evidence_id": pages, **lines}


class SearchesEvidence(BaseModel):
    """The methods of retrievers that take texts and give ids. docs/serving.md describes them."""

    def encode(self, text: PaddedText, side: Any) -> Tensor:
        raise NotImplementedError

    def search(self, texts: Any, k: int = 10, data: Any = None) -> pa.Table:
        """The `k` best pieces of evidence for each of `texts`, by the cosine of their vectors.

        The columns are claim (the text), rank, evidence_id, line if the evidence is sentences, and
        score. All texts are read with the model's own vocabulary, whichever one `data` has.

        Args:
            texts: One claim or many.
            data: The corpus: a `FeverDataModule`, or any source of one. The model keeps the vectors
                of the DataModule that it last searched, so only the first call is slow.

        Example:
            >>> from freshbatch import FeverDataModule
            >>> from freshbatch.models import SharedTower
            >>> dm = FeverDataModule(cache=False)
            >>> model = SharedTower(dm.vocab_size).take_ids(dm)
            >>> pages = [{"id": title} for title in ("Oslo", "Bergen")]
            >>> model.search("Oslo", k=1, data={"pages": pages})["evidence_id"].to_pylist()
            ['Oslo']
        """
        claims = listed("texts", texts)
        if not all(isinstance(claim, str) for claim in claims):
            raise DataError("texts must be the claims' texts, and not their numbers or ids.")
        with answering(self):
            index = self._index(data)
            length = list_length(k, len(claims), len(index.corpus))
            evidence, score = np.zeros((0, length), np.int64), np.zeros((0, length), np.float32)
            if claims:
                queries = self._vectors(index.reader, string_array([*map(to_nfc, claims)]), "claim")
                evidence, score = best_of(self, DotProducts(queries, index.vectors), length, None)
        row, unit, rank, score = ranked_entries(evidence, score)
        first = {"claim": pa.array(claims, pa.string()).take(row), "rank": rank}
        return pa.table(first | index.id_columns(unit) | {"score": score})

    def export(self, folder: str | os.PathLike[str], data: Any = None) -> list[Path]:
        """Write evidence.parquet, with the id and the unit vector of all the evidence in `data`."""
        with answering(self):
            index = self._index(data)
        table = with_vectors(index.id_columns(np.arange(len(index.corpus))), index.vectors)
        return write_vectors(folder, {"evidence": table}, data)

    def _index(self, data: Any) -> _Index:
        if data is None:
            raise DataError("A checkpoint holds no corpus. Pass a DataModule or a source as data=.")
        numbering = self._served_ids(data)

        def build() -> _Index:
            if isinstance(data, ClaimCorpusDataModule):
                data._ensure_loaded()
                corpus, tokenizer = data._corpus, data._corpus_options.tokenizer
            else:
                corpus, tokenizer = read_only_corpus(data, numbering.facts["evidence"]), None
            reader = TextReader.of(numbering, tokenizer)
            return _Index(corpus, reader, self._vectors(reader, corpus.texts, "evidence"))

        is_prepared = isinstance(data, ClaimCorpusDataModule)  # a source may change between calls
        return (
            self._derived.get("index", self, [data, numbering], build) if is_prepared else build()
        )

    def _vectors(self, reader: TextReader, texts: pa.LargeStringArray, side: str) -> Tensor:
        return joined([self.encode(text, side) for text in reader.batches(texts, self.device)])


def joined(blocks: list[Tensor]) -> Tensor:
    """`torch.cat`, but it frees each block as it goes, because a corpus can fill the memory."""
    whole = blocks[0].new_empty(sum(map(len, blocks)), blocks[0].shape[1])
    stop = len(whole)
    while blocks:
        block = blocks.pop()
        whole[stop - len(block) : stop], stop = block, stop - len(block)
    return whole
