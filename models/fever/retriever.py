"""The base classes of FEVER models. A retriever ranks candidates or the whole corpus."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn import functional
from torchmetrics import Metric

from freshbatch import options
from freshbatch.core.numbering import Numbering, numbering_of
from freshbatch.errors import DataError
from freshbatch.fever.batches import FeverBatch, FeverEvalBatch, FeverPrediction, SharedFeverBatch
from freshbatch.fever.corpus import ClaimCorpusDataModule
from freshbatch.ops import Ragged
from freshbatch.ops.packed_text import PaddedText
from freshbatch.ops.tiles import DotProducts
from freshbatch.ops.top_k import TopK, top_candidates

from ..common import overrides
from ..common.base import BaseModel
from ..common.known_ids import ids_attribute
from ..common.softmax_loss import sampled_softmax
from .metrics import EvidenceMetrics
from .serving import SearchesEvidence, joined

log = logging.getLogger("freshbatch")

Side = Literal["claim", "evidence"]
RetrievalLoss = Literal["softmax", "pair"]

RANKING_DEPTH = 100
_PREDICTED_PER_CLAIM = 20


class ClaimModel(BaseModel, ABC):
    """Logs one kind of `metrics` under `val/` and `test/`. The progress bar shows `shown`."""

    # The size of the model's vocabulary, once it has met data that appends trigrams to it.
    _features_known: int | None = None

    vocabulary = ids_attribute(
        lambda own: own.ids["feature"].to_numpy().tolist() if own.has_labels else None,
        "The trigram of each id, if the vocabulary was fitted. Id 0 stands for all others.",
    )

    def __init__(self, metrics: Callable[..., Metric], shown: str) -> None:
        super().__init__()
        self.val_metrics, self.test_metrics = metrics(prefix="val/"), metrics(prefix="test/")
        self._shown = f"val/{shown}"

    @abstractmethod
    def _evaluate(self, metrics: Any, batch: FeverEvalBatch) -> None: ...

    def validation_step(self, batch: FeverEvalBatch, batch_idx: int) -> None:
        self._evaluate(self.val_metrics, self._grouped(batch))

    def test_step(self, batch: FeverEvalBatch, batch_idx: int) -> None:
        self._evaluate(self.test_metrics, self._grouped(batch))

    def on_validation_epoch_end(self) -> None:
        self._log_metrics(self.val_metrics, self._shown)

    def on_test_epoch_end(self) -> None:
        self._log_metrics(self.test_metrics, self._shown)

    def _grouped(self, batch: Any) -> Any:
        if isinstance(batch, FeverBatch):
            raise DataError(
                f"{type(self).__name__} is scored against all of a claim's gold, which pairs lack. "
                "Leave eval_layout out."
            )
        return batch

    def _meet(self, datamodule: Any, trains: bool) -> None:
        super()._meet(datamodule, trains)
        own, theirs = self._numbering, numbering_of(datamodule)
        is_hashed = own is not None and own.facts["features"] == "hashed"
        if own and theirs and is_hashed and len(own.ids["feature"]) != len(theirs.ids["feature"]):
            super()._meet_other_ids(own, theirs, "the trigrams are hashed to another max_vocab")

    def _meet_other_ids(self, own: Numbering, theirs: Numbering, difference: str) -> None:
        if not theirs.keeps(own):
            super()._meet_other_ids(own, theirs, difference)
        self._features_known = len(own.ids["feature"])

    def _known_features(self, text: PaddedText) -> PaddedText:
        """Give the id 0 to the trigrams that the model has no weights for."""
        if self._features_known is None:
            return text
        return text._replace(ids=text.ids.where(text.ids < self._features_known, 0))


class Ranker(ClaimModel):
    """A model that orders evidence."""

    def __init__(self) -> None:
        super().__init__(EvidenceMetrics, "recall@5")

    @abstractmethod
    def rank(self, batch: FeverEvalBatch) -> tuple[Tensor, Tensor]:
        """Return scores [B, N] and the evidence [B, N] that they belong to, which may end in -1."""

    def predict_step(self, batch: FeverEvalBatch, batch_idx: int) -> FeverPrediction:
        return FeverPrediction(
            batch.claim_index, top_candidates(*self.rank(batch), _PREDICTED_PER_CLAIM)
        )

    def _evaluate(self, metrics: EvidenceMetrics, batch: FeverEvalBatch) -> None:
        metrics.update(*self.rank(batch), batch.gold_index, batch.gold_set)


class Retriever(Ranker, SearchesEvidence):
    """Encodes claims and evidence apart. A pair's logit is `scale` times the cosine, plus a bias.

    Candidates are ranked by `score`, which follows a subclass's `forward`. The whole corpus is
    ranked by the vectors of `encode`, because it is too large to score pair by pair.
    """

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        own = overrides.overridden(cls, overrides.parent_of(cls, Retriever), "forward", "score")
        if "forward" in own and overrides.takes(cls.forward, "claim", "evidence"):
            overrides.follow(cls, "forward", {"score": _score_from_forward}, keep=own)

    def __init__(self, loss: RetrievalLoss, scale: float, lr: float, lr_decay: float) -> None:
        super().__init__()
        self.loss = options.one_of("loss", loss, RetrievalLoss)
        self.scale = options.number("scale", scale, 0)
        self._set_learning_rate(lr, lr_decay)
        # Only the pair loss trains the bias. Softmax ignores it, and DDP refuses unused parameters.
        self.bias = torch.nn.Parameter(torch.tensor(-self.scale / 2), self.loss == "pair")
        self._corpus: Tensor | None = None
        self._own_document: Tensor | None = None
        self._has_warned_of_corpus = False

    @abstractmethod
    def _embed(self, text: PaddedText, side: Side) -> Tensor:
        """Give vectors [n, dim] for n texts, before they are normalised."""

    def encode(self, text: PaddedText, side: Side) -> Tensor:
        """Give unit vectors [n, dim] for n texts of the side "claim" or "evidence"."""
        return functional.normalize(self._embed(self._known_features(text), side), dim=-1, eps=1e-6)

    def score(self, claim: PaddedText, evidence: PaddedText) -> Tensor:
        """Give logits [B, K] for B claims with K candidates each, or [B] for B pairs."""
        claims = self.encode(claim, "claim")
        if evidence.ids.ndim == claim.ids.ndim:
            vectors = self.encode(evidence, "evidence")
        else:
            vectors = self.encode(flattened(evidence), "evidence").unflatten(0, (len(claims), -1))
            claims = claims[:, None]
        return self.scale * (claims * vectors).sum(-1) + self.bias

    def forward(self, claim: PaddedText, evidence: PaddedText) -> Tensor:
        return self._trained_score(claim, evidence)

    def training_step(self, batch: FeverBatch | SharedFeverBatch, batch_idx: int) -> Tensor:
        if isinstance(batch, SharedFeverBatch):
            self._log_loss(loss := self._shared_loss(batch), len(batch.pos))
            return loss
        if not isinstance(batch, FeverBatch):
            raise DataError(
                f"{type(self).__name__} trains on FeverDataModule (datamodule=fever) with "
                "task='retrieve'. For verdicts use model=verdict."
            )
        logits = self._trained_score(batch.claim, batch.evidence)
        label = batch.label if batch.label.ndim == logits.ndim else batch.label[..., 1]
        if self.loss == "pair":
            loss = functional.binary_cross_entropy_with_logits(logits, label)
        elif logits.ndim == 2:
            loss = softmax_loss(logits, label > 0)
        else:
            raise DataError("layout='pairs' leaves no candidates for a softmax. Set loss='pair'.")
        self._log_loss(loss, len(logits))
        return loss

    def rank(self, batch: FeverEvalBatch) -> tuple[Tensor, Tensor]:
        if batch.evidence is not None and batch.evidence_index is not None:
            return self.score(batch.claim, batch.evidence), batch.evidence_index
        if self._corpus is None:
            self._corpus = self._encode_corpus()
        own, corpus = None, self._corpus
        claims = self.encode(batch.claim, "claim").float()
        if self._own_document is not None:  # a claim that has none leaves out an id past the end
            ids = self._own_document[batch.claim_index] % (len(corpus) + 1)
            own = Ragged.of_single_ids(ids, len(corpus) + 1)
        products = DotProducts(claims, corpus)
        # No cosine is infinite, so that score can keep the place of a NaN, which gold ranks below.
        best = TopK(products.shape, RANKING_DEPTH, products.dtype, self.device, own, nan=torch.inf)
        products.scan(best.add)
        scores, found = best.padded_result(RANKING_DEPTH)
        return scores.masked_fill_(scores == torch.inf, torch.nan), found

    def _shared_loss(self, batch: SharedFeverBatch) -> Tensor:
        if self.loss == "pair" or overrides.as_written(type(self).score) is not Retriever.score:
            raise DataError(
                "layout='shared' trains the vectors of encode by a softmax. For loss='pair', or "
                "for a score of your own, set layout='grouped'."
            )
        claims = self.scale * self.encode(batch.claim, "claim")
        gold, pool = (self.encode(text, "evidence") for text in (batch.pos_text, batch.neg_text))
        return sampled_softmax((claims * gold).sum(1), claims @ pool.T, batch.neg_mask, batch.log_q)

    def _trained_score(self, claim: PaddedText, evidence: PaddedText) -> Tensor:
        """`score` without a subclass's `forward`, which may turn the logits into probabilities."""
        logits: Tensor = overrides.as_written(type(self).score)(self, claim, evidence)
        return logits

    def _encode_corpus(self) -> Tensor:
        if (datamodule := self._trainer_datamodule()) is None:
            raise DataError("To rank the whole corpus, give the Trainer the datamodule itself.")
        if type(self).score is not Retriever.score and not self._has_warned_of_corpus:
            self._has_warned_of_corpus = True
            log.warning(
                "The whole corpus is ranked by the vectors of encode, not by %s's own score or "
                "forward. Set eval_candidates on the DataModule to rank candidates with them.",
                type(self).__name__,
            )
        blocks = [
            self.encode(self.transfer_batch_to_device(text, self.device, 0), "evidence")
            for _, text in datamodule.corpus_dataloader()
        ]
        is_ours = isinstance(datamodule, ClaimCorpusDataModule)
        own = datamodule._claims.own_document if is_ours else None
        self._own_document = None if own is None else torch.tensor(own, device=self.device)
        return joined(blocks)

    def _forget_corpus(self) -> None:
        self._corpus = None

    # The vectors are dropped at the start too, in case an exception cut the last pass short.
    on_validation_start = on_test_start = on_predict_start = _forget_corpus
    on_validation_end = on_test_end = on_predict_end = _forget_corpus


