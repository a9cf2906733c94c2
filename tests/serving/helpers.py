"""Synthetic data with ids, and small models that are trained on it."""

import numpy as np
import pyarrow as pa
import torch

import freshbatch as fb
from freshbatch import models
from tests.helpers import quiet_trainer
from tests.models.own import TwoTables

TASTES = 4


def clicks(users=60, items=40, seed=0):
    """User n has about two thirds of the items whose number is n modulo `TASTES`."""
    random = np.random.default_rng(seed)
    return [
        (f"u{user}", f"i{item}")
        for user in range(users)
        for item in range(user % TASTES, items, TASTES)
        if random.random() < 0.65
    ]


def table(rows, names=("user", "item", "rating", "time")):
    return pa.table(dict(zip(names, zip(*rows, strict=True), strict=False)))


def next_week(rows):
    """The same rows in another order, with a user and an item that sort before all others."""
    rows = [*rows, ("a", "b"), ("a", "i0"), ("a", "i4"), ("u1", "b")]
    return [rows[at] for at in np.random.default_rng(0).permutation(len(rows))]


class OnlyScores(TwoTables):
    """Like a user's model that has no vectors."""

    user_vectors, item_vectors = models.Recommender.user_vectors, models.Recommender.item_vectors

    def score_all(self, user):
        return (self.users[user] @ self.items.T).tanh()


RECOMMENDERS = {
    "mf": (models.MatrixFactorization, fb.BPRDataModule, {"dim": 8}),
    "lightgcn": (models.LightGCN, fb.BPRDataModule, {"dim": 8}),
    "neumf": (models.NeuMF, fb.ObservationDataModule, {"dim": 8}),
    "gmf": (models.NeuMF, fb.ObservationDataModule, {"dim": 8, "variant": "gmf"}),
    "multvae": (models.MultVAE, fb.UserBatchDataModule, {"dim": 8, "lr": 0.05}),
    "ease": (models.EASE, fb.BPRDataModule, {"l2": 5}),
    "als": (models.ALS, fb.UserBatchDataModule, {"dim": 4, "l2": 1}),
    "popularity": (models.Popularity, fb.BPRDataModule, {}),
    "own": (TwoTables, fb.BPRDataModule, {}),
}


def recommender_data(name, rows, **options):
    size = 16 if name == "multvae" else 64
    return RECOMMENDERS[name][1](table(rows), **{"batch_size": size} | options)


def new_recommender(name, datamodule):
    kind, _, options = RECOMMENDERS[name]
    torch.manual_seed(0)
    return kind(datamodule.num_users, datamodule.num_items, **options)


def fitted(model, datamodule, path=None, epochs=5):
    trainer = quiet_trainer(max_epochs=epochs, limit_val_batches=0)
    trainer.fit(model, datamodule=datamodule)
    if path is not None:
        trainer.save_checkpoint(path)
    return model


def lists(result, query="user_id", answer="item_id"):
    """A table of ranked lists as {query: [answers]}, after checking its ranks."""
    found = {}
    for row in result.to_pylist():
        found.setdefault(row[query], []).append(row[answer])
        assert row["rank"] == len(found[row[query]])
    return found


def counts(result):
    return {key.decode(): int(n) for key, n in result.schema.metadata.items() if int(n)}


def as_format_1(path):
    """Take from a checkpoint what format 2 added."""
    checkpoint = torch.load(path, weights_only=True)
    checkpoint.pop("freshbatch_vectors", None)
    del checkpoint["freshbatch_ids"]
    torch.save(checkpoint | {"freshbatch_format": 1}, old := path.with_name("format-1.ckpt"))
    return old
