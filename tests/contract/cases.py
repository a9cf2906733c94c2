"""The DataModules that the tests in this folder hold to one contract. A new one adds a line."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import torch
from lightning.pytorch import Callback

import freshbatch as fb
from freshbatch import models
from freshbatch.core.transfer import map_tensors
from freshbatch.graphs.neighbors.synthetic import synthetic_graph
from freshbatch.graphs.synthetic import synthetic_graphs
from freshbatch.models.itemsets.classifier import ItemClassifier
from tests.contract.baskets import BasketModel, EvaluatedBaskets, synthetic_baskets
from tests.fever.helpers import claim, numbered_pages
from tests.helpers import quiet_trainer, random_matrix


def ratings(seed):
    return random_matrix(23, 17, 0.4, seed).sign()


def events(seed):
    random = np.random.default_rng(seed)
    return np.stack([np.arange(230) % 23, random.integers(40, size=230)], 1)[
        random.random(230) < 0.8
    ]


def claims(seed):
    records = [claim(n, f"About P{(n + seed) % 30} .", [f"P{(n + seed) % 30}"]) for n in range(31)]
    return {"train": records[:23], "val": records[23:27], "test": records[27:]} | {
        "pages": numbered_pages()
    }


def graphs(seed):
    return synthetic_graphs(31, seed)


def large_graph(seed):
    return synthetic_graph(41, seed)


def triples(seed):
    cells = np.random.default_rng(seed).choice(20 * 2 * 20, 91, replace=False)
    return torch.from_numpy(np.stack(np.unravel_index(cells, (20, 2, 20)), axis=1))


def items(seed):
    features = torch.randn(41, 3, generator=torch.Generator().manual_seed(seed))
    return fb.ItemSet((features, torch.arange(41) % 2), names=("features", "labels"))


@dataclass
class Case:
    """Synthetic data whose epoch has five or so batches, with a short one at the end."""

    module: type
    source: Callable
    model: Callable
    options: dict = field(default_factory=dict)

    def datamodule(self, data_seed=0, **options):
        return self.module(self.source(data_seed), **self.options | options)

    def unmined(self, **options):
        """For passes with no model at hand."""
        return self.datamodule(
            **options | dict.fromkeys(self.options.keys() & {"negatives"}, "uniform")
        )

    def fresh_model(self, seed=0):
        datamodule = self.datamodule()
        torch.manual_seed(seed)
        return self.model(datamodule)

    def fit(self, checkpoint=None, *, callbacks=(), options=None, seed=0, **flags):
        """Returns the Trainer, whose `seen` holds each batch by (epoch, number)."""
        recorder = Recorder()
        flags = {"max_epochs": 3} | flags
        trainer = quiet_trainer(callbacks=[recorder, *callbacks], **flags)
        trainer.seen = recorder.seen
        datamodule = self.datamodule(**options or {})
        trainer.fit(self.fresh_model(seed), datamodule=datamodule, ckpt_path=checkpoint)
        return trainer


def recommender(model):
    return lambda dm: model(dm.num_users, dm.num_items, dim=4, k=3)


def retriever(dm):
    return models.SharedTower(dm.vocab_size, dim=8)


def sasrec(dm):
    return models.SASRec(dm.num_items, dim=4, objective=dm.objective, k=3)


def gin(dm):
    return models.DenseGIN(dm.num_features, dm.num_classes, dim=4, num_layers=1)


def sage(dm, kind=models.GraphSAGE):
    sizes = {"num_nodes": dm.num_nodes, "edge_types": dm.edge_types}
    return kind(dm.num_features, dm.num_classes, dim=4, **sizes)


def complex_(dm):
    return models.ComplEx(dm.num_entities, dm.num_relations, dim=4)


def classifier(dm):
    return ItemClassifier(dm.num_features, dm.num_classes, hidden=4)


MF, NEUMF, VAE = map(recommender, (models.MatrixFactorization, models.NeuMF, models.MultVAE))
HARD = {"negatives": "hard", "num_candidates": 3, "chunk_size": 2000}
MINED = {"negatives": "mined", "num_candidates": 4, "pool_size": 5, "cache": False}
FEATURES = {
    "user_features": np.arange(46.0).reshape(23, 2) % 5,
    "item_features": {item: [item % 3, item % 5] for item in range(19)},
}
SHARED = {"layout": "shared", "negatives": "mixed", "num_negatives": 16}

CASES = {
    "bpr": Case(fb.BPRDataModule, ratings, MF, {"batch_size": 65, "num_negatives": 3} | HARD),
    "observation": Case(fb.ObservationDataModule, ratings, NEUMF, {"batch_size": 105}),
    "user_batch": Case(fb.UserBatchDataModule, ratings, VAE, {"batch_size": 5}),
    "sequence": Case(
        fb.SequenceDataModule,
        events,
        sasrec,
        {"batch_size": 5, "max_length": 5, "windows": "random"},
    ),
    "fever": Case(fb.FeverDataModule, claims, retriever, {"batch_size": 5} | MINED),
    "graph": Case(fb.DenseGraphDataModule, graphs, gin, {"batch_size": 6, "split": "random"}),
    "neighbor": Case(
        fb.NeighborDataModule, large_graph, sage, {"batch_size": 7, "fanouts": [3, 2]}
    ),
    "link": Case(fb.LinkDataModule, triples, complex_, {"batch_size": 16}),
    "itemset": Case(fb.ItemSetDataModule, items, classifier, {"batch_size": 7, "split": "random"}),
    "two_tower": Case(
        fb.BPRDataModule,
        ratings,
        recommender(models.TwoTower),
        {"batch_size": 22} | SHARED | FEATURES,
    ),
    "baskets": Case(
        EvaluatedBaskets, synthetic_baskets, lambda _: BasketModel(), {"batch_size": 7}
    ),
}


class Recorder(Callback):
    def __init__(self):
        self.seen = {}

    def on_train_batch_start(self, trainer, pl_module, batch, batch_idx):
        self.seen[trainer.current_epoch, batch_idx] = tensors(batch)


def tensors(batch):
    found = []
    map_tensors(batch, lambda tensor: found.append(tensor) or tensor)
    return found


def equal(left, right):
    """Whether two nests of lists, dicts and tensors are the same to the bit."""
    if isinstance(left, torch.Tensor):
        return left.dtype == right.dtype and torch.equal(left.cpu(), right.cpu())
    if isinstance(left, dict):
        return left.keys() == right.keys() and all(equal(left[k], right[k]) for k in left)
    if isinstance(left, list | tuple):
        return len(left) == len(right) and all(map(equal, left, right))
    return left == right


def one_pass(loader, epoch=None):
    if epoch is not None:
        loader.set_epoch(epoch)
    return [tensors(batch) for batch in loader]


def weights(trainer):
    return dict(trainer.lightning_module.state_dict())
