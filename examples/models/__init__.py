"""This project's own models."""

import lightning
import torch
from torch import Tensor, nn
from torch.nn import functional

from freshbatch import BPRBatch, RankingBatch


class DotProduct(lightning.LightningModule):
    def __init__(self, num_users: int, num_items: int, dim: int = 32) -> None:
        super().__init__()
        self.users, self.items = nn.Embedding(num_users, dim), nn.Embedding(num_items, dim)
        for table in (self.users, self.items):
            nn.init.normal_(table.weight, std=0.01)

    def forward(self, batch: BPRBatch) -> Tensor:
        """The BPR loss."""
        user, pos, neg = batch
        margin = (self.users(user) * (self.items(pos) - self.items(neg))).sum(1)
        return -functional.logsigmoid(margin).mean()

    def training_step(self, batch: BPRBatch) -> Tensor:
        return self.forward(batch)

    def validation_step(self, batch: RankingBatch) -> None:
        user, target, seen = batch
        scores = (self.users(user) @ self.items.weight.T).masked_fill(seen, -torch.inf)
        is_hit = target.gather(1, scores.topk(10).indices).any(1)
        self.log("val/hit@10", is_hit.float().mean(), batch_size=len(user))

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), lr=0.02)
