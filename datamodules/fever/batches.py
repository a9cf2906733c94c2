"""The types of batch that `FeverDataModule` yields, and the type of prediction that it writes."""

from typing import Any, NamedTuple

from torch import Tensor

from ..ops.packed_text import PaddedText


class TextWithStrings(NamedTuple):
    """What `with_text=True` gives in place of a `PaddedText`: its fields, and then the texts.

    Attributes:
        text: A list of B strings, or B lists of K. The end of a short candidate list is "".
    """

    ids: Tensor
    mask: Tensor
    weight: Tensor | None
    text: list[Any]

    def multi_hot(self, vocab_size: int, sparse: bool = False) -> Tensor:
        return PaddedText(self.ids, self.mask, self.weight).multi_hot(vocab_size, sparse)


class FeverBatch(NamedTuple):
    """B claims with K candidate pieces of evidence each, of which the gold ones come first.

    With `layout="pairs"` every field has B * K rows and no K axis.

    Attributes:
        claim_index: int64 [B].
        evidence_index: int64 [B, K], distinct within a row.
        label: float32 [B, K], 1 for gold. With `one_hot` it is [B, K, 2], and gold is [0, 1].
        claim: The padded features of the claims, [B, ...].
        evidence: The padded features of the candidates, [B, K, ...].
    """

    claim_index: Tensor
    evidence_index: Tensor
    label: Tensor
    claim: PaddedText
    evidence: PaddedText


class SharedFeverBatch(NamedTuple):
    """B claims with one piece of gold evidence each, and one pool of P pieces for all of them.

    Attributes:
        claim_index, pos: int64 [B], the claim and its gold. Epochs take a claim's gold in turn.
        neg: int64 [P], the evidence of the pool.
        neg_mask: bool [B, P], true where that is in none of the claim's gold sets.
        log_q: float32 [P], the log of how often each piece is expected to be in a pool.
        claim, pos_text, neg_text: The padded features, [B, ...], [B, ...] and [P, ...].
    """

    claim_index: Tensor
    pos: Tensor
    neg: Tensor
    neg_mask: Tensor
    log_q: Tensor
    claim: PaddedText
    pos_text: PaddedText
    neg_text: PaddedText


class VerdictBatch(NamedTuple):
    """B claims with K sentences each: one gold set, if the claim has any, and retrieved sentences.

    The other fields are as in `FeverBatch`.

    Attributes:
        label: int64 [B]: 0 SUPPORTS, 1 REFUTES, 2 NOT ENOUGH INFO. With `one_hot`, float32 [B, 3].
        is_gold: bool [B, K]. The sentences are shuffled, so gold can be anywhere in a row.
    """

    claim_index: Tensor
    evidence_index: Tensor
    label: Tensor
    claim: PaddedText
    evidence: PaddedText
    is_gold: Tensor


class FeverEvalBatch(NamedTuple):
    """B claims to find evidence for, with N candidates each.

    With `eval_candidates=None` the model ranks the whole corpus, and `evidence_index`, `label` and
    `evidence` are None.

    Attributes:
        evidence_index: int64 [B, N], the top of each candidate list. A short one is padded with -1.
        label: float32 [B, N], 1 for gold.
        gold_index: int64 [B, G], the members of each evidence set in turn, whether or not they are
            candidates. It is -1 in padding, and below -1 for evidence that the corpus lacks.
        gold_set: int64 [B, G], the set that each member belongs to, and -1 in padding.
        verdict: int64 [B], coded as `VerdictBatch.label`, and -1 for a claim with no label.
    """

    claim_index: Tensor
    evidence_index: Tensor | None
    label: Tensor | None
    claim: PaddedText
    evidence: PaddedText | None
    gold_index: Tensor
    gold_set: Tensor
    verdict: Tensor


class CorpusBatch(NamedTuple):
    """B consecutive pieces of the corpus: int64 `evidence_index` [B], and `evidence` [B, ...]."""

    evidence_index: Tensor
    evidence: PaddedText


class FeverPrediction(NamedTuple):
    """What a `predict_step` returns for `FeverDataModule.write_predictions`.

    Attributes:
        claim_index: int64 [B].
        evidence_index: int64 [B, n], best first. Entries of -1 are ignored.
        verdict: int64 [B], if the model gives verdicts.
    """

    claim_index: Tensor
    evidence_index: Tensor
    verdict: Tensor | None = None
