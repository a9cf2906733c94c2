"""Serial CPU kernels for text: padding, and exact top-k search in an inverted index."""

import numpy as np
from numba import uint64 as u64

from .jit import Array, kernel, step

# Documents whose running scores fit in the CPU's second-level cache. The first blocks are smaller,
# so that a bar to prune with is there early.
_FIRST_BLOCK = 1 << 10
_BLOCK = 1 << 15
# So many ids of a word are copied with no branch, as the CPU cannot predict where a word ends.
_USUAL_WORD = 8


@kernel
def pad_texts(
    tables: tuple[Array, ...],
    rows: Array,
    max_words: int,
    max_ids: int,
    fill: int,
    padded: Array,
    mask: Array,
) -> None:
    """Fill the flat `padded` and `mask`, [rows, max_words, max_ids]."""
    offsets, words, word_offsets, ids = tables
    cells = max_words * max_ids
    for at, row in enumerate(rows):
        # Cleared a text at a time, so that the ids then hit the cache.
        for cell in range(cells):  # loops vectorise, and Numba's slice assignment does not
            padded[u64(at * cells + cell)] = fill
        for cell in range(cells):
            mask[u64(at * cells + cell)] = False
        if row < 0:
            continue
        first = offsets[u64(row)]
        for place in range(min(offsets[u64(row + 1)] - first, max_words)):
            word = u64(words[u64(first + place)])
            source, target = u64(word_offsets[word]), u64(at * cells + place * max_ids)
            length = min(u64(word_offsets[word + u64(1)]) - source, u64(max_ids))
            done = u64(0)
            if max_ids >= _USUAL_WORD and source + u64(_USUAL_WORD) <= len(ids):
                for i in range(_USUAL_WORD):
                    is_real = u64(i) < length
                    padded[target + u64(i)] = fill + is_real * (ids[source + u64(i)] - fill)
                    mask[target + u64(i)] = is_real
                done = u64(_USUAL_WORD)
            while done < length:
                padded[target + done], mask[target + done] = ids[source + done], True
                done += u64(1)


@step
def _seek(documents: Array, start: int, stop: int, wanted: int) -> int:
    """The first place from `start` whose document is at least `wanted`. Quick if it is near."""
    stride = 1
    while start + stride < stop and documents[start + stride] < wanted:
        start += stride
        stride *= 2
    stop = min(start + stride, stop)
    while start < stop:
        middle = (start + stop) >> 1
        if documents[middle] < wanted:
            start = middle + 1
        else:
            stop = middle
    return start


@step
def _admit(best: Array, scores: Array, document: int, score: int) -> None:
    """Insert into the sorted list, dropping its last. Among equals the earlier document leads."""
    at = len(best) - 1
    while at and (scores[at - 1] < score or (scores[at - 1] == score and best[at - 1] > document)):
        best[at], scores[at] = best[at - 1], scores[at - 1]
        at -= 1
    best[at], scores[at] = document, score


@kernel
def search(
    index: tuple[Array, Array, Array, Array],
    num_documents: int,
    query_offsets: Array,
    query_terms: Array,
    query_weights: Array,
    found: Array,
) -> None:
    """Fill `found` [queries, k] with the documents of the highest positive dot product, then -1.

    This is MaxScore (Turtle and Flood 1995) over blocks of documents. Terms that together cannot
    lift a document into the list are only looked up, for documents that the others bring near it.
    Weights are positive integers, so no order of summing changes a score.

    `index` is, per term: offsets, sorted documents, their weights, and the greatest weight.
    """
    offsets, documents, weights, peaks = index
    running, touched = np.zeros(_BLOCK, np.int64), np.empty(_BLOCK + 1, np.int64)
    for query in range(len(found)):
        span = slice(query_offsets[query], query_offsets[query + 1])
        terms, factors = query_terms[span], query_weights[span]
        order = np.argsort(peaks[terms] * factors / (offsets[terms + 1] - offsets[terms] + 1))
        terms, factors = terms[order], factors[order]
        reach = np.cumsum(peaks[terms] * factors)
        cursors, ends = offsets[terms], offsets[terms + 1]
        best, scores = found[query], np.zeros(found.shape[1], np.int64)
        best[:] = -1
        minor = start = 0
        while start < num_documents:
            stop = start + min(max(start, _FIRST_BLOCK), _BLOCK)
            while minor < len(terms) and reach[minor] <= scores[-1]:
                minor += 1
            count = 0
            for term in range(minor, len(terms)):
                end = _seek(documents, cursors[term], ends[term], stop)
                for at in range(cursors[term], end):
                    cell = u64(documents[u64(at)] - start)
                    touched[u64(count)] = cell
                    count += running[cell] == 0
                    running[cell] += weights[u64(at)] * factors[term]
                cursors[term] = end
            for term in range(minor - 1, -1, -1):
                kept = 0
                for place in touched[:count]:
                    is_near = running[u64(place)] + reach[term] >= scores[-1]
                    touched[u64(kept)] = place
                    kept += is_near
                    running[u64(place)] *= is_near
                count = kept
                if count == 0:
                    break
                first = _seek(documents, cursors[term], ends[term], start)
                end = cursors[term] = _seek(documents, first, ends[term], stop)
                if end - first < 16 * count:
                    for at in range(first, end):
                        cell = u64(documents[u64(at)] - start)
                        running[cell] += (running[cell] > 0) * weights[u64(at)] * factors[term]
                else:
                    for place in touched[:count]:
                        at = _seek(documents, first, end, start + place)
                        if at < end and documents[at] == start + place:
                            running[place] += weights[at] * factors[term]
            for place in touched[:count]:
                score, running[u64(place)] = running[u64(place)], 0
                if score > scores[-1] or (score == scores[-1] and start + place < best[-1]):
                    _admit(best, scores, start + place, score)
            start = stop
