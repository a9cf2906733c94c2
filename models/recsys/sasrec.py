"""SASRec (Kang and McAuley 2018), and with hidden items the objective of BERT4Rec."""

import logging
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from freshbatch import options
from freshbatch.errors import DataError
from freshbatch.ops import host
from freshbatch.recsys.sequence import SequenceDataModule
from freshbatch.recsys.sequences.batches import SequenceBatch
from freshbatch.recsys.sequences.settings import Objective

from ..common.embedding import lookup, row_dots
from ..common.mean import weighted_mean
from ..common.softmax_loss import sampled_softmax
from .sequence_recommender import SequenceRecommender
from .tower import Tower

log = logging.getLogger("freshbatch")


class SASRec(SequenceRecommender):
    """A transformer over a user's latest items, whose output is multiplied with the items' vectors.

    It trains on `SequenceDataModule` by a softmax, over whichever negatives that gives. In place
    of position embeddings, attention has a learned bias for each distance. So no output depends on
    the padding, and with `objective="next"` none depends on later positions.

    Args:
        dim: The width of the vectors, which `heads` must divide.
        id_dropout: How often training hides the id of an item that has features.
        max_length: The most items that it reads. `objective` must be the DataModule's too.
        temperature: Scores are cosines divided by this, or with None dot products.
        lr: Adam's learning rate.
        lr_decay: What each epoch multiplies the learning rate by.
        k: The cut-offs of the validation and test metrics.
        top_k: The length of the lists that `trainer.predict` gives.

    Example:
        >>> model = SASRec(num_items=5, dim=8)
        >>> items, mask = torch.tensor([[0, 3, 1]]), torch.tensor([[False, True, True]])
        >>> model(items, mask).shape, model.score_next(items, mask).shape
        (torch.Size([1, 3, 8]), torch.Size([1, 5]))
    """

    def __init__(
        self,
        num_items: int,
        *,
        dim: int = 64,
        layers: int = 1,
        heads: int = 2,
        dropout: float = 0.3,
        id_dropout: float = 0.0,
        max_length: int = 50,
        objective: Objective = "next",
        temperature: float | None = 0.1,
        lr: float = 0.003,
        lr_decay: float = 0.9,
        k: int | Sequence[int] = (10, 20),
        top_k: int = 10,
    ) -> None:
        super().__init__(num_items, max_length, k=k, top_k=top_k)
        dim, heads = options.whole_number("dim", dim, 1), options.whole_number("heads", heads, 1)
        if dim % heads:
            raise DataError(f"heads={heads} must divide dim={dim}.")
        self.objective = options.one_of("objective", objective, Objective)
        self.dropout = options.fraction("dropout", dropout)
        self.id_dropout = options.fraction("id_dropout", id_dropout)
        self.temperature = temperature and options.number("temperature", temperature, 1e-3)
        self._set_learning_rate(lr, lr_decay)
        self.items = Tower(self.num_items, dim, scale=0.02)
        self.hidden_item = nn.Parameter(0.02 * torch.randn(dim), self.objective == "masked")
        self.input_norm, self.output_norm = nn.LayerNorm(dim), nn.LayerNorm(dim)
        self.blocks = nn.ModuleList(
            _Block(dim, heads, self.max_length, self.dropout)
            for _ in range(options.whole_number("layers", layers, 1))
        )

    def forward(self, items: Tensor, mask: Tensor) -> Tensor:
        """The vectors [B, L, dim] for `items` [B, L]. They are 0 where `mask` is false."""
        items = items * mask
        states = self._embedded(items.clamp(max=self.num_items - 1))
        if self.objective == "masked":
            states = states.where((items < self.num_items)[..., None], self.hidden_item)
        states = functional.dropout(self.input_norm(states), self.dropout, self.training)

        places = torch.arange(items.shape[1], device=items.device)
        distance = places[:, None] - places
        is_visible = mask[:, None] & (distance >= 0) if self.objective == "next" else mask[:, None]
        is_visible = is_visible | (distance == 0)  # attention to nothing at all would be NaN
        for block in self.blocks:
            states = block(states, distance, is_visible)
        vectors: Tensor = self.output_norm(states)
        if self.temperature:
            vectors = functional.normalize(vectors, dim=-1) / self.temperature
        return vectors * mask[..., None]

    def history_vectors(self, items: Tensor, mask: Tensor) -> Tensor:
        if self.objective == "masked":
            items = functional.pad(items, (0, 1), value=self.num_items)
            mask = torch.cat([mask, torch.ones_like(mask[:, :1])], dim=1)
        return self.forward(items[:, -self.max_length :], mask[:, -self.max_length :])[:, -1]

    def item_vectors(self) -> Tensor:
        return self._scored(self._embedded(None))

    def setup(self, stage: str) -> None:
        super().setup(stage)
        datamodule = self._trainer_datamodule()
        if stage != "fit" or not isinstance(datamodule, SequenceDataModule):
            return
        if datamodule.objective != self.objective or datamodule.max_length > self.max_length:
            raise DataError(
                f"The DataModule has objective={datamodule.objective!r} and max_length="
                f"{datamodule.max_length}. Give {type(self).__name__} the same."
            )
        if "user" in datamodule._data_options.features.sources:
            log.warning("%s reads the features of items, but not of users.", type(self).__name__)

    def training_step(self, batch: SequenceBatch, batch_idx: int) -> Tensor:
        if not isinstance(batch, SequenceBatch):
            raise DataError(
                f"{type(self).__name__} trains on SequenceDataModule (datamodule=sequence)."
            )
        self._begin_training()
        is_hidden = batch.items == self.num_items
        is_scored = (is_hidden if self.objective == "masked" else batch.mask).view(-1)
        # Only the CPU drops the other positions, as the host would wait for an accelerator.
        places, weight = torch.arange(len(is_scored), device=is_scored.device), None
        if host.is_readable(is_scored):
            places = places[is_scored]
        else:
            weight = is_scored
        vectors = lookup(self.forward(batch.items, batch.mask).flatten(0, 1), places)
        loss = self._loss(vectors, batch, places, weight)
        self._log_loss(loss, len(batch.user))
        return loss

    def _loss(
        self, vectors: Tensor, batch: SequenceBatch, places: Tensor, weight: Tensor | None
    ) -> Tensor:
        """The loss at `places` of the flattened batch, whose outputs are `vectors`."""
        target = batch.target.view(-1)[places]
        if batch.neg is not None and batch.neg_mask is not None:
            both = self._scored(self._embedded(torch.cat([target, batch.neg])))
            own, pool = both.split([len(target), len(batch.neg)])
            mask = batch.neg_mask.index_select(0, places // batch.items.shape[1])
            scores = (vectors * own).sum(1), vectors @ pool.T
            return sampled_softmax(*scores, mask, batch.log_q, weight=weight)
        if batch.neg is None:
            logits = vectors @ self.item_vectors().T
        else:
            candidates = torch.cat([target[:, None], batch.neg.flatten(0, 1)[places]], dim=1)
            logits = row_dots(vectors, self.item_vectors(), candidates)
            target = torch.zeros_like(target)
        return weighted_mean(functional.cross_entropy(logits, target, reduction="none"), weight)

    def _embedded(self, items: Tensor | None) -> Tensor:
        """[..., dim] for `items` [...], or for all items."""
        features = self._features("item")
        flat = None if items is None else items.reshape(-1)
        vectors: Tensor = self.items(flat, features, self.id_dropout * (features is not None))
        return vectors if items is None else vectors.view(*items.shape, -1)

    def _scored(self, vectors: Tensor) -> Tensor:
        return functional.normalize(vectors, dim=-1, eps=1e-6) if self.temperature else vectors


class _Block(nn.Module):
    """Self-attention and a feed-forward layer, each after a layer norm."""

    def __init__(self, dim: int, heads: int, max_length: int, dropout: float) -> None:
        super().__init__()
        self.heads, self.dropout = heads, nn.Dropout(dropout)
        self.attention_norm, self.projections = nn.LayerNorm(dim), nn.Linear(dim, 3 * dim)
        self.mixing = nn.Linear(dim, dim)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(dim), nn.Linear(dim, 2 * dim), nn.GELU(), nn.Linear(2 * dim, dim)
        )
        # Each head starts with its own taste for near items, from none to a strong one.
        nearness = -torch.arange(1.0 - max_length, max_length).abs().log1p()
        self.distance_bias = nn.Parameter(nearness[:, None] * torch.linspace(1, 0, heads))

    def forward(self, states: Tensor, distance: Tensor, is_visible: Tensor) -> Tensor:
        projected = self.projections(self.attention_norm(states))
        query, key, value = projected.unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        farthest = len(self.distance_bias) // 2
        bias = lookup(self.distance_bias, distance.clamp(-farthest, farthest) + farthest)
        scores = query @ key.mT * query.shape[-1] ** -0.5 + bias.permute(2, 0, 1)
        shares = scores.masked_fill(~is_visible[:, None], -torch.inf).softmax(-1)
        attended = (shares.to(value.dtype) @ value).transpose(1, 2).flatten(2)
        states = states + self.dropout(self.mixing(attended))
        updated: Tensor = states + self.dropout(self.feed_forward(states))
        return updated
