"""The options of `FeverDataModule`. docs/fever.md describes each of them."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from .. import options
from ..core.numbering import KeptIds
from ..core.pools import PoolRecipe
from ..core.samplers import NegativeSampler, check_negatives
from ..errors import DataError
from .lexical import LexicalMethod
from .tables import EvidenceUnit

Task = Literal["retrieve", "verify"]
FeatureName = Literal["trigrams", "hashed", "hf"]
Negatives = Literal["uniform", "candidates", "top", "mixed", "mined", "popularity", "in_batch"]
MineFrom = Literal["corpus", "candidates"]
PredictSplit = Literal["train", "val", "test", "all"]
EvalLayout = Literal["grouped", "pairs"]
FeverLayout = Literal["grouped", "pairs", "shared"]


@dataclass(frozen=True)
class CorpusOptions(options.Options):
    """The options that define a piece of evidence, the text features and the candidate lists."""

    task: Task
    evidence: EvidenceUnit | None
    features: FeatureName | Mapping[str, Any]
    tokenizer: Any
    max_vocab: int
    max_length: int
    lexical: LexicalMethod
    candidate_depth: int
    eval_candidates: int | None
    strict: bool
    kept: KeptIds
    candidates: Any
    with_text: bool
    predict_split: PredictSplit | None

    def check(self) -> None:
        options.one_of("task", self.task, Task)
        options.one_of("evidence", self.unit, EvidenceUnit)
        options.optional_whole_number("eval_candidates", self.eval_candidates, 1)
        if self.verifies and (self.unit != "sentence" or self.eval_candidates is None):
            raise DataError(
                "task='verify' needs evidence='sentence' and a number for eval_candidates, such "
                "as 20. On the command line, model=verdict sets all three."
            )
        if not isinstance(self.features, Mapping):
            options.one_of("features", self.features, FeatureName)
        if (self.features == "hf") != (self.tokenizer is not None):
            raise DataError("features='hf' and tokenizer= go together. Give both, or neither.")
        options.whole_number("max_vocab", self.max_vocab, 2)
        options.whole_number("max_length", self.max_length, 1)
        options.one_of("lexical", self.lexical, LexicalMethod)
        options.whole_number("candidate_depth", self.candidate_depth, 1)
        options.flag("strict", self.strict)
        options.flag("with_text", self.with_text)
        if self.predict_split is not None:
            options.one_of("predict_split", self.predict_split, PredictSplit)
        if not isinstance(self.candidates, Iterable | os.PathLike | None):
            raise DataError(f"candidates must be a path or records, not {self.candidates!r}.")

    @property
    def feature_kind(self) -> str:
        return "matrices" if isinstance(self.features, Mapping) else self.features

    @property
    def verifies(self) -> bool:
        return self.task == "verify"

    @property
    def unit(self) -> EvidenceUnit:
        return self.evidence or ("sentence" if self.verifies else "title")

    @property
    def depth(self) -> int:
        """The length of each claim's candidate list."""
        return max(self.candidate_depth, self.eval_candidates or 0)


@dataclass(frozen=True)
class SlotOptions(options.Options):
    """The options for filling the `num_candidates` slots of a training claim, and for batches."""

    num_candidates: int
    max_positives: int
    layout: FeverLayout
    one_hot: bool
    negatives: Negatives | NegativeSampler
    hard_fraction: float | None
    mine_from: MineFrom
    pool_size: int
    num_negatives: int
    popularity_exponent: float
    eval_layout: EvalLayout

    def check(self) -> None:
        options.whole_number("num_candidates", self.num_candidates, 2)
        options.whole_number("max_positives", self.max_positives, 1)
        options.one_of("layout", self.layout, FeverLayout)
        options.one_of("eval_layout", self.eval_layout, EvalLayout)
        options.flag("one_hot", self.one_hot)
        check_negatives(self.negatives, Negatives)
        if self.hard_fraction is not None:
            fraction = options.number("hard_fraction", self.hard_fraction, 0)
            if fraction > 1 or not self.uses_lists:
                raise DataError(
                    "hard_fraction must be from 0 to 1, and negatives 'candidates', 'top', 'mixed' "
                    "or 'mined'. Random draws or a sampler would ignore it."
                )
        options.whole_number("pool_size", self.pool_size, 1)
        options.one_of("mine_from", self.mine_from, MineFrom)
        options.whole_number("num_negatives", self.num_negatives, 1)
        options.number("popularity_exponent", self.popularity_exponent)
        if self.layout != "shared" and self.negatives in ("popularity", "in_batch"):
            raise DataError(f"negatives={self.negatives!r} needs layout='shared'.")
        if self.layout == "shared" and self.one_hot:
            raise DataError("layout='shared' has a mask, and no labels. Leave one_hot out.")

    def pool(self, has_given_negatives: bool) -> PoolRecipe:
        """The shared pool. What lists leave of it is half the batch's gold, and half uniform."""
        if self.uses_lists:
            return PoolRecipe("mixed", self.num_negatives, list_share=self.share_from_lists)
        takes_given = self.negatives == "in_batch" and has_given_negatives
        return PoolRecipe(self.negatives, self.num_negatives, list_share=float(takes_given))

    @property
    def most_gold(self) -> int:
        """The most slots that gold evidence may take. At least one is left for a negative."""
        return min(self.max_positives, self.num_candidates - 1)

    @property
    def uses_lists(self) -> bool:
        """Whether any negatives come from a claim's list of candidates."""
        return self.negatives in ("candidates", "top", "mixed", "mined")

    @property
    def share_from_lists(self) -> float:
        """The fraction of a claim's negatives that come from its list of candidates."""
        if self.hard_fraction is not None:
            return float(self.hard_fraction)
        return 0.5 if self.negatives == "mixed" else float(self.uses_lists)
