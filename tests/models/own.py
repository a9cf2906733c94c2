"""Recommenders as a user would write them. The command line imports them by their paths."""

import torch
from torch import nn
from torch.nn import functional

from freshbatch.models import Recommender


class TwoTables(Recommender):
    def __init__(self, num_users, num_items, dim=32, lr=0.05):
        super().__init__(num_users, num_items)
        self.lr = lr
        self.users = nn.Parameter(0.01 * torch.randn(num_users, dim))
        self.items = nn.Parameter(0.01 * torch.randn(num_items, dim))

    def user_vectors(self, user):
        return functional.embedding(user, self.users)

    def item_vectors(self):
        return self.items

    def training_step(self, batch, batch_idx):
        user, pos, neg = batch
        scores = self.score_items(user, torch.stack([pos, neg], dim=1))
        return functional.softplus(scores[:, 1] - scores[:, 0]).mean()


class FullTable(Recommender):
    def __init__(self, num_users, num_items, **options):
        super().__init__(num_users, num_items, **options)
        self.table = nn.Parameter(torch.randn(num_users, num_items))

    def score_all(self, user):
        return self.table[user]

    def training_step(self, batch):
        return {"loss": functional.cross_entropy(self.score_all(batch.user), batch.pos)}
