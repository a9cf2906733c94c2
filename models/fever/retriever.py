"""What evidence retrievers share: the two losses, and ranking candidates or the whole corpus."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, Literal

import torch
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor
from torch.nn import functional
from torchmetrics import Metric

from freshbatch import options
from freshbatch.errors import DataError
from freshbatch.fever.batches import FeverBatch, FeverEvalBatch, FeverPrediction
from freshbatch.ops.packed_text import PaddedText
from freshbatch.ops.top_k import top_candidates
from freshbatch.ops.top_matches import top_matches

from ..common.base import BaseModel
from .metrics import EvidenceMetrics

Side = Literal["claim", "evidence"]
RetrievalLoss = Literal["softmax", "pair"]

RANKING_DEPTH = 100
_PREDICTED = 20


class ClaimModel(BaseModel, ABC):
    """Logs the `val/` and `test/` figures of one kind of metrics."""

    def __init__(self, constructor_locals: Mapping[str, Any], metrics: Any, shown: str) -> None:
        super().__init__(constructor_locals)
        self.val_metrics, self.test_metrics = metrics(prefix="val/"), metrics(prefix="test/")
        self._shown = f"val/{shown}"

    @abstractmethod
    def _evaluate(self, metrics: Any, batch: FeverEvalBatch) -> None: ...

    def validation_step(self, batch: FeverEvalBatch, batch_idx: int) -> None:
        self._evaluate(self.val_metrics, batch)

    def test_step(self, batch: FeverEvalBatch, batch_idx: int) -> None:
        self._evaluate(self.test_metrics, batch)

    def on_validation_epoch_end(self) -> None:
        self._finish(self.val_metrics)

    def on_test_epoch_end(self) -> None:
        self._finish(self.test_metrics)

    def _finish(self, metrics: Metric) -> None:
        self._log_metrics(metrics, self._shown)


class Ranker(ClaimModel):
    """A model that orders evidence."""

    def __init__(self, constructor_locals: Mapping[str, Any]) -> None:
        super().__init__(constructor_locals, EvidenceMetrics, "recall@5")

    @abstractmethod
    def rank(self, batch: FeverEvalBatch) -> tuple[Tensor, Tensor]:
        """Scores [B, N] and the evidence [B, N] that they are for, which may end in -1."""

    def predict_step(self, batch: FeverEvalBatch, batch_idx: int) -> FeverPrediction:
        return FeverPrediction(batch.claim_index, top_candidates(*self.rank(batch), _PREDICTED))

    def _evaluate(self, metrics: EvidenceMetrics, batch: FeverEvalBatch) -> None:
        metrics.update(*self.rank(batch), batch.gold_index, batch.gold_set)


class Retriever(Ranker):
    """Two towers, or one used twice. A pair's logit is `scale` times the cosine, plus a bias."""

    def __init__(self, constructor_locals: Mapping[str, Any]) -> None:
        super().__init__(constructor_locals)
        self.loss = options.one_of("loss", constructor_locals["loss"], RetrievalLoss)
        self.scale = options.number("scale", constructor_locals["scale"], 0)
        self.lr = options.number("lr", constructor_locals["lr"], 0)
        self.lr_decay = options.number("lr_decay", constructor_locals["lr_decay"], 0)
        # Softmax ignores it, and DDP refuses a parameter with no gradient.
        self.bias = torch.nn.Parameter(torch.tensor(-self.scale / 2), self.loss == "pair")
        self._corpus: list[Tensor] = []

    @abstractmethod
    def _embed(self, text: PaddedText, side: Side) -> Tensor:
        """[n, dim] for n texts."""

    def encode(self, text: PaddedText, side: Side) -> Tensor:
        """Unit vectors [n, dim] for n texts of the side "claim" or "evidence"."""
        return functional.normalize(self._embed(text, side), dim=-1, eps=1e-6)

    def score(self, claim: PaddedText, evidence: PaddedText) -> Tensor:
        """Logits [B, K] for B claims with K candidates each, or [B] for B pairs."""
        claims = self.encode(claim, "claim")
        if evidence.ids.ndim == claim.ids.ndim:
            vectors = self.encode(evidence, "evidence")
        else:
            vectors = self.encode(flattened(evidence), "evidence").unflatten(0, (len(claims), -1))
            claims = claims[:, None]
        return self.scale * (claims * vectors).sum(-1) + self.bias

    def forward(self, claim: PaddedText, evidence: PaddedText) -> Tensor:
        return self.score(claim, evidence)

    def training_step(self, batch: FeverBatch, batch_idx: int) -> Tensor:
        if not isinstance(batch, FeverBatch):
            raise DataError(
                f"{type(self).__name__} trains on FeverDataModule (datamodule=fever) with "
                "task='retrieve'. For verdicts use model=verdict."
            )
        logits = self.score(batch.claim, batch.evidence)
        label = batch.label if batch.label.ndim == logits.ndim else batch.label[..., 1]
        if self.loss == "pair":
            loss = functional.binary_cross_entropy_with_logits(logits, label)
        elif logits.ndim == 2:
            loss = softmax_loss(logits, label > 0)
        else:
            raise DataError("layout='pairs' leaves no candidates for a softmax. Set loss='pair'.")
        self._log_loss(loss, len(logits))
        return loss

    def configure_optimizers(self) -> OptimizerLRScheduler:
        return self._adam(self.parameters(), self.lr, self.lr_decay)

    def rank(self, batch: FeverEvalBatch) -> tuple[Tensor, Tensor]:
        if batch.evidence is not None and batch.evidence_index is not None:
            return self.score(batch.claim, batch.evidence), batch.evidence_index
        if not self._corpus:
            loader = self._datamodule().corpus_dataloader()
            for _, text in loader:
                text = self.transfer_batch_to_device(text, self.device, 0)
                self._corpus.append(self.encode(text, "evidence"))
        return top_matches(self.encode(batch.claim, "claim"), self._corpus, RANKING_DEPTH)

    def _datamodule(self) -> Any:
        if (datamodule := self.trainer.datamodule) is None:  # type: ignore[attr-defined]
            raise DataError("To rank the whole corpus, give the Trainer the datamodule itself.")
        return datamodule

    def _forget_corpus(self) -> None:
        self._corpus = []

    # At the start too, in case an exception cut the last pass short.
    on_validation_start = on_test_start = on_predict_start = _forget_corpus
    on_validation_end = on_test_end = on_predict_end = _forget_corpus


