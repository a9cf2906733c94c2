"""Has the model rank the corpus, or each claim's candidates, to find hard negatives."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ..core.mining import ScoreFunction
from ..errors import DataError
from ..ops.packed_text import PaddedText
from ..ops.top_k import top_columns
from ..ops.top_matches import top_matches
from .batches import CorpusBatch
from .slots import close_gaps

# The model's method that each value of `mine_from` calls.
SIGNATURES = {
    "corpus": "encode(text, side) -> [n, dim]",
    "candidates": "score(claim, evidence) -> [n, candidates]",
}


@dataclass(frozen=True)
class Miner:
    """Checks what the model's method `score` returns, and takes it to the tables' `device`."""

    score: ScoreFunction
    device: torch.device

    def search(
        self, claims: Iterable[PaddedText], corpus: Iterable[CorpusBatch], depth: int
    ) -> Tensor:
        """The best `depth` pieces of the whole corpus for each claim."""
        vectors = torch.cat(
            [self._checked("corpus", self.score(text, "claim"), len(text.ids)) for text in claims]
        )
        blocks = (
            self._checked("corpus", self.score(text, "evidence"), len(index), vectors.shape[1])
            for index, text in corpus
        )
        return top_matches(vectors, blocks, depth)[1]

    def rerank(self, claims: PaddedText, lists: Tensor, texts: PaddedText, depth: int) -> Tensor:
        """The best `depth` entries of each of `lists` [n, L], whose evidence is `texts`."""
        scores = self._checked("candidates", self.score(claims, texts), *lists.shape)
        _, order = top_columns(scores, lists.shape[1], stable=True)
        return close_gaps(lists.gather(1, order), depth).int()

    def _checked(self, source: str, result: Any, rows: int, columns: int | None = None) -> Tensor:
        shape = list(getattr(result, "shape", []))
        is_matrix = isinstance(result, Tensor) and len(shape) == 2
        if not is_matrix or shape != [rows, columns or shape[1]]:
            raise DataError(
                f"The model's {SIGNATURES[source]} returned {type(result).__name__} {shape}, "
                f"where a tensor [{rows}, {columns or 'dim'}] was due."
            )
        moved: Tensor = result.to(self.device)
        return moved
