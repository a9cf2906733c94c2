"""Finds the BEIR queries that are also documents of their corpus, as in Quora and ArguAna."""

import re
from dataclasses import replace

import numpy as np

from ...io.archives import File
from ...ops.offsets import rows_of_entries
from ..tables import NO_EVIDENCE, Claims, Corpus
from .pages import find_pages, read_corpus

_WORD = re.compile(r"\w+")


def with_own_documents(claims: Claims, corpus: Corpus, pages: list[File]) -> Claims:
    """Fill in `own_document`: the document with a query's id, unless that is judged relevant.

    Data sets such as FiQA and MS MARCO number queries and documents apart, so their ids meet by
    chance. The texts must therefore agree too, for this query or for most that share an id.
    """
    own = find_pages(corpus, claims.ids.to_pylist())
    claim_of_gold = rows_of_entries(claims.gold_offsets)
    own[claim_of_gold[claims.gold_index == own[claim_of_gold]]] = NO_EVIDENCE
    if len(rows := np.flatnonzero(own >= 0)) == 0:
        return claims
    # A corpus of titles has not kept the texts to compare.
    documents = corpus if corpus.unit == "text" else read_corpus(pages, "text", is_beir=True)
    texts = claims.texts.take(rows).to_pylist(), documents.texts.take(own[rows]).to_pylist()
    agrees = np.array(list(map(_one_holds_the_other, *texts)))
    if agrees.mean() <= 0.5:
        own[rows[~agrees]] = NO_EVIDENCE
    if not (count := np.count_nonzero(own >= 0)):
        return claims
    note = f"Queries whose own document is left out of their negatives and rankings: {count:,}."
    return replace(claims, own_document=own, notes=[*claims.notes, note])


def _one_holds_the_other(query: str, document: str) -> bool:
    """Compare the words alone. A document's text starts with its title, and either may be cut."""
    words = (" ".join(_WORD.findall(text.casefold())) for text in (query, document))
    shorter, longer = sorted(words, key=len)
    return bool(shorter) and f" {shorter} " in f" {longer} "
