"""Models that pick sentences and give a verdict: their base, a baseline and a small classifier."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from freshbatch import options
from freshbatch.errors import DataError
from freshbatch.fever.batches import FeverEvalBatch, FeverPrediction, VerdictBatch
from freshbatch.fever.tables import VERDICTS
from freshbatch.ops.packed_text import PaddedText
from freshbatch.ops.top_k import top_candidates

from .metrics import SCORED_SENTENCES, VerdictMetrics
from .retriever import ClaimModel, flattened, softmax_loss
from .trigram_towers import bag_sums


class VerdictModel(ClaimModel):
    """Its `forward` gives the logits of the verdicts [B, 3] and of the sentences [B, K]."""

    def __init__(self) -> None:
        super().__init__(VerdictMetrics, "fever_score")

    def score(self, claim: PaddedText, evidence: PaddedText) -> Tensor:
        """Give only the relevance [B, K], which `mine_from="candidates"` needs."""
        return self.forward(claim, evidence)[1]  # type: ignore[no-any-return]

    def training_step(self, batch: VerdictBatch, batch_idx: int) -> Tensor:
        if not isinstance(batch, VerdictBatch):
            raise DataError(self._wrong_task_message())
        verdicts, relevance = self(batch.claim, batch.evidence)
        loss = functional.cross_entropy(verdicts, batch.label)
        loss = loss + softmax_loss(relevance, batch.is_gold)
        self._log_loss(loss, len(verdicts))
        return loss

    def predict_step(self, batch: FeverEvalBatch, batch_idx: int = 0) -> FeverPrediction:
        if batch.evidence_index is None:
            raise DataError(self._wrong_task_message())
        verdicts, relevance = self(batch.claim, batch.evidence)
        sentences = top_candidates(relevance, batch.evidence_index, SCORED_SENTENCES)
        return FeverPrediction(batch.claim_index, sentences, verdicts.argmax(1))

    def _evaluate(self, metrics: VerdictMetrics, batch: FeverEvalBatch) -> None:
        _, sentences, verdicts = self.predict_step(batch)
        assert verdicts is not None
        metrics.update(verdicts, sentences, batch.verdict, batch.gold_index, batch.gold_set)

    def _wrong_task_message(self) -> str:
        return f"{type(self).__name__} needs FeverDataModule (datamodule=fever) with task='verify'."


class MajorityVerdict(VerdictModel):
    """Gives every claim the commonest label in training, and the top of its candidate list."""

    _LEARNS_IDS = False

    def setup(self, stage: str) -> None:
        claims = self._trainer_datamodule()._claims
        labels = claims.verdicts[claims.rows("train")]
        self._label = int(np.bincount(labels[labels >= 0], minlength=1).argmax())

    def forward(self, claim: PaddedText, evidence: PaddedText) -> tuple[Tensor, Tensor]:
        count, width = evidence.ids.shape[:2]
        labels, places = (torch.arange(n, device=self.device) for n in (len(VERDICTS), width))
        return (labels == self._label).float().expand(count, -1), -places.float().expand(count, -1)


class VerdictClassifier(VerdictModel):
    """Aligns each word of a claim with the most similar word of a sentence, and compares the two.

    The comparison gives each sentence a relevance, trained on `is_gold`. The verdict weighs the
    sentences by their relevance, and the five most relevant are the predicted evidence.

    Example:
        >>> from freshbatch import FeverDataModule
        >>> dm = FeverDataModule(task="verify", batch_size=4, cache=False)
        >>> batch = next(iter(dm.train_dataloader()))
        >>> verdicts, relevance = VerdictClassifier(dm.vocab_size)(batch.claim, batch.evidence)
        >>> verdicts.shape, relevance.shape
        (torch.Size([4, 3]), torch.Size([4, 10]))
    """

    def __init__(
        self, vocab_size: int, *, dim: int = 64, lr: float = 0.005, lr_decay: float = 0.9
    ) -> None:
        super().__init__()
        dim = options.whole_number("dim", dim, 1)
        self._set_learning_rate(lr, lr_decay)
        vocab_size = options.whole_number("vocab_size", vocab_size, 1)
        self.vectors = nn.Parameter(torch.randn(vocab_size, dim))
        self.word = nn.Linear(dim, dim)
        self.likeness = nn.Linear(2, dim)
        self.compare = nn.Sequential(nn.Linear(2 * dim, dim), nn.ReLU())
        self.relevance = nn.Linear(dim, 1, bias=False)
        self.verdict = nn.Sequential(nn.Linear(dim, dim), nn.ReLU(), nn.Linear(dim, len(VERDICTS)))

    def forward(self, claim: PaddedText, evidence: PaddedText) -> tuple[Tensor, Tensor]:
        """Give the logits of the verdicts [B, 3], and of each sentence's relevance [B, K]."""
        words, others = (
            functional.normalize(
                bag_sums(self.vectors, self._known_features(text)), dim=-1, eps=1e-6
            )
            for text in (claim, flattened(evidence))
        )
        others = others.unflatten(0, evidence.ids.shape[:2])
        is_word, is_other = claim.mask[:, None, :, :1], evidence.mask[..., 0]
        cosines = torch.einsum("bwd,bkvd->bkwv", words, others)
        best = cosines.masked_fill(~is_other[:, :, None], -1).amax(-1, keepdim=True)
        likeness = self.likeness(torch.cat([best, best**4], dim=-1))
        compared = (self.word(words)[:, None] + likeness).relu() * is_word
        mean = compared.sum(2) / is_word.sum(2).clamp(min=1)
        sentences = self.compare(torch.cat([mean, compared.amax(2)], dim=-1))
        relevance = self.relevance(sentences).squeeze(-1)
        shares = relevance.masked_fill(~is_other.any(-1), -1e4).softmax(1)
        return self.verdict((shares[..., None] * sentences).sum(1)), relevance
