"""Mult-VAE (Liang et al. 2018): a variational auto-encoder with a multinomial likelihood."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from freshbatch import options
from freshbatch.errors import DataError
from freshbatch.limits import EVAL_CELLS
from freshbatch.ops.tiles import DotProducts
from freshbatch.recsys.batches import UserBatch

from ..common import overrides
from .history import AutoEncoder, PaddedHistory


class MultVAE(AutoEncoder):
    """Trains on `UserBatchDataModule` in any layout but "flat". A value above 0 counts as 1.

    Args:
        dim: The width of the latent code.
        hidden: The width of one hidden layer on each side of it; 0 leaves them out.
        dropout: The share of a user's items that training hides from the encoder.
        beta: The weight of the KL term, reached after `anneal_steps` steps.
        lr: Adam's learning rate.
        lr_decay: What each epoch multiplies the learning rate by.
        k: The cut-offs of the validation and test metrics.
        top_k: The length of the lists that `trainer.predict` gives.

    Example:
        >>> model = MultVAE(num_users=3, num_items=5).eval()
        >>> model(torch.tensor([[1.0, 0, 0, 1, 0]])).shape  # works for users it has never seen
        torch.Size([1, 5])
    """

    def __init__(
        self,
        num_users: int,
        num_items: int,
        *,
        dim: int = 256,
        hidden: int = 0,
        dropout: float = 0.5,
        beta: float = 0.2,
        anneal_steps: int = 200,
        lr: float = 0.005,
        lr_decay: float = 0.97,
        k: int | Sequence[int] = (10, 20),
        top_k: int = 10,
    ) -> None:
        super().__init__(num_users, num_items, k=k, top_k=top_k)
        dim, hidden = options.whole_number("dim", dim, 1), options.whole_number("hidden", hidden, 0)
        self.dropout = options.fraction("dropout", dropout)
        self.beta = options.number("beta", beta, 0)
        self.anneal_steps = options.whole_number("anneal_steps", anneal_steps, 1)
        self._set_learning_rate(lr, lr_decay)
        self.encoder = _network(self.num_items, hidden, 2 * dim)
        self.decoder = _network(dim, hidden, self.num_items)

    def forward(self, items: Tensor) -> Tensor:
        """Give logits [B, num_items] for users whose items are the non-zero cells of `items`."""
        logits: Tensor = self.decoder(self._encode(items)[0])
        return logits

    def training_step(self, batch: UserBatch, batch_idx: int) -> Tensor:
        if len(batch) != 2 or not isinstance(batch[1], Tensor):
            raise DataError(
                f"{type(self).__name__} trains on whole rows. Use UserBatchDataModule "
                "(datamodule=user_batch) with the layout dense, coo or csr."
            )
        items = batch[1].to_dense() > 0
        mean, log_variance = self._encode(items)
        logits = self.decoder(mean + torch.randn_like(mean) * torch.exp(log_variance / 2))
        likelihood = (functional.log_softmax(logits, dim=1) * items).sum()
        divergence = (mean.square() + log_variance.exp() - log_variance - 1).sum() / 2
        beta = self.beta * min(1, self.global_step / self.anneal_steps)
        loss = (beta * divergence - likelihood) / len(items)
        self._log_loss(loss, len(items))
        return loss

    def _dot_products_of_rows(self, history: PaddedHistory, rows: Tensor) -> DotProducts | None:
        """The first layer sums a bag of each user's items, and the last is a dot product."""
        if self.training or not overrides.is_unchanged(self, "forward", "_encode"):
            return None
        is_plain = overrides.is_plain
        if not (is_plain(self.encoder, nn.Sequential) and is_plain(self.decoder, nn.Sequential)):
            return None
        first, last = self.encoder[0], self.decoder[-1]
        if not (is_plain(first, nn.Linear) and is_plain(last, nn.Linear)):
            return None
        table, sums = first.weight.T.contiguous(), []
        for some in rows.split(max(1, EVAL_CELLS // history.width)):
            ids, is_real = history.pad(some)
            weight = functional.normalize(is_real.float()).to(table.dtype)
            sums.append(functional.embedding_bag(ids, table, mode="sum", per_sample_weights=weight))
        hidden = torch.cat(sums) if first.bias is None else torch.cat(sums) + first.bias
        mean, _ = self.encoder[1:](hidden).chunk(2, dim=1)
        return DotProducts(self.decoder[:-1](mean), last.weight, last.bias)

    def _encode(self, items: Tensor) -> tuple[Tensor, Tensor]:
        rows = functional.normalize((items.to_dense() != 0).float()).to(self.dtype)
        code = self.encoder(functional.dropout(rows, self.dropout, self.training))
        mean, log_variance = code.chunk(2, dim=1)
        return mean, log_variance


def _network(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    if hidden == 0:
        return nn.Sequential(nn.Linear(inputs, outputs))
    return nn.Sequential(nn.Linear(inputs, hidden), nn.Tanh(), nn.Linear(hidden, outputs))
