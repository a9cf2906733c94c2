import numpy as np
import pytest
import scipy.sparse

from freshbatch.ops.search_kernels import search


@pytest.mark.parametrize("depth", [1, 2, 50, 1500, 4000])
def test_lists_of_any_depth_are_sorted_by_score_and_then_by_document(depth):
    random = np.random.default_rng(depth)
    documents = random.integers(1, 4, (3000, 8)) * (random.random((3000, 8)) < 0.2)
    queries = random.integers(0, 3, (6, 8)) * (np.arange(6) > 0)[:, None]
    postings, asked = scipy.sparse.csc_array(documents), scipy.sparse.csr_array(queries)
    index = (
        postings.indptr.astype(np.int64),
        postings.indices.astype(np.int32),
        postings.data.astype(np.int32),
        documents.max(0),
    )
    found = np.empty((len(queries), depth), np.int32)
    terms = (array.astype(np.int64) for array in (asked.indptr, asked.indices, asked.data))
    search(index, len(documents), *terms, found)
    for own, scores in zip(found, queries @ documents.T, strict=True):
        best = np.argsort(-scores, kind="stable")[: min(depth, np.count_nonzero(scores))]
        assert own.tolist() == [*best, *[-1] * (depth - len(best))]
