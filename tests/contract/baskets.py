"""A user's own DataModule and model, written with public names only."""

import lightning
import numpy as np
import torch
from torch.nn import functional

from freshbatch import BaseDataModule, Ragged

NUM_IDS = 50


def synthetic_baskets(seed):
    random = np.random.default_rng(seed)
    return [random.choice(NUM_IDS, random.integers(1, 25)).tolist() for _ in range(31)]


class Baskets(BaseDataModule):
    """The three methods that every DataModule needs."""

    def __init__(self, lists, **options):
        super().__init__(**options)
        self.lists = lists

    def load(self):
        self.baskets = Ragged.from_lists(self.lists, num_ids=NUM_IDS)

    def num_examples(self):
        return len(self.baskets)

    def make_batch(self, index, key):
        items, mask = self.baskets.pad(index, width=20)
        return items, mask, self.baskets.draw_absent(index, 4, key)


class EvaluatedBaskets(Baskets):
    """The contract covers evaluation too, so this one has loaders for it."""

    def held_out_loader(self, split):
        return self.fixed_loader(9, self.make_batch, split)

    def predict_dataloader(self):
        return self.fixed_loader(9, self.make_batch)


class BasketModel(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.scores = torch.nn.Embedding(NUM_IDS, 1)

    def training_step(self, batch, batch_idx):
        items, mask, negatives = batch
        held = (self.scores(items)[..., 0] * mask).sum(1) / mask.sum(1)
        return functional.softplus(self.scores(negatives)[..., 0] - held[:, None]).mean()

    def validation_step(self, batch, batch_idx):
        self.log(
            "loss", self.training_step(batch, batch_idx), batch_size=len(batch[0]), sync_dist=True
        )

    test_step = validation_step
    predict_step = training_step

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.1)
