"""Retrievers over words that are bags of ids: a light shared tower, and CLSM."""

from typing import Any

import torch
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor, nn
from torch.nn import functional

from freshbatch import options
from freshbatch.errors import DataError
from freshbatch.ops import host
from freshbatch.ops.packed_text import PaddedText

from .retriever import RetrievalLoss, Retriever, Side

_POSITIONS = 32


def bag_sums(table: Tensor, text: PaddedText, word_weight: Tensor | None = None) -> Tensor:
    """Sum the rows of `table` [vocabulary, dim] for each word, without a multi-hot matrix.

    The result is [n, words, dim]. With `word_weight` [n, words], it is instead one weighted sum of
    the words for each text, [n, dim].
    """
    if text.ids.ndim != 3:
        raise DataError(
            "This model reads words made of trigrams. For features='hf' use model=bi_encoder."
        )
    weight = (text.mask if text.weight is None else text.weight).to(table.dtype)
    ids, mask = text.ids, text.mask
    if word_weight is not None:
        weight = (weight * word_weight[..., None].to(table.dtype)).flatten(1)
        ids, mask = ids.flatten(1), mask.flatten(1)
    bags, width = ids.shape[:-1], ids.shape[-1]
    ids, weight = ids.reshape(-1), weight.reshape(-1)
    # Most cells are padding. Only the CPU drops them, as the host would wait for an accelerator.
    if host.is_readable(ids):
        real, sizes = mask.reshape(-1).nonzero().view(-1), mask.sum(-1).view(-1)
        ids, weight, starts = ids[real], weight[real], sizes.cumsum(0) - sizes
    else:
        starts = torch.arange(0, len(ids), width, device=ids.device)
    # In torch 2.11, CUDA has no bfloat16 gradient for the weights of a bag.
    widens = table.dtype == torch.bfloat16 and weight.requires_grad and not table.is_cpu
    if widens:
        table, weight = table.float(), weight.float()
    sums = functional.embedding_bag(ids, table, starts, mode="sum", per_sample_weights=weight)
    return (sums.bfloat16() if widens else sums).view(*bags, -1)


class SharedTower(Retriever):
    """One tower for claims and evidence: a sum of trigram vectors with learned word weights.

    Random vectors preserve the cosine between trigram counts, so the model starts as a lexical
    matcher. A word's weight depends on its trigrams, its neighbours' trigrams and its position.
    Claims and evidence learn separate word weights.

    Args:
        dim: The width of the vectors.
        loss: "softmax" over a claim's candidates, or "pair" to classify each pair.
        scale: The factor that turns a cosine into a logit.
        lr: Adam's learning rate for the word weights.
        vector_lr: Adam's learning rate for the trigram vectors.
        lr_decay: What each epoch multiplies both learning rates by.
        weight_decay: The decay of the word weights, which would otherwise memorise training titles.

    Example:
        >>> from freshbatch import FeverDataModule
        >>> dm = FeverDataModule(batch_size=4, cache=False)
        >>> batch = next(iter(dm.train_dataloader()))
        >>> SharedTower(dm.vocab_size)(batch.claim, batch.evidence).shape
        torch.Size([4, 10])
    """

    def __init__(
        self,
        vocab_size: int,
        *,
        dim: int = 512,
        loss: RetrievalLoss = "softmax",
        scale: float = 10.0,
        lr: float = 0.02,
        vector_lr: float = 0.003,
        lr_decay: float = 0.8,
        weight_decay: float = 0.5,
    ) -> None:
        super().__init__(loss, scale, lr, lr_decay)
        vocab_size = options.whole_number("vocab_size", vocab_size, 1)
        self.vector_lr = options.number("vector_lr", vector_lr, 0)
        self.weight_decay = options.number("weight_decay", weight_decay, 0)
        self.vectors = nn.Parameter(torch.randn(vocab_size, options.whole_number("dim", dim, 1)))
        # A trigram adds to three weights: its own word's, the previous word's and the next word's.
        self.salience = nn.Parameter(torch.zeros(2, vocab_size, 3))
        self.positions = nn.Parameter(torch.zeros(2, _POSITIONS))

    def _embed(self, text: PaddedText, side: Side) -> Tensor:
        side_index = int(side == "evidence")
        sums = bag_sums(self.salience[side_index], text) / text.mask.sum(-1, keepdim=True).clamp(
            min=1
        )
        own, on_previous, on_next = functional.pad(sums, (0, 0, 1, 1)).unbind(-1)
        places = torch.arange(sums.shape[1], device=sums.device).clamp(max=_POSITIONS - 1)
        logits = (
            own[:, 1:-1] + on_previous[:, 2:] + on_next[:, :-2] + self.positions[side_index, places]
        )
        return bag_sums(self.vectors, text, logits.sigmoid())

    def configure_optimizers(self) -> OptimizerLRScheduler:
        groups: list[dict[str, Any]] = [
            {"params": [self.vectors], "lr": self.vector_lr},
            {"params": [self.salience], "weight_decay": self.weight_decay},
            {"params": [self.positions, self.bias]},
        ]
        return self._adam(groups)


class CLSM(Retriever):
    """The convolutional latent semantic model of Shen et al. (2014), with a tower for each side.

    A tower is a tanh convolution over three words, max-pooling over the text and a tanh layer. The
    convolution is an embedding bag, which equals the paper's product with multi-hot rows.

    Args:
        channels: The width of the convolution.
        dim: The width of the semantic layer.
        loss: "softmax" over a claim's candidates, or "pair" to classify each pair.
        scale: The factor that turns a cosine into a logit, which the paper calls gamma.
    """

    def __init__(
        self,
        vocab_size: int,
        *,
        channels: int = 300,
        dim: int = 128,
        loss: RetrievalLoss = "softmax",
        scale: float = 10.0,
        lr: float = 0.001,
        lr_decay: float = 0.9,
    ) -> None:
        super().__init__(loss, scale, lr, lr_decay)
        vocab_size = options.whole_number("vocab_size", vocab_size, 1)
        channels = options.whole_number("channels", channels, 1)
        dim = options.whole_number("dim", dim, 1)
        self.claim_tower = _ConvolutionTower(vocab_size, channels, dim)
        self.evidence_tower = _ConvolutionTower(vocab_size, channels, dim)
        # Towers that start alike match equal words from the first step.
        self.evidence_tower.load_state_dict(self.claim_tower.state_dict())

    def _embed(self, text: PaddedText, side: Side) -> Tensor:
        vectors: Tensor = (self.claim_tower if side == "claim" else self.evidence_tower)(text)
        return vectors


class _ConvolutionTower(nn.Module):
    def __init__(self, vocab_size: int, channels: int, dim: int) -> None:
        super().__init__()
        # The filters for a trigram in a window's first, middle and last word, side by side.
        self.filters = nn.Parameter(0.05 * torch.randn(vocab_size, 3 * channels))
        self.bias = nn.Parameter(torch.zeros(channels))
        self.semantic = nn.Linear(channels, dim)

    def forward(self, text: PaddedText) -> Tensor:
        first, middle, last = bag_sums(self.filters, text).chunk(3, dim=-1)
        windows = (
            middle + functional.pad(first, (0, 0, 1, -1)) + functional.pad(last, (0, 0, -1, 1))
        )
        is_word = text.mask[..., :1]
        # tanh is monotonic, so it can come after the pooling, where there are fewer values.
        pooled = windows.masked_fill(~is_word, -torch.inf).max(1).values.where(is_word.any(1), 0)
        return torch.tanh(self.semantic(torch.tanh(pooled + self.bias)))
