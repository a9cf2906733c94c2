"""Ranks the sentences of each claim's candidate pages, so that a cut list keeps the likely ones."""

import numpy as np
from numpy.typing import NDArray

from ..core.words import Words
from ..ops.offsets import places_in_rows, rows_of_entries
from .lexical import LexicalMethod, lexical_scores
from .tables import NO_EVIDENCE, PageSentences, Rankings

# A sentence's score is divided by 1 + this times the rank of its page, from 0.
_RANK_PENALTY = 0.15


def ranked_lists(
    given: Rankings,
    pages: PageSentences,
    words: Words,
    num_evidence: int,
    method: LexicalMethod,
    cut: int,
) -> NDArray[np.int32]:
    """`given.lists`, in which the lists that name whole pages are ranked if they exceed `cut`.

    Sentences that a list names by their line stay in front, in their order. A list that loses
    nothing keeps the retriever's order.
    """
    row = rows_of_entries(pages.offsets)
    scores = lexical_scores(words, num_evidence, pages.claims[row], pages.units, method)
    scores = np.where(
        pages.ranks < 0, np.inf, scores / (1 + _RANK_PENALTY * pages.ranks.clip(min=0))
    )
    lengths = np.diff(pages.offsets)
    scores[lengths[row] <= cut] = 0
    order, lists = np.lexsort((-scores, row)), given.lists.copy()
    place = places_in_rows(lengths)
    kept = place < lists.shape[1]
    lists[pages.claims] = NO_EVIDENCE
    lists[pages.claims[row[kept]], place[kept]] = pages.units[order[kept]]
    return lists
