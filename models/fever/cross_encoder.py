"""A pretrained Hugging Face encoder that reads a claim together with each sentence."""

import torch
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor, nn

from freshbatch import options
from freshbatch.errors import DataError
from freshbatch.fever.batches import TextWithStrings
from freshbatch.fever.pretrained import from_pretrained
from freshbatch.fever.tables import VERDICTS
from freshbatch.ops.packed_text import PaddedText

from .verdict import VerdictModel

# Pairs of similar length are encoded together, which about halves the padding.
_PAIRS_AT_ONCE = 24
_HEAD_SPEED = 20  # the two new layers learn this many times as fast as the encoder


class CrossEncoder(VerdictModel):
    """Gives a verdict and picks its sentences, as `VerdictClassifier` does.

    It needs the `hf` extra, and tokenises the pairs itself. Give the DataModule `task="verify"`
    and `with_text=True`.

    Args:
        name: A model on the hub, or a folder. Its weights must be safetensors, never a pickle.
        max_length: The most tokens of a claim and a sentence together.
    """

    _LEARNS_IDS = False

    def __init__(
        self,
        name: str = "cross-encoder/ms-marco-MiniLM-L6-v2",
        *,
        max_length: int = 128,
        lr: float = 7e-5,
        lr_decay: float = 0.5,
    ) -> None:
        super().__init__()
        self._set_learning_rate(lr, lr_decay)
        self._tokenizer = from_pretrained("AutoTokenizer", name)
        self.max_length = options.whole_number("max_length", max_length, 8)
        self.encoder = from_pretrained("AutoModel", name, use_safetensors=True).train()
        if (pooler := getattr(self.encoder, "pooler", None)) is not None:
            pooler.requires_grad_(False)  # DDP refuses a trainable weight that is never used
        self.relevance = nn.Linear(self.encoder.config.hidden_size, 1, bias=False)
        self.verdict = nn.Linear(self.encoder.config.hidden_size, len(VERDICTS))

    def configure_optimizers(self) -> OptimizerLRScheduler:
        heads = [*self.relevance.parameters(), *self.verdict.parameters()]
        groups = [
            {"params": self.encoder.parameters()},
            {"params": heads, "lr": _HEAD_SPEED * self.lr},
        ]
        return self._adam(groups)

    def forward(self, claim: PaddedText, evidence: PaddedText) -> tuple[Tensor, Tensor]:
        """Give the logits of the verdicts [B, 3], and of each sentence's relevance [B, K]."""
        if not isinstance(claim, TextWithStrings) or not isinstance(evidence, TextWithStrings):
            raise DataError(
                f"{type(self).__name__} reads the texts themselves, so it cannot mine. Give the "
                "DataModule with_text=True and negatives='top'."
            )
        rows = zip(claim.text, evidence.text, strict=True)
        sentences = self._encode([(own, sentence) for own, row in rows for sentence in row])
        sentences = sentences.unflatten(0, evidence.ids.shape[:2])
        relevance = self.relevance(sentences).squeeze(-1)
        shares = relevance.masked_fill(~evidence.mask.flatten(2).any(2), -1e4).softmax(1)
        return self.verdict((shares[..., None] * sentences).sum(1)), relevance

    def _encode(self, pairs: list[tuple[str, str]]) -> Tensor:
        """[n, width]: the last layer's vector of each pair's first token."""
        lengths = torch.tensor(
            [len(claim) + len(sentence) for claim, sentence in pairs], device="cpu"
        )
        order, vectors = lengths.argsort(stable=True), []
        for part in order.split(_PAIRS_AT_ONCE):
            tokens = self._tokenizer(
                *map(list, zip(*(pairs[at] for at in part.tolist()), strict=True)),
                padding=True,
                truncation=True,
                max_length=min(self.max_length, self._tokenizer.model_max_length),
                return_tensors="pt",
            )
            inputs = {name: own.to(self.device, non_blocking=True) for name, own in tokens.items()}
            vectors.append(self.encoder(**inputs).last_hidden_state[:, 0])
        return torch.cat(vectors)[order.argsort().to(self.device, non_blocking=True)]
