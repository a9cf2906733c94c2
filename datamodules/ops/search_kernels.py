"""A serial CPU kernel for exact top-k search in an inverted index."""

import numpy as np
from numba import uint64 as u64

from .jit import Array, kernel, step
from .top_k_kernels import is_worse, replace_worst, sort_heap

# The running scores of one block of documents fit in the CPU's second-level cache. The first blocks
# are smaller, so that the list fills early and its worst score can prune the rest.
_FIRST_BLOCK = 1 << 10
_BLOCK = 1 << 15


@step
def _seek(documents: Array, start: int, stop: int, wanted: int) -> int:
    """Find the first document from `start` that is at least `wanted`, by a galloping search."""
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

    This is MaxScore (Turtle and Flood 1995) over blocks of documents. The minor terms are those
    that together cannot lift a document into the list. The kernel looks them up only for documents
    that the other terms bring near the list. Weights are positive integers, so the order of
    summing never changes a score.

    `index` holds, for each term, its offsets, its sorted documents, their weights and the greatest
    of those weights.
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
        found[query] = -1
        best = found[query, :num_documents]
        scores = np.zeros(len(best), np.int64)
        minor = start = 0
        while start < num_documents:
            stop = start + min(max(start, _FIRST_BLOCK), _BLOCK)
            while minor < len(terms) and reach[minor] <= scores[0]:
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
                    is_near = running[u64(place)] + reach[term] >= scores[0]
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
                if is_worse(scores[0], best[0], score, start + place):
                    replace_worst(scores, best, len(best), score, start + place)
            start = stop
        sort_heap(scores, best)
