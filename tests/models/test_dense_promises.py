"""Code that was written for dense batches works as it did, whatever the Trainer could do faster."""

import functools

import pyarrow as pa
import pytest
import torch
from lightning.pytorch.callbacks import LambdaCallback, ThroughputMonitor
from torch.nn.utils import prune

import freshbatch as fb
from freshbatch import models
from freshbatch.core.evaluation import TrainerLoader
from freshbatch.models.itemsets.classifier import ItemClassifier
from freshbatch.recsys import evaluation
from tests.helpers import quiet_trainer, random_matrix
from tests.models.test_sparse_evaluation import built, evaluated

MF = models.MatrixFactorization


class Counting(MF):
    def test_step(self, batch, batch_idx):
        super().test_step(batch, batch_idx)
        self.log("targets", batch.target.sum().float())


@pytest.mark.parametrize("limit", [2, 0.5])
def test_a_limit_covers_the_users_of_dense_batches(limit, monkeypatch):
    monkeypatch.setattr(evaluation, "EVAL_CELLS", 900)
    limits = {"limit_val_batches": limit, "limit_test_batches": limit}
    dense = evaluated(*built("mf", eval_layout="dense"), **limits)
    assert evaluated(*built("mf"), **limits) == dense


def test_a_prediction_has_no_more_batches_than_a_dense_one(monkeypatch):
    monkeypatch.setattr(evaluation, "SPARSE_EVAL_ROWS", 8)
    model, datamodule = built("mf")
    assert len(quiet_trainer().predict(model, datamodule=datamodule)) == 1


def test_a_loader_that_is_passed_on_is_dense():
    class TestsOnVal(fb.BPRDataModule):
        def test_dataloader(self):
            return self.val_dataloader()

    trainer, datamodule = quiet_trainer(), TestsOnVal(random_matrix(70, 90, 0.3))
    assert trainer.test(Counting(70, 90), datamodule=datamodule, verbose=False)[0]["targets"]
    trainer.validate(MF(70, 90), datamodule=datamodule, verbose=False)
    assert isinstance(loader := trainer.val_dataloaders, TrainerLoader)
    assert trainer.test(Counting(70, 90), loader, verbose=False)[0]["targets"]


def test_hooks_just_after_a_validation_get_dense_batches():
    def look(trainer, _):
        seen.extend(map(type, trainer.val_dataloaders))

    seen, (model, datamodule) = [], built("mf")
    looking = LambdaCallback(on_validation_end=look, on_sanity_check_end=look)
    trainer = quiet_trainer(max_epochs=1, num_sanity_val_steps=1, callbacks=[looking])
    trainer.fit(model, datamodule=datamodule)
    assert seen == [fb.RankingBatch] * 3  # the sanity check calls both hooks


def test_a_throughput_monitor_gets_dense_batches():
    monitor = ThroughputMonitor(lambda batch: batch.seen.size(0))
    assert not evaluated(*built("mf"), callbacks=[monitor])[1]


def test_overrides_that_copy_our_docstrings_are_still_overrides():
    class Reversed(MF):
        @functools.wraps(MF.score_all)
        def score_all(self, user):
            return -super().score_all(user)

    class Stepping(MF):
        @functools.wraps(MF.validation_step)
        def validation_step(self, batch, batch_idx):
            assert isinstance(batch, fb.RankingBatch)
            super().validation_step(batch, batch_idx)

    model, datamodule = built("mf")
    model.__class__ = Reversed
    assert (
        evaluated(model, datamodule)[0] == evaluated(model, built("mf", eval_layout="dense")[1])[0]
    )
    model.__class__ = Stepping
    evaluated(model, datamodule)


@pytest.mark.parametrize("change", ["prune", "hook"])
def test_hooks_on_the_layers_of_multvae_count(change):
    model, datamodule = built("multvae", "random")
    if change == "prune":
        prune.l1_unstructured(model.decoder[-1], "weight", 0.3)
        model.decoder[-1].weight_orig.data.neg_()  # as a step of the optimiser changes it
    else:
        model.decoder.register_forward_hook(lambda layer, inputs, logits: -logits)
    dense = built("multvae", eval_layout="dense")[1]
    assert evaluated(model, datamodule)[0] == evaluated(model, dense)[0]


def test_the_classifier_keeps_several_loaders_apart():
    class Both(ItemClassifier):
        def validation_step(self, batch, batch_idx, dataloader_idx=0):
            super().validation_step(batch, batch_idx)

    model, features = Both(3, 2), torch.eye(3)
    right = model(features).argmax(1)
    batches = [{"features": features, "labels": labels} for labels in (right, 1 - right)]
    loaders = [torch.utils.data.DataLoader([batch], None) for batch in batches]
    found = quiet_trainer().validate(model, loaders, verbose=False)
    assert [value for metrics in found for value in metrics.values()] == [1, 0]


@pytest.mark.parametrize("item", [0, 1])
def test_a_csv_has_a_byte_order_mark_only_if_its_own_ids_need_one(item, tmp_path):
    datamodule = fb.BPRDataModule(pa.table({"user": ["u", "v"], "item": ["a", "é"]}), split="none")
    rows = torch.zeros(20_000, dtype=torch.int64)
    lists = rows, rows[:, None] + item, torch.ones(len(rows), 1)
    datamodule.write_predictions([lists], path := tmp_path / "lists.csv")
    text = "user_id,rank,item_id,score\r\n" + f"u,1,{'aé'[item]},1\r\n" * len(rows)
    assert path.read_bytes() == text.encode("utf-8-sig" if item else "ascii")


def test_a_compiled_function_can_use_tables_and_rank():
    table, items = fb.Ragged.from_lists([[0], [1, 2]], 4), torch.arange(4.0)[:, None]

    def use(rows):
        queries = items[1:3]
        return [
            table.contains(rows, rows),
            *table.pad(rows),
            table.draw_absent(rows, 2, key=0),
            table.draw_members(rows, 2, key=0),
            *fb.top_k(queries, items, 2, table),
            fb.filtered_rank(queries, items, rows, table),
        ]

    rows = torch.arange(2)
    torch.testing.assert_close(torch.compile(use, backend="eager")(rows), use(rows))


def test_a_compiled_recommender_predicts():
    model, datamodule = built("mf", "random")
    (plain,) = quiet_trainer().predict(model, datamodule=datamodule)
    (found,) = quiet_trainer().predict(torch.compile(model, backend="eager"), datamodule=datamodule)
    assert found.item_id.tolist() == plain.item_id.tolist()