class LexicalBaseline(Ranker):
    """The DataModule's built-in retrieval over the whole corpus. It needs no training."""

    def __init__(self) -> None:
        super().__init__({})

    def setup(self, stage: str) -> None:
        datamodule = self.trainer.datamodule  # type: ignore[attr-defined]
        loader = getattr(datamodule, f"{stage.replace('validate', 'val')}_dataloader", None)
        if loader is None:
            raise DataError("The lexical baseline has nothing to train. Set fit=false.")
        if claims := [batch.claim_index for batch in loader()]:  # blind claims are not scored
            self._claims = torch.cat(claims)
            self._lists = datamodule.lexical_ranking(self._claims, RANKING_DEPTH)

    def rank(self, batch: FeverEvalBatch) -> tuple[Tensor, Tensor]:
        rows = torch.searchsorted(self._claims, batch.claim_index.to(self._claims.device))
        lists = self._lists[rows].to(self.device)
        return -torch.arange(RANKING_DEPTH, device=self.device).expand_as(lists).float(), lists


def flattened(text: PaddedText) -> PaddedText:
    """[B, K, ...] as [B * K, ...]."""
    weight = None if text.weight is None else text.weight.flatten(0, 1)
    return PaddedText(text.ids.flatten(0, 1), text.mask.flatten(0, 1), weight)


def softmax_loss(logits: Tensor, is_gold: Tensor) -> Tensor:
    """Each gold candidate against its claim's negatives alone, and every claim weighs the same."""
    rivals = logits.masked_fill(is_gold, -torch.inf).logsumexp(1, keepdim=True)
    losses = functional.softplus(rivals - logits) * is_gold
    return (losses.sum(1) / is_gold.sum(1).clamp(min=1)).mean()
