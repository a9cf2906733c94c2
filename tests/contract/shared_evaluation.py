"""Evaluations whose results must be the same on one process and on several ranks."""

from functools import partial

import torch
from lightning.pytorch.callbacks import LambdaCallback

import freshbatch as fb
from freshbatch import models
from tests.contract.baskets import BasketModel
from tests.contract.cases import CASES, tensors
from tests.helpers import quiet_trainer, random_matrix


class PlainMean(models.MatrixFactorization):
    """It logs without `sync_dist`, which is right only if each rank sees all the batches."""

    def validation_step(self, batch, batch_idx):
        super().validation_step(batch, batch_idx)
        self.log("user", batch.user.float().mean(), batch_size=len(batch.user))


class SharingBasketModel(BasketModel):
    shares_evaluation = True

    def validation_step(self, batch, batch_idx):
        self.log("items", batch[1].sum().float(), reduce_fx="sum", sync_dist=True)


def _case(name, **options):
    return CASES[name].fresh_model(), CASES[name].datamodule(**{"eval_batch_size": 1} | options)


def _recommender(kind=models.MatrixFactorization, users=101, **options):
    torch.manual_seed(0)
    return kind(users, 40), fb.BPRDataModule(random_matrix(users, 40, 0.5), **options)


def _sharing_baskets():
    torch.manual_seed(0)
    return SharingBasketModel(), CASES["baskets"].datamodule(eval_batch_size=2)


SHARED = {name: partial(_case, name) for name in CASES if name != "baskets"} | {
    "uneven": partial(_recommender, eval_batch_size=7),
    "one batch": _recommender,
    "sampled": partial(_recommender, eval_negatives=5, eval_batch_size=9),
    "corpus": partial(_case, "fever", eval_candidates=None),
    "asks": _sharing_baskets,
}
WHOLE = {
    "baskets": partial(_case, "baskets"),
    "plain mean": partial(_recommender, PlainMean, eval_batch_size=7),
    "too few": partial(_recommender, users=9),
    "limited": partial(_recommender, eval_batch_size=7),
    "watched": partial(_recommender, eval_batch_size=7),
}


def evaluate(name, **flags):
    """Returns the metrics, the predictions' tensors, and how many batches each stage took."""
    model, datamodule = (SHARED | WHOLE)[name]()
    limits = {"limit_val_batches": 3, "limit_predict_batches": 3} if name == "limited" else {}
    trainer = quiet_trainer(**flags | limits)
    if name == "watched" and trainer.is_global_zero:
        hooks = "on_validation_batch_end", "on_predict_batch_end"
        trainer.callbacks.append(LambdaCallback(**dict.fromkeys(hooks, lambda *_: None)))
    (metrics,) = trainer.validate(model, datamodule=datamodule, verbose=False)
    (validated,) = trainer.num_val_batches
    predictions = [tensors(batch) for batch in trainer.predict(model, datamodule=datamodule)]
    if name == "one batch":  # the ranks cut it in two
        predictions = [torch.cat(column) for column in zip(*predictions, strict=True)]
    return metrics, predictions, [validated, *trainer.num_predict_batches]