class LexicalBaseline(Ranker):
    """The DataModule's built-in retrieval over the whole corpus. It needs no training."""

    _LEARNS_IDS = False

    def setup(self, stage: str) -> None:
        datamodule = self._trainer_datamodule()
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


def _score_from_forward(
    model: Retriever, forward: overrides.Method, claim: PaddedText, evidence: PaddedText
) -> Tensor | None:
    if overrides.as_written(type(model).score) is type(model).score:
        return None  # a further subclass's `score` is calling super(), and `forward` calls it
    scores = forward(claim, evidence)
    shape = evidence.ids.shape[: evidence.ids.ndim - claim.ids.ndim + 1]
    return scores if isinstance(scores, Tensor) and scores.shape == shape else None


def flattened(text: PaddedText) -> PaddedText:
    """Reshape texts [B, K, ...] to [B * K, ...]."""
    weight = None if text.weight is None else text.weight.flatten(0, 1)
    return PaddedText(text.ids.flatten(0, 1), text.mask.flatten(0, 1), weight)


def softmax_loss(logits: Tensor, is_gold: Tensor) -> Tensor:
    """Each gold candidate competes with its claim's negatives only. All claims weigh the same."""
    rivals = logits.masked_fill(is_gold, -torch.inf).logsumexp(1, keepdim=True)
    losses = functional.softplus(rivals - logits) * is_gold
    return (losses.sum(1) / is_gold.sum(1).clamp(min=1)).mean()
