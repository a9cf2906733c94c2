"""Built-in retrieval: BM25 over words, or the cosine of TF-IDF vectors over letter trigrams."""

from typing import Any, Literal

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from ..core.words import Words, trigrams_of
from ..ops.threads import run_in_parts

LexicalMethod = Literal["auto", "tfidf", "bm25"]

# Trigrams tolerate misspellings, but most texts share one with any claim, so searching a large
# corpus by trigrams is slow.
_MOST_WORDS_FOR_TFIDF = 1_000_000
_K1, _B = 1.2, 0.75
_LEVELS = 1 << 20
_PAIRS_AT_ONCE = 1 << 16


def lexical_top(
    words: Words, num_evidence: int, claims: NDArray[np.int64], method: LexicalMethod, depth: int
) -> NDArray[np.int32]:
    """Rank the evidence that shares a term with each claim. Lists [claims, depth] may end in -1.

    `words` holds the evidence and then the claims. The IDF is computed from the evidence alone.
    """
    from ..ops.search_kernels import search

    postings, weights, queries, query_weights = _weighted(words, num_evidence, claims, method)
    weights, starts = _as_integers(weights), postings.indptr.astype(np.int64)
    peaks, is_used = np.zeros(len(starts) - 1, np.int64), np.diff(starts) > 0
    peaks[is_used] = np.maximum.reduceat(weights, starts[:-1][is_used])
    index = starts, postings.indices.astype(np.int32), weights, peaks
    query_offsets = queries.indptr.astype(np.int64)
    asked = queries.indices.astype(np.int64), _as_integers(query_weights).astype(np.int64)
    found = np.empty((len(claims), depth), np.int32)

    def task(part: slice) -> None:
        search(index, num_evidence, query_offsets[part.start : part.stop + 1], *asked, found[part])

    run_in_parts(task, len(claims), num_evidence)
    return found


def lexical_scores(
    words: Words,
    num_evidence: int,
    claims: NDArray[np.int64],
    evidence: NDArray[np.int64],
    method: LexicalMethod,
) -> NDArray[np.float64]:
    """[n]: the score that `lexical_top` would give each of `evidence` for its one of `claims`."""
    distinct, rows = np.unique(claims, return_inverse=True)
    postings, postings_data, queries, queries_data = _weighted(
        words, num_evidence, distinct, method
    )
    postings.data, queries.data = postings_data, queries_data
    texts, parts = postings.tocsr(), range(0, len(rows), _PAIRS_AT_ONCE)
    blocks = (slice(start, start + _PAIRS_AT_ONCE) for start in parts)
    return np.concatenate(
        [queries[rows[own]].multiply(texts[evidence[own]]).sum(1) for own in blocks]
    )


def _weighted(
    words: Words, num_evidence: int, claims: NDArray[np.int64], method: LexicalMethod
) -> tuple[Any, NDArray[Any], Any, NDArray[Any]]:
    """The terms of the evidence as CSC and their weights, and the same of `claims` as CSR."""
    terms: Any = _count_matrix(words.offsets, words.words, len(words.lexicon))
    if method == "auto":
        method = "tfidf" if words.offsets[num_evidence] <= _MOST_WORDS_FOR_TFIDF else "bm25"
    if method == "tfidf":
        offsets, numbers, codes = trigrams_of(words.lexicon)
        terms = terms @ _count_matrix(offsets, numbers, len(codes))
    queries, postings = terms[num_evidence + claims], terms[:num_evidence].tocsc()
    del terms
    weights, query_weights = (_tfidf if method == "tfidf" else _bm25)(postings, queries)
    return postings, weights, queries, query_weights


def _count_matrix(offsets: NDArray[np.int64], members: NDArray[np.int32], width: int) -> Any:
    arrays = np.ones(len(members), np.float32), members, offsets
    counts = scipy.sparse.csr_array(arrays, shape=(len(offsets) - 1, width), copy=True)
    counts.sum_duplicates()
    return counts


def _tfidf(postings: Any, queries: Any) -> tuple[NDArray[Any], NDArray[Any]]:
    """Weigh terms by sublinear counts and a smoothed IDF.

    Claims are not normalised, because a claim's length does not change its ranking.
    """
    frequency = np.diff(postings.indptr)
    idf = np.log((1 + postings.shape[0]) / (1 + frequency)) + 1
    weights = (1 + np.log(postings.data)) * np.repeat(idf, frequency)
    weights /= np.sqrt(np.bincount(postings.indices, weights**2))[postings.indices]
    return weights, (1 + np.log(queries.data)) * idf[queries.indices]


def _bm25(postings: Any, queries: Any) -> tuple[NDArray[Any], NDArray[Any]]:
    """Weigh terms by BM25 with Lucene's IDF, which is never negative."""
    frequency, units = np.diff(postings.indptr), postings.shape[0]
    idf = np.log1p((units - frequency + 0.5) / (frequency + 0.5))
    lengths = np.bincount(postings.indices, postings.data, units)
    damping = _K1 * (1 - _B + _B * lengths / (lengths.mean() or 1))
    weights = postings.data / (postings.data + damping[postings.indices])
    return weights, queries.data * idf[queries.indices]


def _as_integers(weights: NDArray[Any]) -> NDArray[np.int32]:
    """Scale the weights to positive integers that keep their proportions to six digits."""
    scaled = np.rint(weights * (_LEVELS / (weights.max(initial=0) or 1)))
    return np.asarray(np.maximum(scaled, 1), np.int32)
